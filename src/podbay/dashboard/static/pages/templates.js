// What sandboxes start from: templates, and snapshots that have a name.

import { at, call, list } from "../api.js";
import { badge, button, card, dialog, empty, table } from "../controls.js";
import { fill, h } from "../dom.js";
import { ago, bytes, plain, short, size } from "../format.js";
import { events, poll } from "../watching.js";
import { buildButton } from "./builds.js";
import { createSandbox, references } from "./create.js";
import { moves } from "./moves.js";
import { deleteButton } from "./snapshots.js";

const start = (name) => button("New sandbox", { symbol: "plus" }, () => createSandbox(name));

function templateRow(template, hurry) {
  const { name, prepared } = template;
  const status = h("small", plain(template.description));
  async function prepare() {
    try {
      for await (const event of events("POST", at`/v1/templates/${name}:prepare`, {})) {
        if (event.steps) fill(status, plain(Object.values(event.steps).join("; "), 200));
      }
    } finally {
      fill(status, plain(template.description));
      hurry();
    }
  }
  function remove() {
    const submit = () => call("DELETE", at`/v1/templates/${name}`).then(hurry);
    const warning = h("p", "All its tags and releases go. Its sandboxes carry on.");
    dialog(`Delete ${plain(name)}?`, warning, { verb: "Delete", kind: "danger", submit });
  }
  const tools = [
    prepared ? start(references(template)[0]) : button("Prepare", { symbol: "play" }, prepare),
    !template.built_in &&
      button("Delete template", { symbol: "trash", kind: "quiet", bare: true, needs: "templates" }, remove),
  ];
  const tags = Object.entries(template.tags).map(([tag, digest]) => [
    h("span.badge.neutral", { title: digest }, plain(tag)),
    " ",
  ]);
  return h(
    "tr",
    h("td.grow", h("span.name", plain(name)), status),
    h("td", prepared ? badge("good", "ready") : badge("neutral", "not prepared")),
    h("td", tags.slice(0, 3), tags.length > 3 && h("span.muted", `+${tags.length - 3}`)),
    h("td.muted", size(template.resources)),
    h("td.muted", template.size_bytes !== null && bytes(template.size_bytes)),
    h("td.muted", template.updated_at && ago(template.updated_at)),
    h("td", h(".tools", tools)),
  );
}

const snapshotRow = (snapshot) =>
  h(
    "tr",
    h("td.grow", h("span.name", plain(snapshot.name)), h("small", `from ${short(snapshot.sandbox_id)}`)),
    h("td.muted", ago(snapshot.created_at)),
    h("td", h(".tools", start(snapshot.name), deleteButton(snapshot))),
  );

export function templatesPage({ signal }) {
  const headings = ["Name", "State", "Tags", "Size", "Image", "Built", ""];
  const templates = table(headings, (each) => templateRow(each, hurry), empty("layers", "No templates"));
  const hint = h("p", h("code", "podbay snapshot ID --name NAME"), " makes one.");
  const snapshots = table(null, snapshotRow, empty("camera", "No named snapshots", hint));
  const hurry = poll(5000, signal, async () => {
    templates.show((await list("/v1/templates", {}, signal)).map((each) => ({ id: each.name, ...each })));
    snapshots.show(await list("/v1/snapshots", {}, signal));
  });
  moves.addEventListener("change", hurry, { signal });
  return [
    h("header.heading", h("h1", "Templates"), h(".tools", buildButton())),
    h("section.card.roomy", { "aria-label": "Templates" }, templates.element),
    h(".roomy", card("Named snapshots", null, snapshots.element)),
  ];
}
