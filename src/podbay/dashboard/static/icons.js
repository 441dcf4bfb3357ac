// Line icons on a grid of 16.

import { svg } from "./dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  box: "M8 1.5l5.5 3v7L8 14.5l-5.5-3v-7zM2.5 4.5L8 7.7l5.5-3.2M8 7.7v6.8",
  layers: "M8 2l6 3.2-6 3.2-6-3.2zM2 8.2l6 3.2 6-3.2M2 11l6 3.2 6-3.2",
  pulse: "M1.5 8.5h3l2-5.5 3 10 2-4.5h3",
  terminal: "M3 4l4 4-4 4M8.5 12.5H13",
  list: "M5.5 4H14M5.5 8H14M5.5 12H14M2.2 4h.1M2.2 8h.1M2.2 12h.1",
  folder: "M2 3.5h4.2l1.5 1.8H14v7.7H2z",
  file: "M3.5 2h5.7l3.3 3.3V14h-9zM9 2v3.5h3.5",
  link: "M3 13V9.5a3 3 0 0 1 3-3h7M10 3.5l3 3-3 3",
  camera: `M2 5h2.7L6 3h4l1.3 2H14v8H2z${ring(8, 8.7, 2.1)}`,
  fork: `${ring(4, 3.5, 1.5)}${ring(12, 3.5, 1.5)}${ring(8, 12.5, 1.5)}M4 5c0 4 4 1 4 6M12 5c0 4-4 1-4 6`,
  undo: "M5.5 3l-3 3 3 3M2.5 6h7a3.7 3.7 0 0 1 0 7.4H6",
  refresh: "M13.3 9.5a5.5 5.5 0 1 1-.8-4.7M13 1.8v3.4H9.6",
  globe: `${ring(8, 8, 6)}M2 8h12M8 2c-3.3 3.3-3.3 8.7 0 12 3.3-3.3 3.3-8.7 0-12`,
  key: `${ring(5, 11, 2.7)}M7 9l6.5-6.5M11.3 4.7l2 2`,
  play: "M4.5 2.8v10.4L13 8z",
  pause: "M5.5 3v10M10.5 3v10",
  moon: "M13.5 9.5A5.8 5.8 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  trash: "M2.5 4.3h11M6 4V2.3h4V4M4 4.5l.6 9.2h6.8l.6-9.2",
  plus: "M8 3v10M3 8h10",
  cross: "M4 4l8 8M12 4l-8 8",
  check: "M3 8.5l3.3 3.3L13 4.5",
  download: "M8 2.5v8M4.7 7.5L8 10.8l3.3-3.3M2.5 13.5h11",
  upload: "M8 10.8v-8M4.7 5.8L8 2.5l3.3 3.3M2.5 13.5h11",
  exit: "M6.5 2.5h-4v11h4M10.5 5l3 3-3 3M6.5 8h7",
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
