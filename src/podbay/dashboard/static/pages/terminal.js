// A shell in the sandbox. It outlives the page, which finds it again.

import { list, post } from "../api.js";
import { button, empty } from "../controls.js";
import { fill, h } from "../dom.js";
import { complain } from "../notices.js";
import { connectInput, openScreen, play } from "../screen.js";
import { can } from "../session.js";

export const LOGIN = ["/bin/sh", "-c", "test -x /bin/bash && exec /bin/bash -l; exec /bin/sh -l"];

export function terminalTab({ id, path, fleet, signal, sandbox }) {
  const pane = h("section.card.output.alone", { "aria-label": "Terminal" });
  // Only this tab's own: two people in one shell would type over each other.
  const remembered = `podbay-shell-${id}`;
  let shown = new AbortController();

  const opener = (label) => button(label, { symbol: "terminal", kind: "primary" }, () => void attend().catch(complain));

  async function attend(known) {
    shown.abort();
    shown = new AbortController();
    const until = AbortSignal.any([signal, shown.signal]);
    const [holder, status, tools] = [h(".screen"), h("span.muted", "Starting…"), h(".tools")];
    fill(pane, h("header", status, tools), h(".console", holder));
    const screen = await openScreen(holder, until, { cursorBlink: true });
    const order = { command: LOGIN, tag: "dashboard", env: { TERM: "xterm-256color" } };
    try {
      const shell =
        known ?? (await post(`${path}/commands`, { ...order, pty: { cols: screen.cols, rows: screen.rows } }));
      sessionStorage.setItem(remembered, shell.process_id);
      fill(
        tools,
        button("End shell", { symbol: "cross" }, () => post(`${path}/processes/${shell.process_id}:kill`)),
      );
      await play(screen, shell, { fleet, signal: until }, () => {
        connectInput(screen, shell);
        fill(status, "Connected as root. The shell keeps running when you leave this page.");
        screen.focus();
      });
    } finally {
      if (!until.aborted) screen.options.disableStdin = true;
      fill(status, "The shell has ended.");
      fill(tools, opener("New shell"));
    }
  }

  async function begin() {
    const wanted = can("write") && sessionStorage.getItem(remembered);
    const known = wanted && (await list(`${path}/processes`, {}, signal)).find((each) => each.process_id === wanted);
    if (known && sandbox().state === "running") return attend(known);
    const wake = () => post(`${path}:wake`).then(() => void attend(known).catch(complain));
    const start = known
      ? button("Wake and reconnect", { symbol: "play", kind: "primary" }, wake)
      : opener("Open a shell");
    fill(
      pane,
      empty(
        "terminal",
        "A root shell in this sandbox",
        h("p", "It runs beside whatever else is at work there."),
        start,
      ),
    );
  }
  begin().catch(complain);
  return pane;
}
