// Snapshot, rollback and fork, wherever their buttons are.

import { at, get, post } from "../api.js";
import { badge, button, dialog } from "../controls.js";
import { h } from "../dom.js";
import { clock, plain, short } from "../format.js";
import { notify } from "../notices.js";

const TONES = { added: "good", modified: "warn", removed: "bad" };
const MOST_CHANGES = 1000;

/** Has a `change` event when this page has added to a sandbox's snapshots. */
export const moves = new EventTarget();

async function move(path, body) {
  const answer = await post(path, body);
  moves.dispatchEvent(new Event("change"));
  return answer;
}

export async function takeSnapshot(id) {
  notify(`Took the snapshot ${short((await move(at`/v1/sandboxes/${id}/snapshots`)).id)}`);
}

export async function fork(id, snapshot) {
  const [copy] = (await move(at`/v1/sandboxes/${id}:fork`, { snapshot })).sandboxes;
  notify(`Forked as ${short(copy.id)}`, h("a.button", { href: at`#/sandboxes/${copy.id}` }, "Open"));
}

async function rollBack(snapshot) {
  const { undo } = await move(at`/v1/sandboxes/${snapshot.sandbox_id}:rollback`, { snapshot: snapshot.id });
  notify(
    `Rolled back to ${clock(snapshot.created_at)}`,
    button("Undo", { symbol: "undo" }, () => rollBack(undo)),
  );
}

async function showChanges(snapshot) {
  const { changes } = await get(at`/v1/sandboxes/${snapshot.sandbox_id}/diff`, { snapshot: snapshot.id });
  const line = ({ change, path, is_folder }) =>
    h("li", badge(TONES[change], change), h("code", plain(path), is_folder && "/"));
  dialog(`Changes since ${clock(snapshot.created_at)}`, [
    changes.length ? h("ul.changes", changes.slice(0, MOST_CHANGES).map(line)) : h("p", "No file has changed."),
    changes.length > MOST_CHANGES && h("p", `And ${changes.length - MOST_CHANGES} more, which podbay diff lists.`),
  ]);
}

export const snapshotButtons = (snapshot, done = () => {}) => [
  button("Changes", { kind: "quiet", needs: null }, () => showChanges(snapshot).then(done)),
  button("Fork", { symbol: "fork" }, () => fork(snapshot.sandbox_id, snapshot.id).then(done)),
  button("Roll back", { symbol: "undo" }, () => rollBack(snapshot).then(done)),
];
