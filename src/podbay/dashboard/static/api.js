// Calls to the public API.

import { session, setToken } from "./session.js";

export class ApiError extends Error {
  constructor({ message, code, retryable = false }) {
    super(message);
    Object.assign(this, { code, retryable });
  }
}

export const unreachable = () => new ApiError({ message: "the server cannot be reached", retryable: true });

/** A template tag for paths and links: each value stays one segment, or one parameter. */
export const at = (parts, ...values) =>
  String.raw({ raw: parts }, ...values.map((each) => encodeURIComponent(each.toWellFormed())));

export async function request(method, path, { json, body, query, headers, signal, token = session.token } = {}) {
  // Relative, so that it also works behind a proxy that adds a prefix.
  const url = new URL(`..${path}`, import.meta.url);
  for (const [name, value] of Object.entries(query ?? {})) if (value != null) url.searchParams.set(name, value);
  const response = await fetch(url, {
    method,
    signal,
    body: json ? JSON.stringify(json) : body,
    headers: { Authorization: `Bearer ${token}`, ...(json && { "Content-Type": "application/json" }), ...headers },
    credentials: "omit",
    cache: "no-store",
  }).catch((error) => {
    throw signal?.aborted ? error : unreachable();
  });
  if (response.ok) return response;
  const error = await response.json().then((fields) => new ApiError(fields), unreachable);
  if (response.status === 401 && token === session.token)
    setToken(null, "That key is wrong, or has expired or been revoked");
  throw error;
}

export async function call(method, path, options) {
  return (await request(method, path, options)).json().catch((error) => {
    throw options?.signal?.aborted ? error : unreachable();
  });
}

export const get = (path, query, signal) => call("GET", path, { query, signal });
export const post = (path, json) => call("POST", path, { json });

/** The items of a listing, up to `most`. */
export async function list(path, query, signal, most = Infinity) {
  const items = [];
  let cursor;
  do {
    const page = await get(path, { ...query, cursor, limit: Math.min(1000, most - items.length) }, signal);
    items.push(...page.data);
    cursor = page.next_cursor;
  } while (cursor && items.length < most);
  return items;
}
