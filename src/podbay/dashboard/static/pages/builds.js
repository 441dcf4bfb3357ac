// Template builds, newest first, beside the log of one.

import { at, post } from "../api.js";
import { badge, button, dialog, field } from "../controls.js";
import { h } from "../dom.js";
import { ago, duration, plain } from "../format.js";
import { follow } from "../watching.js";
import { writer } from "../screen.js";
import { historyView } from "./history.js";

const TONES = { ready: "good", failed: "bad", building: "busy", waiting: "neutral" };
const stateOf = ({ state }) => badge(TONES[state], state);

export function buildButton() {
  const name = h("input", { name: "name", required: true, placeholder: "NAME or NAME:TAG", autocomplete: "off" });
  const text = h("textarea.mono", { name: "dockerfile", rows: 9, required: true, spellcheck: "false" }, "FROM base\n");
  const hint = "It has the public network. To copy files in, use podbay template build.";
  async function submit(values) {
    const { id } = await post("/v1/builds", { ...values, name: values.name.trim() });
    location.hash = at`#/builds?show=${id}`;
  }
  const ask = () =>
    dialog("Build a template", [field("Name", name), field("Dockerfile", text, hint)], { verb: "Build", submit });
  return button("New build", { symbol: "plus", kind: "primary", needs: "templates" }, ask);
}

function cells(build, opener) {
  opener.append(plain(build.name), h("span.muted", plain(build.tags.map((tag) => ` :${tag}`).join(""))));
  return [h("td.grow", opener), h("td.muted.end", ago(build.created_at)), h("td.end", stateOf(build))];
}

function summary(build) {
  const took = build.finished_at && duration(Date.parse(build.finished_at) - Date.parse(build.created_at));
  const about = [build.id, build.digest?.slice(0, 19), took].filter(Boolean);
  const cancel = button("Cancel", { symbol: "cross", needs: "templates" }, () =>
    post(at`/v1/builds/${build.id}:cancel`),
  );
  return [
    h(
      "div",
      h("h2", plain(build.name)),
      h(
        ".about",
        about.map((each) => h("span", each)),
      ),
    ),
    h(".tools", stateOf(build), !build.finished_at && cancel),
  ];
}

async function showLog(screen, build, signal) {
  const write = writer(screen);
  const line = (style, text) =>
    write(
      `\x1b[${style}m${text
        .split("\t")
        .map((each) => plain(each, 8192))
        .join("\t")}\x1b[0m\r\n`,
    );
  await follow(at`/v1/builds/${build.id}/events`, signal, async (event) => {
    // The builder indents what a step has printed, and not its own words.
    if (event.type === "log") await line(event.text.startsWith("  ") ? 0 : "1;34", event.text);
    else if (event.build.failure) await line(31, event.build.failure.message.split("\n")[0]);
    return event.type === "end";
  });
}

export function buildsPage({ query, signal }) {
  const view = historyView({
    signal,
    wanted: query.get("show"),
    path: "/v1/builds",
    address: "#/builds",
    nothing: ["No builds yet", "A build's log shows here"],
    top: h("h2", "History"),
    cells,
    summary,
    screenOptions: () => ({ scrollback: 100_000 }),
    show: showLog,
  });
  return [h("header.heading", h("h1", "Builds"), h(".tools", buildButton())), view.element];
}
