// Signs in, and shows the page that the address names. An address only ever looks: whatever changes something takes a
// click, since any site can send a browser to an address.

import { call, get } from "./api.js";
import { button, empty } from "./controls.js";
import { fill, h, live } from "./dom.js";
import { Fleet } from "./fleet.js";
import { icon } from "./icons.js";
import { buildsPage } from "./pages/builds.js";
import { sandboxPage } from "./pages/sandbox.js";
import { sandboxesPage } from "./pages/sandboxes.js";
import { signInPage } from "./pages/signin.js";
import { templatesPage } from "./pages/templates.js";
import { askOtherTabs, can, session, setToken, signOut } from "./session.js";

const SECTIONS = {
  sandboxes: {
    name: "Sandboxes",
    symbol: "box",
    page: (view) => (view.parts.length ? sandboxPage : sandboxesPage)(view),
  },
  templates: { name: "Templates", symbol: "layers", page: templatesPage },
  builds: { name: "Builds", symbol: "list", page: buildsPage },
};

const app = document.getElementById("app");
let signedIn = new AbortController();

function frame(signal) {
  const fleet = new Fleet(signal);
  const [main, status] = [h("main"), h(".connection")];
  const links = Object.entries(SECTIONS).map(([key, { name, symbol }]) =>
    h("a", { href: `#/${key}` }, icon(symbol), name),
  );
  const showStatus = live(status, (up) => h(up ? "span.up" : "span.down", up ? "Live" : "Reconnecting…"));
  fleet.watch(signal, () => showStatus(fleet.connected));
  let page = new AbortController();

  function route() {
    page.abort();
    page = new AbortController();
    const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)/s);
    const [first, ...parts] = path.split("/").filter(Boolean);
    const section = first ?? "sandboxes";
    for (const link of links) link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
    const view = { fleet, parts, query: new URLSearchParams(query), signal: AbortSignal.any([signal, page.signal]) };
    const found = Object.hasOwn(SECTIONS, section) && SECTIONS[section];
    document.title = `${found.name ?? "Not found"} · Podbay`;
    for (const open of app.querySelectorAll("dialog")) open.close();
    fill(main, found ? found.page(view) : empty("box", "There is no such page"));
  }
  addEventListener("hashchange", route, { signal });
  route();

  const { key, tenant } = session.me;
  const account = h(".account", h("strong", tenant.name), h("small", can("write") ? key.name : "read only"));
  const leave = button("Sign out", { symbol: "exit", kind: "quiet", needs: null, bare: true }, signOut);
  const brand = h("a.brand", { href: "#/sandboxes" }, h("img", { src: "logo.svg", alt: "" }), "Podbay");
  return [h("aside", brand, h("nav", links), status, h("footer", account, leave)), main];
}

async function enter() {
  signedIn.abort();
  const { signal } = (signedIn = new AbortController());
  fill(document.getElementById("toasts"));
  if (!session.token) return fill(app, signInPage());
  try {
    session.me = await get("/v1/me", {}, signal);
    fill(app, frame(signal));
  } catch (error) {
    if (signal.aborted) return;
    if (!error.retryable) return setToken(null, error.message);
    fill(app, h(".gate", empty("globe", "Waiting for the server", h("p", "This page carries on when it is back."))));
    setTimeout(() => signal.aborted || enter(), 2000);
  }
}

const hasTicket = () => location.hash.match(/^#ticket=([\w-]+)$/)?.[1];

async function redeem(ticket) {
  history.replaceState(null, "", "#/sandboxes");
  try {
    setToken((await call("POST", "/dashboard/tickets:redeem", { token: ticket })).token);
  } catch (error) {
    setToken(session.token, error.message);
  }
}

session.addEventListener("change", enter);
addEventListener("hashchange", () => hasTicket() && redeem(hasTicket()));
await (hasTicket() ? redeem(hasTicket()) : enter());
if (!session.token) askOtherTabs();
