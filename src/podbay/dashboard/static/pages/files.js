// A sandbox's files: a folder's entries beside one file's contents.

import { at, call, post, request } from "../api.js";
import { button, dialog, empty, table } from "../controls.js";
import { fill, h } from "../dom.js";
import { ago, bytes, counted, plain } from "../format.js";
import { icon } from "../icons.js";
import { complain, notify, sentence } from "../notices.js";

const PREVIEW = 256 * 1024;
const LARGEST_IMAGE = 16 * 2 ** 20;
const LARGEST_DOWNLOAD = 512 * 2 ** 20;
// Not SVG, which can hold scripts: a blob's address has the dashboard's origin, wherever it is opened.
const IMAGES = new Map(
  ["png", "jpeg", "jpg", "gif", "webp"].map((each) => [each, `image/${each.replace("jpg", "jpeg")}`]),
);

const isFolder = (entry) => (entry.resolved ?? entry).file_type === "directory";
const join = (folder, name) => `${folder.replace(/\/$/, "")}/${name}`;

export function filesTab({ id, path, query, fleet, signal, sandbox }) {
  const folder = query.get("path") || "/root";
  const address = (place) => at`#/sandboxes/${id}/files?path=${place}`;
  const pane = h("section.card.output", { "aria-label": "File" });
  let [entries, selected, reading] = [[], null, new AbortController()];

  /** A file's stated size is the guest's word, so each read has a limit of its own. */
  async function read(entry, length, until) {
    return (await request("GET", `${path}/files`, { query: { path: entry.path, length }, signal: until })).blob();
  }

  async function download(entry) {
    const data = entry.size_bytes <= LARGEST_DOWNLOAD && (await read(entry, LARGEST_DOWNLOAD + 1));
    if (!data || data.size > LARGEST_DOWNLOAD)
      throw new Error(`Use podbay cp for a file of over ${bytes(LARGEST_DOWNLOAD)}`);
    const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
    h("a", { href, download: entry.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }

  async function contents(entry, until) {
    const type = IMAGES.get(entry.name.split(".").pop().toLowerCase());
    if (type && entry.size_bytes <= LARGEST_IMAGE) {
      const src = URL.createObjectURL(new Blob([await read(entry, LARGEST_IMAGE, until)], { type }));
      until.addEventListener("abort", () => URL.revokeObjectURL(src));
      return h("img.picture", { src, alt: plain(entry.name) });
    }
    const data = await read(entry, PREVIEW + 1, until);
    const text = await data.slice(0, PREVIEW).text();
    if (text.includes("\0")) return empty("file", "This is not text");
    const lines = text.replace(/\r?\n$/, "").split(/\r?\n/, 5000);
    const shown = lines.map((line) =>
      h(
        "span",
        line
          .split("\t")
          .map((each) => plain(each, PREVIEW))
          .join("\t"),
        "\n",
      ),
    );
    return [
      h("pre.source", shown),
      (data.size > PREVIEW || lines.length === 5000) && h("p.banner", "Only the start is shown."),
    ];
  }

  function remove(entry) {
    const submit = () => post(`${path}/files:remove`, { path: entry.path }).then(() => load(select(null)));
    dialog(`Delete ${plain(entry.name)}?`, h("p", h("code", plain(entry.path))), {
      verb: "Delete",
      kind: "danger",
      submit,
    });
  }

  async function select(entry) {
    reading.abort();
    reading = new AbortController();
    selected = entry?.path;
    draw();
    if (!entry) return fill(pane, empty("file", "Choose a file to see it"));
    const [until, body] = [AbortSignal.any([signal, reading.signal]), h(".scroll")];
    const about = [
      bytes(entry.size_bytes),
      entry.mode.toString(8).padStart(4, "0"),
      plain(`${entry.owner}:${entry.group}`),
      ago(entry.modified_at),
    ];
    const tools = [
      button("Download", { symbol: "download", needs: null }, () => download(entry)),
      button("Delete file", { symbol: "trash", bare: true }, () => remove(entry)),
    ];
    const name = h(
      "div",
      h("code.line", plain(entry.path)),
      h(
        ".about",
        about.map((each) => h("span", each)),
      ),
    );
    fill(pane, h("header", name, h(".tools", tools)), body);
    fill(body, await contents(entry, until).catch((error) => empty("file", sentence(error.message))));
  }

  function row(entry) {
    const name = [icon(isFolder(entry) ? "folder" : entry.symlink_target ? "link" : "file"), plain(entry.name)];
    if (entry.symlink_target) name.push(h("span.muted", ` → ${plain(entry.symlink_target)}`));
    const opener = isFolder(entry)
      ? h("a.name", { href: address(entry.path) }, name)
      : h("button.name", { onclick: () => select(entry) }, name);
    const cells = [h("td.grow", opener), h("td.muted.end", !isFolder(entry) && bytes(entry.size_bytes))];
    return h("tr.linked", { "aria-current": entry.selected && "true" }, cells);
  }

  const blank = h("div");
  const rows = table(null, row, blank, 500);
  const draw = () => rows.show(entries.map((each) => ({ ...each, id: each.path, selected: each.path === selected })));

  async function load() {
    try {
      ({ entries } = await call("POST", `${path}/files:list`, { json: { path: folder }, signal }));
      entries.sort((a, b) => isFolder(b) - isFolder(a) || a.name.localeCompare(b.name));
      fill(blank, empty("folder", "This folder is empty"));
    } catch (error) {
      entries = [];
      fill(blank, empty("folder", sentence(error.message)));
    }
    draw();
  }

  async function upload(files) {
    for (const file of files)
      await call("PUT", `${path}/files`, { query: { path: join(folder, file.name) }, body: file });
    notify(`Uploaded ${counted(files.length, "file")}`);
  }

  function onchange() {
    const files = [...picker.files];
    const submit = () => upload(files).finally(load);
    const taken = files.filter((file) => entries.some((each) => each.name === file.name));
    picker.value = "";
    if (!taken.length) return submit().catch(complain);
    const names = h("p", taken.map((file) => plain(file.name)).join(", "));
    dialog(`Replace ${counted(taken.length, "file")}?`, names, { verb: "Replace", kind: "danger", submit });
  }

  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange });
  const names = folder.split("/").filter(Boolean);
  const crumbs = names.map((name, index) =>
    h("a", { href: address(`/${names.slice(0, index + 1).join("/")}`) }, plain(name)),
  );
  const tools = [
    button("Refresh", { symbol: "refresh", kind: "quiet", bare: true, needs: null }, load),
    button("Upload", { symbol: "upload", kind: "quiet", bare: true }, () => picker.click()),
  ];
  const top = h(
    "header",
    h("nav.crumbs.mono", h("a", { href: address("/") }, "/"), crumbs),
    h(".tools", tools, picker),
  );

  if (sandbox().state === "running") load();
  else {
    const wake = button("Wake it", { symbol: "play" }, () => post(`${path}:wake`));
    fill(blank, empty("moon", "The sandbox is not running", wake));
    fleet.whenRunning(id, signal).then(load);
  }
  select(null);
  return h(".split", h("section.card", { "aria-label": "Folder" }, top, h(".scroll", rows.element)), pane);
}
