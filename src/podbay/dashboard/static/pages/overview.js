// A sandbox at a glance.

import { at, get, list } from "../api.js";
import { card, empty, facts, table } from "../controls.js";
import { h, live } from "../dom.js";
import { ago, mebibytes, plain } from "../format.js";
import { MEASURES, plot } from "../plots.js";
import { poll } from "../watching.js";
import { commandCells, commandItem, NEWEST } from "./commands.js";
import { lineage } from "./lineage.js";
import { blockedTable } from "./network.js";
import { reach } from "./sandboxes.js";

const FEW = 5;

function details(sandbox) {
  return facts([
    ["Created", ago(sandbox.created_at)],
    ["Disk", mebibytes(sandbox.resources.disk_mib)],
    ["Network", reach(sandbox.network)],
    ["Automatic snapshots", sandbox.snapshots],
    ["When idle", sandbox.idle_action + (sandbox.idle_timeout ? `, after ${sandbox.idle_timeout}` : "")],
    sandbox.ephemeral && ["Lifetime", "ends with its client"],
    ...Object.entries(sandbox.metadata).map(([key, value]) => [plain(key), h("code", plain(String(value)))]),
  ]);
}

export function overviewTab(view) {
  const { id, path, signal, fleet } = view;
  const plots = Object.keys(MEASURES).map(plot);
  poll(5000, signal, async () => {
    const { samples } = await get(`${path}/metrics`, {}, signal);
    for (const each of plots) each.show(samples);
  });

  const link = (item) => h("a.name", { href: at`#/sandboxes/${id}/commands?show=${item.id}` });
  const commands = table(
    null,
    (item) => h("tr.linked", commandCells(item, link(item))),
    empty("list", "No commands yet"),
  );
  poll(2000, signal, async () => {
    commands.show((await list(`${path}/processes`, NEWEST, signal, FEW)).map(commandItem));
  });

  const about = h(".spread");
  const showAbout = live(about, details);
  fleet.watch(signal, () => showAbout(view.sandbox()));

  const more = (tab, text) => h("a.muted", { href: at`#/sandboxes/${id}/${tab}` }, text);
  return [
    h(
      ".plots",
      plots.map((each) => each.element),
    ),
    lineage(view),
    h(
      ".pair",
      card("Recent commands", more("commands", "All commands"), commands.element),
      card("Blocked requests", more("network", "Whole audit"), blockedTable(view, FEW)),
    ),
    card("Details", null, about),
  ];
}
