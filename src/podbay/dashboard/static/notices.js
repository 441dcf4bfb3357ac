// Short messages in the corner.

import { h } from "./dom.js";
import { plain } from "./format.js";
import { icon } from "./icons.js";

const MOST = 4;

function show(kind, text, more, milliseconds) {
  const dismiss = h("button.button.quiet", { "aria-label": "Dismiss" }, icon("cross"));
  const toast = h(`.toast.${kind}`, h("span", text), more, dismiss);
  toast.addEventListener("click", ({ target }) => target.closest("button, a") && toast.remove());
  const toasts = document.getElementById("toasts");
  toasts.append(toast);
  if (toasts.children.length > MOST) toasts.firstChild.remove();
  setTimeout(() => toast.remove(), milliseconds);
}

export const sentence = (text) => plain(text, 600).replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));

/** `more` is a button or a link, which gets time to be used. */
export const notify = (text, more) => show("done", text, more, more ? 120_000 : 5000);

export function complain(error) {
  if (error.name !== "AbortError" && error.code !== "unauthorized")
    show("problem", sentence(error.message), null, 30_000);
}
