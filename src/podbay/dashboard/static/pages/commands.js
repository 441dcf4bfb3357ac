// A sandbox's commands, newest first, beside the output of one.

import { at, get, list, post } from "../api.js";
import { badge, button, empty, table } from "../controls.js";
import { fill, h, live } from "../dom.js";
import { ago, commandLine, duration, plain } from "../format.js";
import { complain } from "../notices.js";
import { openScreen, play } from "../screen.js";
import { can } from "../session.js";
import { poll } from "../watching.js";
import { SHELL_TAG } from "./terminal.js";

const PAGE = 50;

/** Without its attach token, which is new at each reading and would have its row drawn again. */
export const commandItem = ({ attach, ...process }) => ({ id: process.process_id, ...process });

function outcome({ state, exit_status, exit_code, out_of_memory }) {
  if (state === "running") return badge("busy", "running");
  if (exit_status === "timed_out") return badge("bad", "timed out");
  if (out_of_memory) return badge("bad", "out of memory");
  return exit_code === null ? badge("neutral", "cut off") : badge(exit_code ? "bad" : "good", `exit ${exit_code}`);
}

const took = ({ created_at, ended_at }) => ended_at && duration(Date.parse(ended_at) - Date.parse(created_at));

/** `opener` is an empty link or button, which gets the command's text and covers the row. */
export function commandRow(item, opener) {
  fill(opener, item.tag === SHELL_TAG ? "Terminal" : plain(commandLine(item.command), 300)).classList.add(
    "name",
    "mono",
  );
  const cells = [h("td.grow", opener), h("td.muted.end", ago(item.created_at)), h("td.end", outcome(item))];
  return h("tr.linked", { "aria-current": item.selected && "true" }, cells);
}

export function commandsTab({ id, path, query, fleet, signal }) {
  const [summary, pane] = [h("header"), h("section.card.output", { "aria-label": "Output" })];
  let [items, most, selected, playing] = [[], PAGE, null, new AbortController()];

  const showSummary = live(summary, (item) => {
    const about = [item.user, item.cwd && plain(item.cwd), item.pid && `pid ${item.pid}`, took(item)].filter(Boolean);
    const kill = () => post(path + at`/processes/${item.id}:kill`).then(hurry);
    return [
      h(
        "div",
        h(
          "code.line",
          commandLine(item.command)
            .split("\n")
            .map((each) => `${plain(each, 20_000)}\n`),
        ),
        h(
          ".about",
          about.map((each) => h("span", each)),
        ),
      ),
      h(".tools", outcome(item), item.state === "running" && button("Kill", { symbol: "cross" }, kill)),
    ];
  });

  function draw() {
    rows.show(items.slice(0, most).map((item) => ({ ...item, selected: item.id === selected?.id })));
    older.hidden = items.length <= most;
    if (selected) showSummary((selected = items.find((item) => item.id === selected.id) ?? selected));
  }

  function select(item) {
    playing.abort();
    playing = new AbortController();
    const [until, holder] = [AbortSignal.any([signal, playing.signal]), h(".screen")];
    selected = item;
    history.replaceState(null, "", at`#/sandboxes/${id}/commands?command=${item.id}`);
    fill(pane, summary, h(".console", holder));
    draw();
    openScreen(holder, until, { disableStdin: true, convertEol: !item.pty, cursorInactiveStyle: "none" })
      .then((screen) => play(screen, item, { fleet, signal: until }))
      .then(hurry, complain);
  }

  const row = (item) => commandRow(item, h("button", { onclick: () => select(item) }));
  const rows = table(null, row, empty("list", "No commands yet"), Infinity);
  const older = h("button.more", { hidden: true, onclick: () => hurry((most += PAGE)) }, "Show older");
  let wanted = query.get("command");
  const hurry = poll(2000, signal, async () => {
    items = (await list(`${path}/processes`, { all: true, newest: true }, signal, most + 1)).map(commandItem);
    const linked = /^proc_\w+$/.test(wanted) && get(path + at`/processes/${wanted}`, {}, signal);
    wanted = null;
    const first = linked ? commandItem(await linked) : items[0];
    if (first && !selected) select(first);
    draw();
  });

  const attributes = { placeholder: "Run a command", "aria-label": "Command", required: true, disabled: !can("write") };
  const input = h("input.mono", { ...attributes, autocomplete: "off", spellcheck: "false" });
  async function onsubmit(event) {
    event.preventDefault();
    const command = input.value;
    input.value = "";
    try {
      const started = await post(`${path}/commands`, { command });
      if (!signal.aborted) select(commandItem({ ...started, state: "running" }));
      hurry();
    } catch (error) {
      input.value ||= command;
      complain(error);
    }
  }
  fill(pane, empty("terminal", "A command's output shows here"));
  const side = h(
    "section.card",
    { "aria-label": "History" },
    h("header", h("form", { onsubmit }, input)),
    h(".scroll", rows.element, older),
  );
  return h(".split", side, pane);
}
