// A command's output on a terminal emulator, for the shell and for the history alike.

import { at, post } from "./api.js";
import { plain } from "./format.js";
import { complain } from "./notices.js";
import { follow } from "./watching.js";

const THEME = {
  ...{ background: "#0b0d11", foreground: "#d7dbe3", cursor: "#f2762e", selectionBackground: "#39415588" },
  ...{ red: "#f47174", green: "#5fd39a", yellow: "#e9c46a", blue: "#6ea8fe", magenta: "#c69bf7", cyan: "#5ccfe6" },
  ...{ brightRed: "#ff9194", brightGreen: "#82e6b5", brightYellow: "#f5d98f", brightBlue: "#94bfff" },
  ...{ brightMagenta: "#d9b9ff", brightCyan: "#8be0f0", black: "#2a2f3a", brightBlack: "#7b8496" },
};
const BACKLOG = 256 * 1024;
const INPUT_PIECE = 32 * 1024;

/** Fills `element`, which has to be on the page, and follows its size. */
export async function openScreen(element, signal, options) {
  const [{ Terminal }, { FitAddon }] = await Promise.all([
    import("./vendor/xterm/xterm.mjs"),
    import("./vendor/xterm/addon-fit.mjs"),
  ]);
  signal.throwIfAborted();
  const screen = new Terminal({
    theme: THEME,
    fontFamily: getComputedStyle(element).fontFamily,
    fontSize: 13,
    lineHeight: 1.2,
    scrollback: 10_000,
    minimumContrastRatio: 3,
    // A guest can print a link that shows one address and leads to another.
    linkHandler: { activate() {} },
    ...options,
  });
  const fitter = new FitAddon();
  screen.loadAddon(fitter);
  screen.open(element);
  fitter.fit();
  const observer = new ResizeObserver(() => fitter.fit());
  observer.observe(element);
  signal.addEventListener("abort", () => {
    observer.disconnect();
    screen.dispose();
  });
  return screen;
}

/** Resolves when the screen has taken in all that it was given. */
const shown = (screen) => new Promise((resolve) => screen.write(new Uint8Array(), resolve));

/** A function that writes. Awaiting it holds back the source, so a flood of output costs no memory here. */
export function writer(screen) {
  let backlog = 0;
  return async (data) => {
    screen.write(data);
    if ((backlog += data.length) > BACKLOG) backlog = await shown(screen).then(() => 0);
  };
}

/** Shows all that a command has printed, and follows it. `onLive` comes between the two. Resolves at its end. */
export async function play(screen, { sandbox_id, process_id }, { fleet, signal }, onLive) {
  const path = at`/v1/sandboxes/${sandbox_id}/processes/${process_id}/events`;
  const write = writer(screen);
  const remark = (text) => write(`\r\n\x1b[0;2m[${plain(text)}]\x1b[0m\r\n`);
  let after, ended;
  async function show(event) {
    after = event.eventId ?? after;
    if (event.type === "resync_required") await remark("some output is no longer kept");
    if (event.data_base64) await write(Uint8Array.from(atob(event.data_base64), (each) => each.charCodeAt(0)));
    return (ended = event.type === "process_exited");
  }
  try {
    await follow(path, signal, show, { query: { follow: false }, finite: true });
    if (ended || signal.aborted) return;
    await shown(screen);
    onLive?.();
    await follow(path, signal, show, { after, ready: () => fleet.whenRunning(sandbox_id, signal) });
  } catch (error) {
    if (!signal.aborted) await remark(error.message);
  }
}

/** Sends keys and sizes to a command, in order. Do so only after the replay, or the screen would answer old queries. */
export function connectInput(screen, { sandbox_id, process_id }) {
  const path = at`/v1/sandboxes/${sandbox_id}/processes/${process_id}`;
  let [pending, sending] = ["", false];
  async function send(binary) {
    pending += binary;
    if (sending) return;
    sending = true;
    try {
      while (pending) {
        const piece = pending.slice(0, INPUT_PIECE);
        pending = pending.slice(INPUT_PIECE);
        await post(`${path}:input`, { data_base64: btoa(piece) });
      }
    } catch (error) {
      pending = ""; // the rest of a line could mean something else without its start
      if (!screen.options.disableStdin) complain(error);
    }
    sending = false;
  }
  screen.onBinary(send);
  screen.onData((text) =>
    send(Array.from(new TextEncoder().encode(text), (each) => String.fromCharCode(each)).join("")),
  );
  let resized = Promise.resolve();
  // A size that is lost is mended by the next, and a shell that has ended says so itself.
  const resize = () => post(`${path}:resize`, { cols: screen.cols, rows: screen.rows }).catch(() => {});
  screen.onResize(() => (resized = resized.then(resize)));
  resized = resize();
}
