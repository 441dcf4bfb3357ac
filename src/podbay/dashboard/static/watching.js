// Keeping up with the server, by event streams and by polling. Both rest while the tab is hidden: a browser allows a
// server only six connections for all its tabs, and an open stream would keep a sandbox from going to sleep.

import { ApiError, request, unreachable } from "./api.js";
import { complain } from "./notices.js";

/** Resolves once `condition` holds, looking again at each `type` event of `target`, or when `signal` aborts. */
export async function when(condition, target, type, signal) {
  while (!signal.aborted && !condition()) await next(target, type, signal);
}

function next(target, type, signal) {
  const done = new AbortController();
  return new Promise((resolve) => {
    target.addEventListener(type, resolve, { signal: done.signal });
    signal.addEventListener("abort", resolve, { signal: done.signal });
  }).finally(() => done.abort());
}

const visible = (signal) => when(() => !document.hidden, document, "visibilitychange", signal);
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** The events of one request. An `error` event is thrown. */
export async function* events(method, path, { after, ...options }) {
  const response = await request(method, path, { ...options, headers: after && { "Last-Event-ID": after } });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  try {
    for (let pending = ""; ;) {
      const { value, done } = await reader.read().catch(() => Promise.reject(unreachable()));
      if (done) return;
      const frames = (pending + value).split("\n\n");
      pending = frames.pop();
      for (const frame of frames.filter((each) => !each.startsWith(":"))) {
        const fields = JSON.parse(frame.slice(frame.indexOf("data: ") + 6));
        if (fields.type === "error") throw new ApiError(fields);
        yield { ...fields, eventId: frame.match(/^id: (\d+)/)?.[1] };
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/**
 * Follows a stream, resuming it when it breaks, until `onEvent` returns true. Each connection waits for `ready`.
 * With `finite` it also stops where the server ends the stream.
 */
export async function follow(path, signal, onEvent, { after, query, finite, ready, onBreak } = {}) {
  while (!signal.aborted) {
    await visible(signal);
    await ready?.();
    const hidden = new AbortController();
    document.addEventListener("visibilitychange", () => hidden.abort(), { signal: hidden.signal });
    try {
      if (document.hidden) continue;
      const options = { after, query, signal: AbortSignal.any([signal, hidden.signal]) };
      for await (const event of events("GET", path, options)) {
        after = event.eventId ?? after;
        if ((await onEvent(event)) === true) return;
      }
      if (finite) return;
    } catch (error) {
      if (signal.aborted || hidden.signal.aborted) continue;
      if (!error.retryable) throw error;
    } finally {
      hidden.abort();
    }
    onBreak?.();
    await sleep(1000);
  }
}

/** Runs `work` now and every so often, one run at a time. Returns a function that brings the next run forward. */
export function poll(milliseconds, signal, work) {
  const bell = new EventTarget();
  let due, complaint;
  function hurry() {
    due = true;
    bell.dispatchEvent(new Event("ring"));
  }
  (async () => {
    while (await visible(signal).then(() => !signal.aborted)) {
      due = false;
      await work().catch((error) => {
        // The frame already says when the server is away or the sandbox has gone.
        if (error.retryable || error.code === "not_found" || complaint === error.message) return;
        complaint = error.message;
        complain(error);
      });
      const timer = setTimeout(hurry, milliseconds);
      await sleep(100);
      await when(() => due, bell, "ring", signal);
      clearTimeout(timer);
    }
  })();
  return hurry;
}
