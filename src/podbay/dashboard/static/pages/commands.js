// A sandbox's commands, and their output.

import { at, post } from "../api.js";
import { badge, button } from "../controls.js";
import { fill, h } from "../dom.js";
import { ago, commandLine, duration, plain } from "../format.js";
import { complain } from "../notices.js";
import { play } from "../screen.js";
import { can } from "../session.js";
import { historyView } from "./history.js";
import { LOGIN } from "./terminal.js";

export const NEWEST = { all: true, newest: true };

/** Without its attach token, which is new at each reading and would have its row drawn again. */
export const commandItem = ({ attach, ...process }) => ({ id: process.process_id, ...process });

function outcome({ state, exit_status, exit_code, out_of_memory }) {
  if (state !== "exited") return badge("busy", "running");
  if (exit_status === "timed_out") return badge("bad", "timed out");
  if (out_of_memory) return badge("bad", "out of memory");
  return exit_code === null ? badge("neutral", "cut off") : badge(exit_code ? "bad" : "good", `exit ${exit_code}`);
}

/** `opener` is an empty link or button, which gets the command's text. */
export function commandCells(item, opener) {
  const line = commandLine(item.command);
  fill(opener, line === commandLine(LOGIN) ? "Terminal" : plain(line, 300)).classList.add("mono");
  return [h("td.grow", opener), h("td.muted.end", ago(item.created_at)), h("td.end", outcome(item))];
}

function summary(item) {
  const took = item.ended_at && duration(Date.parse(item.ended_at) - Date.parse(item.created_at));
  const about = [plain(item.user), item.cwd && plain(item.cwd), item.pid && `pid ${item.pid}`, took].filter(Boolean);
  const lines = commandLine(item.command).split("\n");
  const kill = () => post(at`/v1/sandboxes/${item.sandbox_id}/processes/${item.id}:kill`);
  const text = h(
    "code.line",
    lines.map((each) => `${plain(each, Infinity)}\n`),
  );
  return [
    h(
      "div",
      text,
      h(
        ".about",
        about.map((each) => h("span", each)),
      ),
    ),
    h(".tools", outcome(item), !item.ended_at && button("Kill", { symbol: "cross" }, kill)),
  ];
}

export function commandsTab({ id, path, query, fleet, signal }) {
  const attributes = { placeholder: "Run a command", "aria-label": "Command", required: true, disabled: !can("write") };
  const input = h("input.mono", { ...attributes, autocomplete: "off", spellcheck: "false" });
  async function onsubmit(event) {
    event.preventDefault();
    const command = input.value;
    input.value = "";
    try {
      view.select(commandItem(await post(`${path}/commands`, { command })));
    } catch (error) {
      input.value ||= command;
      complain(error);
    }
  }
  const view = historyView({
    signal,
    wanted: query.get("show"),
    path: `${path}/processes`,
    query: NEWEST,
    toItem: commandItem,
    address: at`#/sandboxes/${id}/commands`,
    nothing: ["No commands yet", "A command's output shows here"],
    top: h("form", { onsubmit }, input),
    cells: commandCells,
    summary,
    screenOptions: (item) => ({ convertEol: !item.pty }),
    show: (screen, item, until) => play(screen, item, { fleet, signal: until }),
  });
  return view.element;
}
