// The tenant's sandboxes, kept current by the server's stream of events.

import { at, get, list } from "./api.js";
import { complain } from "./notices.js";
import { follow, poll, when } from "./watching.js";

// Rules change without an event, so now and then all is read again.
const REREAD = 15_000;
const MOST_READ_SINGLY = 5;

export class Fleet extends EventTarget {
  sandboxes = new Map();
  loaded = false;
  connected = true;
  #stale = new Set();
  #readAt = 0;
  #hurry;

  constructor(signal) {
    super();
    this.#hurry = poll(REREAD, signal, () => this.#read(signal));
    const onEvent = (event) => {
      this.#setConnected(true);
      this.refresh(event.sandbox_id);
    };
    follow("/v1/events", signal, onEvent, { onBreak: () => this.#setConnected(false) }).catch(complain);
  }

  /** Read one sandbox again, or all. */
  refresh(id) {
    if (id) this.#stale.add(id);
    else this.#readAt = 0;
    this.#hurry();
  }

  /** Calls `listener` now, if it has loaded, and at each change. */
  watch(signal, listener) {
    this.addEventListener("change", () => this.loaded && listener(), { signal });
    if (this.loaded) listener();
  }

  /** Some requests would wake a sandbox, and looking at a page must not. */
  whenRunning(id, signal) {
    return when(() => this.connected && this.sandboxes.get(id)?.state === "running", this, "change", signal);
  }

  #setConnected(connected) {
    if (this.connected === connected) return;
    this.connected = connected;
    this.dispatchEvent(new Event("change"));
  }

  async #read(signal) {
    const stale = [...this.#stale];
    this.#stale.clear();
    try {
      if (stale.length > MOST_READ_SINGLY || Date.now() - this.#readAt >= REREAD) {
        this.#readAt = Date.now();
        this.sandboxes = new Map((await list("/v1/sandboxes", {}, signal)).map((each) => [each.id, each]));
      } else {
        for (const id of stale) await this.#readOne(id, signal);
      }
    } catch (error) {
      setTimeout(() => this.refresh(), 1000);
      throw error;
    }
    this.loaded = true;
    this.dispatchEvent(new Event("change"));
  }

  async #readOne(id, signal) {
    try {
      this.sandboxes.set(id, await get(at`/v1/sandboxes/${id}`, {}, signal));
    } catch (error) {
      if (error.code !== "not_found") throw error;
      this.sandboxes.delete(id);
    }
  }
}
