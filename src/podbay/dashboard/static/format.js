// Values as people read them.

import { h } from "./dom.js";

/** Spells out the characters that could hide text or turn it around. */
export function plain(text, most = 2000) {
  const cut = text.length > most ? `${text.slice(0, most)}…` : text;
  return cut.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (each) =>
    each === "\n" ? "↵" : `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function bytes(count) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  const value = count / 1024 ** power;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const mebibytes = (count) => bytes(count * 2 ** 20);
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });
export const short = (id) => id.slice(0, id.indexOf("_") + 9);
export const title = (sandbox) => (sandbox.name ? plain(sandbox.name) : short(sandbox.id));
export const size = ({ vcpu, memory_mib }) => `${vcpu} vCPU · ${mebibytes(memory_mib)}`;

export function duration(milliseconds) {
  const units = [
    ["d", 864e5],
    ["h", 36e5],
    ["min", 6e4],
    ["s", 1e3],
    ["ms", 1],
  ];
  const [unit, length] = units.find(([, length]) => milliseconds >= length) ?? units.at(-1);
  return `${Math.max(0, Math.floor(milliseconds / length))} ${unit}`;
}

export function commandLine(command) {
  const quote = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return typeof command === "string" ? command : command.map(quote).join(" ");
}

function age(time) {
  const passed = Date.now() - Date.parse(time);
  return passed < 10_000 ? "just now" : `${duration(passed)} ago`;
}

/** An element that says how long ago, and keeps that true. */
export const ago = (time) => h("time.age", { datetime: time, title: new Date(time).toLocaleString() }, age(time));

setInterval(() => {
  for (const each of document.querySelectorAll("time.age")) each.firstChild.data = age(each.dateTime);
}, 5000);
