// A sandbox's snapshots, as a picture and as a list.

import { call, at } from "../api.js";
import { button, card, dialog, empty, table } from "../controls.js";
import { h } from "../dom.js";
import { ago, bytes, clock, plain, short } from "../format.js";
import { lineage } from "./lineage.js";
import { moves, snapshotButtons } from "./moves.js";

export function deleteButton(snapshot) {
  async function submit() {
    await call("DELETE", at`/v1/snapshots/${snapshot.id}`);
    moves.dispatchEvent(new Event("change"));
  }
  const name = plain(snapshot.name ?? short(snapshot.id));
  const ask = () =>
    dialog(`Delete ${name}?`, h("p", "This cannot be undone."), { verb: "Delete", kind: "danger", submit });
  return button("Delete snapshot", { symbol: "trash", kind: "quiet", bare: true }, ask);
}

const row = (snapshot) =>
  h(
    "tr",
    h(
      "td",
      h(
        "span.legend",
        h("i.dot", { "data-kind": snapshot.kind }),
        h("code", plain(snapshot.name ?? short(snapshot.id))),
      ),
    ),
    h("td.muted", snapshot.kind),
    h("td", clock(snapshot.created_at), h("span.muted", " · ", ago(snapshot.created_at))),
    h("td.muted", bytes(snapshot.size_bytes)),
    h("td.muted", `${snapshot.pause_ms} ms`),
    h("td", h(".tools", snapshotButtons(snapshot), deleteButton(snapshot))),
  );

export function snapshotsTab(view) {
  const blank = empty(
    "camera",
    "No snapshots yet",
    h("p", "Each holds the memory, processes and disk of one instant."),
  );
  const rows = table(["Snapshot", "Kind", "Taken", "Added", "Pause", ""], row, blank);
  return [lineage(view, rows.show), card("Snapshots", null, rows.element)];
}
