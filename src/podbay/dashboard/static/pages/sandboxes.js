// The list of sandboxes, under the tenant's use of its quota.

import { at, get } from "../api.js";
import { button, choice, empty, stateBadge, table } from "../controls.js";
import { fill, h, live } from "../dom.js";
import { ago, counted, mebibytes, short, size, title } from "../format.js";
import { icon } from "../icons.js";
import { sparkline } from "../plots.js";
import { poll } from "../watching.js";
import { createSandbox } from "./create.js";

const FILTERS = { All: null, Running: ["running"], Asleep: ["paused", "suspended", "stopped"], Failed: ["failed"] };
const QUOTAS = [
  ["sandboxes", "Sandboxes", String],
  ["running", "In memory", String],
  ["vcpu", "vCPUs", String],
  ["memory_mib", "Memory", mebibytes],
];

export function reach({ allow, network, secrets }) {
  const parts = [network === "public" ? "Public" : allow.length && counted(allow.length, "rule")];
  return [...parts, secrets.length && counted(secrets.length, "secret")].filter(Boolean).join(", ") || "No network";
}

function tiles({ usage, quota }) {
  return QUOTAS.map(([key, name, text]) => {
    const figure = h(".figure", h("strong", text(usage[key])), key in quota && h("span", `of ${text(quota[key])}`));
    const width = `${Math.min(100, (100 * usage[key]) / (quota[key] || Infinity))}%`;
    return h(
      "section.card.tile",
      { "aria-label": name },
      h("h2", name),
      figure,
      key in quota && h(".meter", h("div", { style: { width } })),
    );
  });
}

export function sandboxesPage({ fleet, signal }) {
  const gauges = new WeakMap();
  function row(sandbox) {
    const link = h("a.name", { href: at`#/sandboxes/${sandbox.id}` }, title(sandbox));
    const origin = sandbox.forked_from ? [icon("fork"), `fork of ${sandbox.source}`] : sandbox.template;
    const [cpu, memory] = [h("td"), h("td")];
    const element = h(
      "tr.linked",
      h("td", link, h("small", origin)),
      h("td", stateBadge(sandbox.state)),
      [cpu, memory],
      h("td.muted", size(sandbox.resources)),
      h("td.muted", reach(sandbox.network)),
      h("td.muted.end", ago(sandbox.created_at)),
    );
    gauges.set(element, sandbox.state === "running" && { id: sandbox.id, cpu, memory });
    return element;
  }

  const blank = h("div");
  const showBlank = live(blank, (any) =>
    any
      ? empty("box", "No sandbox matches")
      : empty("box", "No sandboxes yet", h("p", "Start one here, or with ", h("code", "podbay create"), ".")),
  );
  const rows = table(["Name", "State", "CPU", "Memory", "Size", "Network", "Created"], row, blank, 50);
  const search = h("input", { type: "search", placeholder: "Name, id, template or metadata", "aria-label": "Search" });
  const usage = h(".tiles");
  const showUsage = live(usage, tiles);
  let states = null;

  const measure = poll(5000, signal, async () => {
    showUsage((await get("/v1/me", {}, signal)).tenant);
    // One at a time, since each may have to ask its guest.
    for (const element of rows.element.querySelectorAll("tbody tr")) {
      const { id, dueAt = 0, ...cells } = gauges.get(element) || {};
      if (!id || dueAt > Date.now()) continue;
      gauges.get(element).dueAt = Date.now() + 4000;
      const { samples } = await get(at`/v1/sandboxes/${id}/metrics`, { last: 25 }, signal);
      if (samples.length) for (const [kind, cell] of Object.entries(cells)) fill(cell, sparkline(kind, samples));
    }
  });

  function draw() {
    const wanted = search.value.trim().toLowerCase();
    const words = (each) => [
      each.id,
      each.name,
      each.template,
      ...Object.entries(each.metadata).map((pair) => pair.join("=")),
    ];
    const source = (id) => id && (fleet.sandboxes.has(id) ? title(fleet.sandboxes.get(id)) : short(id));
    const matching = [...fleet.sandboxes.values()]
      .filter(
        (each) => (!states || states.includes(each.state)) && words(each).join(" ").toLowerCase().includes(wanted),
      )
      .sort((a, b) => b.created_at.localeCompare(a.created_at));
    showBlank(fleet.sandboxes.size > 0);
    rows.show(matching.map((each) => ({ ...each, source: source(each.forked_from) })));
    measure();
  }
  search.addEventListener("input", draw);
  fleet.watch(signal, draw);

  const filter = choice(FILTERS, null, (chosen) => draw((states = chosen)));
  const create = button("New sandbox", { symbol: "plus", kind: "primary" }, () => createSandbox());
  return [
    h("header.heading", h("h1", "Sandboxes"), h(".tools", create)),
    usage,
    h("section.card.fleet", h("header", search, filter), rows.element),
  ];
}
