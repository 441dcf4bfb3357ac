// The page for a browser that has no key.

import { field } from "../controls.js";
import { fill, h } from "../dom.js";
import { sentence } from "../notices.js";
import { session, setToken } from "../session.js";

export function signInPage() {
  const key = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
    placeholder: "pb_…",
  });
  const problem = h("p.problem", { role: "alert" }, sentence(session.reason));
  function onsubmit(event) {
    event.preventDefault();
    if (/^[ -~]+$/.test(key.value.trim())) setToken(key.value.trim());
    else fill(problem, "That is not an API key");
  }
  document.title = "Sign in · Podbay";
  const form = h(
    "form.card",
    { onsubmit },
    h("img", { src: "logo.svg", alt: "" }),
    h("h1", "Sign in to Podbay"),
    h("p", "Run ", h("code", "podbay dashboard"), " for a link that signs you in, or paste a key."),
    field("API key", key),
    problem,
    h("button.button.primary", "Sign in"),
  );
  return h(".gate", form);
}
