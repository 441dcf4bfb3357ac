// A sandbox's rules, and the gateway's decisions as they are made.

import { call } from "../api.js";
import { badge, button, card, choice, dialog, empty, field, table } from "../controls.js";
import { h, live } from "../dom.js";
import { ago, clock, plain } from "../format.js";
import { icon } from "../icons.js";
import { complain, notify } from "../notices.js";
import { follow } from "../watching.js";

const KEPT = 5000;
const FAILURES = ["unresolved", "unreachable", "bad_certificate", "bad_response"];

async function changeRules({ path, fleet, id }, changes) {
  await call("PATCH", `${path}/network`, { json: changes });
  fleet.refresh(id);
}

/** The guest chose the request, and can make rows move under the pointer. So the rule is shown before it is added. */
function allow(view, rule) {
  const input = h("input.mono", {
    name: "rule",
    value: rule,
    required: true,
    autocomplete: "off",
    spellcheck: "false",
  });
  async function submit({ rule }) {
    await changeRules(view, { add: [rule.trim()] });
    notify(`Allowed ${plain(rule)}`);
  }
  const hint = "Such as example.com, GET example.com/path or tcp://example.com:22. The sandbox can send data to it.";
  dialog("Allow on this sandbox", field("Rule", input, hint), { verb: "Allow", submit });
}

/** Calls `listener` with the decisions so far, newest first, whenever they or the rules change. */
function watchAudit({ path, fleet, signal }, listener) {
  let [decisions, timer] = [[], null];
  function soon() {
    timer ??= setTimeout(() => {
      [decisions, timer] = [decisions.slice(-KEPT), null];
      listener(decisions.toReversed());
    }, 200);
  }
  const onEvent = (event) => soon(decisions.push({ ...event, id: event.eventId }));
  follow(`${path}/audit/events`, signal, onEvent).catch((error) => error.code === "not_found" || complain(error));
  fleet.watch(signal, soon);
}

const target = ({ kind, target }) => [kind === "dns" && h("span.muted", "look up "), plain(target || "other traffic")];

function blocked(view, most) {
  function row(item) {
    const action = item.ruled
      ? badge("good", "now allowed")
      : item.permit && button("Allow this", {}, () => allow(view, item.permit));
    const what = h("td.grow", { title: plain(`${item.target}: ${item.detail}`) }, h("code.name", target(item)));
    const why = item.permit ? action : badge("bad", item.reason.replaceAll("_", " "));
    return h("tr", what, h("td.muted.end", item.count > 1 && `${item.count}× · `, ago(item.time)), h("td.end", why));
  }
  const rows = table(null, row, empty("check", "Nothing has been blocked"), 20);
  function show(decisions) {
    const refused = decisions.filter((each) => !each.allowed && !FAILURES.includes(each.reason));
    const groups = Map.groupBy(refused, (each) => `${each.kind} ${each.reason} ${each.target}`);
    const items = [...groups].slice(0, most).map(([id, [newest, ...rest]]) => {
      const count = rest.reduce((sum, each) => sum + each.count, newest.count);
      return { ...newest, id, count, ruled: view.sandbox().network.allow.includes(newest.permit) };
    });
    rows.show(items);
  }
  return { element: rows.element, show };
}

export function blockedTable(view, most) {
  const { element, show } = blocked(view, most);
  watchAudit(view, show);
  return element;
}

function rules(view, { allow, deny, network, secrets }) {
  const line = (label, text, removal) =>
    h("tr", h("td", label), h("td.grow", h("code.name", plain(text))), h("td.end", removal));
  const remove = (text, change) =>
    button(`Remove ${text}`, { symbol: "cross", kind: "quiet", bare: true }, () => changeRules(view, change));
  const lines = [
    deny.map((rule) => line(badge("bad", "deny"), rule)),
    network === "public" &&
      line(badge("warn", "allow"), "the public internet", remove("the public internet", { network: "none" })),
    allow.map((rule) => line(badge("good", "allow"), rule, remove(rule, { remove: [rule] }))),
    secrets.map((name) => line(badge("neutral", "secret"), name)),
  ]
    .flat()
    .filter(Boolean);
  return lines.length ? h("table", h("tbody", lines)) : empty("globe", "No rules, so no network");
}

function decisionRow(each) {
  const [tone, verdict] = each.allowed
    ? ["good", "allowed"]
    : FAILURES.includes(each.reason)
      ? ["warn", "failed"]
      : ["bad", "blocked"];
  const used = each.secrets.map((name) =>
    h("span.badge.neutral", { title: "Its real value was put in" }, icon("key"), plain(name)),
  );
  return h(
    "tr",
    h("td.muted", { title: new Date(each.time).toLocaleString() }, clock(each.time)),
    h("td", badge(tone, verdict)),
    h("td.grow", h("code.name", { title: plain(each.target) }, target(each))),
    h("td.muted.wrap", used, " ", plain(each.rule || each.detail || each.reason)),
    h("td.muted.end", each.count),
  );
}

export function networkTab(view) {
  const policy = h(".table");
  const showRules = live(policy, (access) => rules(view, access));
  view.fleet.watch(view.signal, () => showRules(view.sandbox().network));
  view.fleet.refresh(view.id);

  const refusals = blocked(view, Infinity);
  const rows = table(
    ["Time", "Decision", "Request", "Why", "Count"],
    decisionRow,
    empty("globe", "No traffic to show"),
  );
  let [decisions, wanted] = [[], null];
  const draw = () => rows.show(decisions.filter((each) => wanted === null || each.allowed === wanted));
  watchAudit(view, (found) => {
    refusals.show((decisions = found));
    draw();
  });

  const add = button("Add a rule", { symbol: "plus" }, () => allow(view, ""));
  const filter = choice({ All: null, Allowed: true, Refused: false }, null, (chosen) => draw((wanted = chosen)));
  return [
    h(".pair", card("Blocked requests", null, refusals.element), card("Rules", add, policy)),
    card("Audit", filter, rows.element),
  ];
}
