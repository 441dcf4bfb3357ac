// A list of things that print, newest first, beside the output of the chosen one. Commands and builds are such.

import { at, get, list } from "../api.js";
import { empty, table } from "../controls.js";
import { fill, h, live } from "../dom.js";
import { complain } from "../notices.js";
import { openScreen } from "../screen.js";
import { poll } from "../watching.js";

const PAGE = 50;

/**
 * `path` and `query` list them, and `toItem` gives each an `id`. `cells(item, opener)` and `summary(item)` draw one,
 * and `show(screen, item, signal)` plays its output. `wanted` is the id to start with.
 */
export function historyView({ path, query, toItem = (each) => each, wanted, signal, ...parts }) {
  const [heading, pane] = [h("header"), h("section.card.output", { "aria-label": "Output" })];
  const showSummary = live(heading, parts.summary);
  let [items, most, selected, playing] = [[], PAGE, null, new AbortController()];

  function draw() {
    rows.show(items.slice(0, most).map((item) => ({ ...item, selected: item.id === selected?.id })));
    older.hidden = items.length <= most;
    if (selected) showSummary((selected = items.find((item) => item.id === selected.id) ?? selected));
  }

  function select(item) {
    if (signal.aborted) return;
    playing.abort();
    playing = new AbortController();
    const [until, holder] = [AbortSignal.any([signal, playing.signal]), h(".screen")];
    selected = item;
    history.replaceState(null, "", parts.address + at`?show=${item.id}`);
    fill(pane, heading, h(".console", holder));
    draw();
    hurry();
    openScreen(holder, until, { disableStdin: true, cursorInactiveStyle: "none", ...parts.screenOptions(item) })
      .then((screen) => parts.show(screen, item, until))
      .then(hurry, complain);
  }

  function row(item) {
    const opener = h("button.name", { onclick: () => select(item) });
    return h("tr.linked", { "aria-current": item.selected && "true" }, parts.cells(item, opener));
  }

  const rows = table(null, row, empty("list", parts.nothing[0]), Infinity);
  const older = h("button.more", { hidden: true, onclick: () => hurry((most += PAGE)) }, "Show older");
  const hurry = poll(2000, signal, async () => {
    items = (await list(path, query, signal, most + 1)).map(toItem);
    const linked = /^[\w-]+$/.test(wanted ?? "") && get(`${path}/${wanted}`, {}, signal);
    wanted = null;
    const first = linked ? toItem(await linked) : items[0];
    if (first && !selected) select(first);
    draw();
  });

  fill(pane, empty("terminal", parts.nothing[1]));
  const side = h(
    "section.card",
    { "aria-label": "History" },
    h("header", parts.top),
    h(".scroll", rows.element, older),
  );
  return { element: h(".split", side, pane), select };
}
