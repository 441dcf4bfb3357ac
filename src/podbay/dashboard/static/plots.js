// Plots of a sandbox's samples. The guest reports those, so no value can draw outside its frame.

import { fill, h, svg } from "./dom.js";
import { bytes, clock, duration } from "./format.js";

// Samples come every five seconds awake. A longer gap is a sleep, and is not bridged.
const GAP = 20_000;

export const MEASURES = {
  cpu: { name: "CPU", used: (each) => each.cpu_percent, most: () => 100, text: (value) => `${Math.round(value)}%` },
  memory: { name: "Memory", used: (each) => each.memory_used_bytes, most: (each) => each.memory_bytes, text: bytes },
  disk: { name: "Disk", used: (each) => each.disk_used_bytes, most: (each) => each.disk_bytes, text: bytes },
};

const time = (sample) => Date.parse(sample.at);

/** A round figure above the peak. Against a whole disk, most changes would be too small to see. */
function ceiling(measure, samples) {
  const most = measure.most(samples.at(-1)) || 1;
  const peak = Math.max(2 ** 20, ...samples.map(measure.used));
  return Math.min(most, 2 ** Math.ceil(Math.log2(peak * 1.1)));
}

function curve(measure, samples, start, span) {
  const top = ceiling(measure, samples);
  const runs = [];
  samples.forEach((sample, index) => {
    if (!index || time(sample) - time(samples[index - 1]) > GAP) runs.push([]);
    runs.at(-1).push([(100 * (time(sample) - start)) / span, 99 - 97 * Math.min(1, measure.used(sample) / top)]);
  });
  const line = (run) => `M${run[0]}${run.map((point) => `L${point}`).join("")}`;
  return svg(
    "svg.curve",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path.area", { d: runs.map((run) => `${line(run)}V100H${run[0][0]}Z`).join("") }),
    svg("path.line", { d: runs.map(line).join("") }),
  );
}

export function sparkline(kind, samples) {
  const [measure, last, span] = [MEASURES[kind], samples.at(-1), 120_000];
  const drawn = curve(measure, samples, time(last) - span, span);
  return h(`.sparkline.${kind}`, drawn, h("span", measure.text(measure.used(last))));
}

/** `show(samples)` draws them. The figure is that of the sample under the pointer. */
export function plot(kind) {
  const measure = MEASURES[kind];
  const [figure, area, axis, cursor] = [h(".figure"), h(".frame"), h(".axis"), h(".cursor")];
  let [shown, start, span] = [[], 0, 1];

  function read(sample, moment) {
    const whole = sample && kind !== "cpu" && `of ${measure.text(measure.most(sample))}`;
    fill(figure, h("strong", sample ? measure.text(measure.used(sample)) : "–"), h("span", moment ?? whole));
  }
  area.addEventListener("pointermove", (event) => {
    if (!shown.length) return;
    const wanted = start + (span * (event.clientX - area.getBoundingClientRect().left)) / area.clientWidth;
    const nearest = shown.reduce((a, b) => (Math.abs(time(a) - wanted) < Math.abs(time(b) - wanted) ? a : b));
    cursor.style.left = `${(100 * (time(nearest) - start)) / span}%`;
    read(nearest, `at ${clock(nearest.at)}`);
  });
  area.addEventListener("pointerleave", () => read(shown.at(-1)));

  function show(samples) {
    const end = samples.length ? time(samples.at(-1)) : 0;
    shown = samples;
    span = Math.max(60_000, shown.length && end - time(shown[0]));
    start = end - span;
    const scale = shown.length > 0 && h("span.scale", measure.text(ceiling(measure, shown)));
    fill(area, scale ? [curve(measure, shown, start, span), scale, cursor] : h("small", "No samples yet"));
    fill(axis, shown.length > 0 && [h("span", `−${duration(span)}`), h("span", clock(end))]);
    if (!area.matches(":hover")) read(shown.at(-1));
  }
  read();
  const element = h(
    `section.card.plot.${kind}`,
    { "aria-label": measure.name },
    h("h2", measure.name),
    figure,
    area,
    axis,
  );
  return { element, show };
}
