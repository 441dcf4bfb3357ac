// What sandboxes start from: templates, and snapshots that have a name.

import { list } from "../api.js";
import { badge, button, card, empty, table } from "../controls.js";
import { h } from "../dom.js";
import { ago, bytes, plain, short } from "../format.js";
import { poll } from "../watching.js";
import { createSandbox } from "./create.js";
import { moves } from "./moves.js";
import { deleteButton } from "./snapshots.js";

const start = (name) => button("New sandbox", { symbol: "plus" }, () => createSandbox(name));

const templateRow = (template) =>
  h(
    "tr",
    h("td.grow", h("span.name", plain(template.name)), h("small", plain(template.description))),
    h("td", template.prepared ? badge("good", "ready") : badge("neutral", "not prepared")),
    h("td.muted", template.size_bytes !== null && bytes(template.size_bytes)),
    h("td.muted", template.updated_at && ago(template.updated_at)),
    h("td", h(".tools", start(template.name))),
  );

const snapshotRow = (snapshot) =>
  h(
    "tr",
    h("td.grow", h("span.name", plain(snapshot.name)), h("small", `from ${short(snapshot.sandbox_id)}`)),
    h("td.muted", ago(snapshot.created_at)),
    h("td", h(".tools", start(snapshot.name), deleteButton(snapshot))),
  );

export function templatesPage({ signal }) {
  const templates = table(["Name", "State", "Size", "Built", ""], templateRow, empty("layers", "No templates"));
  const hint = h("p", h("code", "podbay snapshot ID --name NAME"), " makes one.");
  const snapshots = table(null, snapshotRow, empty("camera", "No named snapshots", hint));
  const hurry = poll(5000, signal, async () => {
    templates.show((await list("/v1/templates", {}, signal)).map((each) => ({ id: each.name, ...each })));
    snapshots.show(await list("/v1/snapshots", {}, signal));
  });
  moves.addEventListener("change", hurry, { signal });
  return [
    h("header.heading", h("h1", "Templates")),
    h("section.card.roomy", { "aria-label": "Templates" }, templates.element),
    h(".roomy", card("Named snapshots", null, snapshots.element)),
  ];
}
