// Builds elements. Strings become text nodes and nothing is ever parsed as markup, so guests' text stays text.

function build(element, classes, rest) {
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, rest);
}

/** `h("a.quiet", { href }, "text", child)`. The attributes are optional. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElement(tag || "div"), classes, rest);
}

export function svg(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, rest);
}

/** Replaces the children. Lists are flattened, and false, null and undefined are left out. */
export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return element;
}

/** Returns a function that draws a value into `element`, unless that is what it shows already. */
export function live(element, render) {
  let shown;
  return (value) => {
    if (shown !== (shown = JSON.stringify([value]))) fill(element, render(value));
  };
}

/** Like `live`, for a list of items with an `id`. Unchanged rows stay, and with them the focus and the selection. */
export function liveList(element, render) {
  let rows = new Map();
  return (items) => {
    const before = rows;
    rows = new Map();
    for (const item of items) {
      const shown = JSON.stringify(item);
      rows.set(item.id, before.get(item.id)?.shown === shown ? before.get(item.id) : { shown, node: render(item) });
    }
    for (const [id, row] of before) if (rows.get(id) !== row) row.node.remove();
    let place = element.firstChild;
    for (const { node } of rows.values()) {
      if (node === place) place = place.nextSibling;
      else element.insertBefore(node, place);
    }
  };
}
