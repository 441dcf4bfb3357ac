// Buttons, dialogs and the other parts that pages are made of.

import { fill, h, liveList } from "./dom.js";
import { icon } from "./icons.js";
import { complain, sentence } from "./notices.js";
import { can } from "./session.js";

/** It is busy while `work` runs, and reports a failure. `needs` is the key's scope, and `bare` hides the label. */
export function button(label, { symbol, kind, needs = "write", bare }, work) {
  const allowed = !needs || can(needs);
  const hint = allowed ? bare && label : `This needs a key with the scope ${needs}`;
  const attributes = { type: "button", class: kind, disabled: !allowed, title: hint, "aria-label": bare && label };
  const element = h("button.button", attributes, symbol && icon(symbol), !bare && label);
  element.addEventListener("click", (event) => {
    event.stopPropagation();
    busy(element, work).catch(complain);
  });
  return element;
}

export async function busy(element, work) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    await work();
  } finally {
    element.ariaBusy = null;
  }
}

/** With `submit` it is a form, which stays open if that fails. */
export function dialog(heading, content, { verb, kind = "primary", submit } = {}) {
  const problem = h("p.problem", { role: "alert" });
  const confirm = submit && h(`button.button.${kind}`, verb);
  const cancel = h("button.button", { type: "button", onclick: () => element.close() }, submit ? "Cancel" : "Close");
  function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    busy(confirm, () => submit(values).then(() => element.close())).catch((error) =>
      element.open ? fill(problem, sentence(error.message)) : complain(error),
    );
  }
  const form = h("form", { onsubmit }, h("h2", heading), content, problem, h("footer", cancel, confirm));
  const element = h("dialog", { onclose: () => element.remove(), "aria-label": heading }, form);
  document.getElementById("app").append(element);
  element.showModal();
  return element;
}

export const field = (label, control, hint) => h("label.field", h("span", label), control, hint && h("small", hint));
export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const stateBadge = (state) => h("span.badge.state", { "data-state": state }, state);

export const card = (heading, tools, ...content) =>
  h("section.card", { "aria-label": heading }, h("header", h("h2", heading), h(".tools", tools)), content);

export const empty = (symbol, heading, ...content) => h(".empty", icon(symbol), h("h3", heading), content);

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

/** `show(items)` fills it, a page at a time. `blank` stands in when there are none. */
export function table(headings, row, blank, pageSize = 100) {
  const body = h("tbody");
  const draw = liveList(body, row);
  const grid = h(
    "table",
    { hidden: true },
    headings &&
      h(
        "thead",
        h(
          "tr",
          headings.map((each) => h("th", each)),
        ),
      ),
    body,
  );
  const more = h("button.more", { hidden: true, onclick: () => show(all, (most += pageSize)) });
  let [all, most] = [[], pageSize];
  function show(items) {
    all = items;
    draw(items.slice(0, most));
    [grid.hidden, blank.hidden, more.hidden] = [!items.length, items.length > 0, items.length <= most];
    fill(more, `Show more (${items.length - most} left)`);
    return items.slice(0, most);
  }
  blank.hidden = true;
  return { element: h(".table", grid, blank, more), show };
}

/** A row of buttons, of which one is pressed. */
export function choice(options, chosen, onChoice) {
  const buttons = Object.entries(options).map(([label, value]) => {
    function onclick({ currentTarget }) {
      for (const each of buttons) each.ariaPressed = each === currentTarget;
      onChoice(value);
    }
    return h("button", { type: "button", "aria-pressed": String(value === chosen), onclick }, label);
  });
  return h(".choice", { role: "group" }, buttons);
}
