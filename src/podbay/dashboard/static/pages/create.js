// The dialog that starts a sandbox.

import { at, list, post } from "../api.js";
import { dialog, field } from "../controls.js";
import { h } from "../dom.js";
import { mebibytes } from "../format.js";

const select = (name, options, chosen) =>
  h(
    "select",
    { name },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );

/** What a create can name: the template with each of its tags. */
export function references({ name, tags }) {
  const others = Object.keys(tags).filter((tag) => tag !== "latest");
  return [...(!others.length || "latest" in tags ? [name] : []), ...others.map((tag) => `${name}:${tag}`)];
}

export async function createSandbox(chosen = "base") {
  const [templates, snapshots, secrets] = await Promise.all(
    ["/v1/templates", "/v1/snapshots", "/v1/secrets"].map((path) => list(path)),
  );
  const sources = [
    ...templates.flatMap((each) =>
      references(each).map((name) => [name, each.prepared ? name : `${name} (takes minutes to prepare)`]),
    ),
    ...snapshots.map(({ name }) => [name, `${name} (snapshot)`]),
  ];
  const sizes = (values, text) => [["", "Default"], ...values.map((each) => [each, text(each)])];
  const boxes = secrets.map(({ name }) => h("input", { type: "checkbox", value: name }));
  const rules = h("textarea.mono", {
    name: "allow",
    rows: 3,
    spellcheck: "false",
    placeholder: "GET docs.example.com",
  });
  const content = [
    field("Name", h("input", { name: "name", placeholder: "Optional", autocomplete: "off" })),
    field("Template", select("template", sources, chosen)),
    h(
      ".pair",
      field("vCPUs", select("vcpu", sizes([1, 2, 4, 8], String))),
      field("Memory", select("memory", sizes([512, 1024, 2048, 4096, 8192], mebibytes))),
    ),
    field("Allowed hosts", rules, "One rule on each line. With none, it has no network."),
    boxes.length > 0 &&
      h(
        "fieldset",
        h("legend", "Secrets"),
        boxes.map((box) => h("label", box, box.value)),
      ),
  ];
  async function submit({ name, template, vcpu, memory, allow }) {
    const { sandbox_id } = await post("/v1/sandboxes", {
      template,
      name: name.trim() || null,
      resources: { vcpu: Number(vcpu) || null, memory_mib: Number(memory) || null },
      allow: allow
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean),
      secrets: boxes.filter((box) => box.checked).map((box) => box.value),
    });
    if (form.open) location.hash = at`#/sandboxes/${sandbox_id}`;
  }
  const form = dialog("New sandbox", content, { verb: "Create", submit });
}
