// One sandbox: its heading, its actions and its tabs.

import { at, call, get, post } from "../api.js";
import { button, dialog, empty, stateBadge } from "../controls.js";
import { fill, h, live } from "../dom.js";
import { plain, size, title } from "../format.js";
import { icon } from "../icons.js";
import { complain, sentence } from "../notices.js";
import { commandsTab } from "./commands.js";
import { filesTab } from "./files.js";
import { fork, takeSnapshot } from "./moves.js";
import { networkTab } from "./network.js";
import { overviewTab } from "./overview.js";
import { snapshotsTab } from "./snapshots.js";
import { terminalTab } from "./terminal.js";

const TABS = [
  ["overview", "Overview", "pulse", overviewTab],
  ["terminal", "Terminal", "terminal", terminalTab],
  ["commands", "Commands", "list", commandsTab],
  ["files", "Files", "folder", filesTab],
  ["snapshots", "Snapshots", "camera", snapshotsTab],
  ["network", "Network", "globe", networkTab],
];

function remove(sandbox) {
  async function submit() {
    await call("DELETE", at`/v1/sandboxes/${sandbox.id}`);
    location.hash = "#/sandboxes";
  }
  const warning = h("p", "Its files, processes and unnamed snapshots are lost for good. Its forks carry on.");
  dialog(`Delete ${title(sandbox)}?`, warning, { verb: "Delete", kind: "danger", submit });
}

function heading(sandbox) {
  const { id, state } = sandbox;
  const move = (label, symbol) => button(label, { symbol }, () => post(at`/v1/sandboxes/${id}:${label.toLowerCase()}`));
  const actions = [
    state === "running" ? move("Pause", "pause") : move("Wake", "play"),
    ["running", "paused"].includes(state) && move("Suspend", "moon"),
    button("Snapshot", { symbol: "camera" }, () => takeSnapshot(id)),
    button("Fork", { symbol: "fork" }, () => fork(id)),
    button("Delete", { symbol: "trash", bare: true }, () => remove(sandbox)),
  ];
  const about = [h("code", id), plain(sandbox.template), size(sandbox.resources), sandbox.runtime];
  const name = h(".name", h("h1", title(sandbox)), stateBadge(state));
  return [
    h(
      "header.heading",
      h(
        "div",
        name,
        h(
          ".about",
          about.map((each) => h("span", each)),
        ),
      ),
      h(".tools", actions),
    ),
    sandbox.failure && h("p.banner.bad", sentence(sandbox.failure)),
    sandbox.notice && h("p.banner", sentence(sandbox.notice)),
  ];
}

export function sandboxPage({ fleet, parts: [id, tab = "overview"], query, signal: outer }) {
  const page = h(".stack");
  const gone = new AbortController();
  const signal = AbortSignal.any([outer, gone.signal]);
  const top = h(".stack");
  const showTop = live(top, heading);

  function missing() {
    gone.abort();
    const back = h("a.button", { href: "#/sandboxes" }, "All sandboxes");
    fill(page, empty("box", "There is no such sandbox", h("p", "It may have been deleted."), back));
  }

  function open(first) {
    // The list may not have heard yet of one that has just been made.
    let listed = false;
    const sandbox = () => fleet.sandboxes.get(id) ?? first;
    const view = { fleet, signal, query, id, sandbox, path: at`/v1/sandboxes/${id}` };
    const current = TABS.find(([key]) => key === tab) ?? TABS[0];
    const links = TABS.map(([key, name, symbol]) =>
      h("a", { href: at`#/sandboxes/${id}/${key}`, "aria-current": key === current[0] && "page" }, icon(symbol), name),
    );
    document.title = `${title(first)} · Podbay`;
    showTop(first);
    fill(page, top, h("nav.tabs", links), current[3](view));
    fleet.watch(signal, () => {
      if (listed && !fleet.sandboxes.has(id)) return missing();
      listed = fleet.sandboxes.has(id);
      showTop(sandbox());
    });
  }

  if (fleet.sandboxes.has(id)) open(fleet.sandboxes.get(id));
  else if (!/^sbx_[0-9a-f]{20}$/.test(id)) missing();
  else
    get(at`/v1/sandboxes/${id}`, {}, signal).then(open, (error) =>
      error.code === "not_found" ? missing() : complain(error),
    );
  return page;
}
