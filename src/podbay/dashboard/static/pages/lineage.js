// The timeline and the fork tree in one picture: a lane for each sandbox of a family, and a dot for each snapshot.

import { at, list } from "../api.js";
import { card, dialog, facts } from "../controls.js";
import { h, live, svg } from "../dom.js";
import { bytes, clock, plain, short, title } from "../format.js";
import { poll } from "../watching.js";
import { moves, snapshotButtons } from "./moves.js";

const LANE = 34;
const MOST_DOTS = 40;
const MOST_LANES_WITH_DOTS = 8;
const KINDS = { manual: "Manual", rolling: "Automatic", fork: "Fork", undo: "Before a rollback" };

/** All that share an ancestor with `id`, parents before their children. A deleted root keeps its place. */
function family(sandboxes, id) {
  const children = Map.groupBy(sandboxes.values(), (each) => each.forked_from);
  let root = id;
  while (sandboxes.get(root)?.forked_from) root = sandboxes.get(root).forked_from;
  const lanes = [];
  for (const pending = [[root, 0]]; pending.length;) {
    const [next, depth] = pending.pop();
    const { name, state = "deleted", created_at, parent, forked_from } = sandboxes.get(next) ?? {};
    lanes.push({ id: next, name, state, created_at, parent, forked_from, depth });
    // The newest fork lies nearest to its parent, so that no branch crosses a lane.
    const forks = (children.get(next) ?? []).sort((a, b) => a.created_at.localeCompare(b.created_at));
    pending.push(...forks.map((each) => [each.id, depth + 1]));
  }
  return lanes;
}

function inspect(snapshot, lane) {
  const about = facts([
    ["Sandbox", title(lane)],
    ["Taken", new Date(snapshot.created_at).toLocaleString()],
    ["Kind", snapshot.kind],
    ["Added to the store", bytes(snapshot.size_bytes)],
  ]);
  const tools = h(
    ".tools",
    snapshotButtons(snapshot, () => shown.close()),
  );
  const shown = dialog(snapshot.name ? plain(snapshot.name) : short(snapshot.id), [about, tools]);
}

function picture(lanes, current) {
  // Moments are spaced evenly. In proportion, the last minutes would be a blot beside a week.
  const snapshots = new Map(lanes.flatMap((lane) => lane.snapshots).map((each) => [each.id, each]));
  const begins = (lane) => snapshots.get(lane.parent)?.created_at ?? lane.created_at ?? "";
  const moments = [
    ...new Set([...lanes.map(begins), ...[...snapshots.values()].map((each) => each.created_at)]),
  ].sort();
  const places = new Map(moments.map((each, index) => [each, `${(100 * index) / moments.length}%`]));
  const heights = new Map(lanes.map((lane, index) => [lane.id, (index + 0.5) * LANE]));

  function track(lane) {
    const [x, y, from] = [places.get(begins(lane)), heights.get(lane.id), heights.get(lane.forked_from)];
    const start = from
      ? svg("path", { d: `M0 ${from}V${y - 12}q0 12 12 12` })
      : svg("path", { d: `M0 ${y - 5}v10m0 -5h12` });
    const rest = `${100 - parseFloat(x)}%`;
    const line = svg("line", { x2: rest, y1: y, y2: y, transform: "translate(12)" });
    return svg(
      "g.track",
      { class: lane.id === current && "current", "data-state": lane.state },
      svg("svg", { x }, start, line),
    );
  }
  const dot = (lane) => (snapshot) => {
    const label = `${plain(snapshot.name ?? snapshot.kind)} snapshot of ${title(lane)}, ${clock(snapshot.created_at)}`;
    const style = { left: places.get(snapshot.created_at), top: `${heights.get(lane.id)}px` };
    const onclick = () => inspect(snapshot, lane);
    return h("button.dot", { "data-kind": snapshot.kind, "aria-label": label, title: label, style, onclick });
  };
  const label = (lane) => {
    const attributes = {
      "data-state": lane.state,
      title: lane.state,
      style: { paddingLeft: `${Math.min(lane.depth, 5) * 12}px` },
    };
    if (lane.state === "deleted") return h("span.lane", attributes, h("s", title(lane)));
    const link = { href: at`#/sandboxes/${lane.id}/snapshots`, "aria-current": lane.id === current && "true" };
    return h("a.lane", { ...attributes, ...link }, h("span", title(lane)));
  };
  const tracks = svg("svg", { height: lanes.length * LANE, "aria-hidden": "true" }, lanes.map(track).reverse());
  const first = moments.find(Boolean);
  const axis = h(
    ".axis",
    h("span", first && new Date(first).toLocaleString([], { hourCycle: "h23" })),
    h("span", "now"),
  );
  const graph = h(
    ".graph",
    { style: { minWidth: `${moments.length * 16}px` } },
    tracks,
    lanes.map((lane) => lane.snapshots.map(dot(lane))),
    axis,
  );
  return [h(".lanes", lanes.map(label)), h(".scroller", graph)];
}

/** `onSnapshots` gets all of this sandbox's own, each time that they are read. */
export function lineage({ fleet, id, signal }, onSnapshots) {
  const body = h(".lineage");
  const show = live(body, (lanes) => picture(lanes, id));
  const hurry = poll(10_000, signal, async () => {
    if (!fleet.sandboxes.has(id)) return;
    const lanes = family(fleet.sandboxes, id);
    for (const [index, lane] of lanes.entries()) {
      const wanted = lane.id === id || (index < MOST_LANES_WITH_DOTS && lane.state !== "deleted");
      const most = lane.id === id && onSnapshots ? Infinity : MOST_DOTS;
      const found = wanted ? await list(at`/v1/sandboxes/${lane.id}/snapshots`, {}, signal, most) : [];
      if (lane.id === id) onSnapshots?.(found);
      lane.snapshots = found.slice(0, MOST_DOTS).reverse();
    }
    show(lanes);
  });
  let known;
  fleet.watch(signal, () => known === (known = JSON.stringify(family(fleet.sandboxes, id))) || hurry());
  moves.addEventListener("change", hurry, { signal });
  const legend = Object.entries(KINDS).map(([kind, name]) => h("span.legend", h("i.dot", { "data-kind": kind }), name));
  return card("Timeline and forks", legend, body);
}
