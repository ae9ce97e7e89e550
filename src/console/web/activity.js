// Who keeps the cluster busy, and the calls that were slow or failed.

import { ask } from "./api.js";
import { escapeName, rangeOf, unescape } from "./bytes.js";
import { colour } from "./cluster/charts.js";
import { h } from "./dom.js";
import { count, latency, moment, size, timeOfDay } from "./format.js";
import { live } from "./live.js";
import { changed, go } from "./route.js";
import { isEtcd, state } from "./state.js";
import { badge, card, code, empty, leftOut, muted, needsQuorate, page, table, tabs } from "./widgets.js";

const DIMENSIONS = /** @type {const} */ (["user", "client", "method", "prefix"]);
/** @type {[name: string, heading: string, cell: (row: ActivityRow) => string][]} */
const MEASURES = [
  ["calls", "Calls/s", (row) => count(row.calls_per_second)],
  ["bytes", "Bytes/s", (row) => size(row.bytes_per_second)],
  ["time", "Time, ms/s", (row) => count(row.time_ms_per_second)],
  ["errors", "Errors/s", (row) => count(row.errors_per_second)],
  ["refusals", "Refused/s", (row) => count(row.refusals_per_second)],
  ["watchers", "Watchers", (row) => count(row.watchers)],
  ["lag", "Lag", (row) => count(row.lag)],
];
/** Each keeps its colour. */
const STAGES = ["consensus", "apply", "read", "queue", "password", "reply", "leader", "auth", "receive", "source"];

/** @type {(params: Params, signal: AbortSignal) => Page} */
export function activityPage(params, signal) {
  if (isEtcd()) return { element: page("Activity", methodsCard(signal)) };
  return { element: page("Activity", callersCard(params, signal), callsCard(params, signal)) };
}

/** @type {(params: Params, signal: AbortSignal) => Child} */
function callersCard(params, signal) {
  const chosen = DIMENSIONS.filter((name) => params.by?.split(",").includes(name));
  const [by, sort] = [
    chosen.length ? chosen : DIMENSIONS.slice(0, innerWidth < 720 ? 1 : undefined),
    MEASURES.find(([name]) => name === params.sort)?.[0] ?? "time",
  ];
  const choices = DIMENSIONS.map((name) => {
    const onchange = () =>
      go(changed({ by: DIMENSIONS.filter((other) => by.includes(other) !== (other === name)).join(",") }));
    return h(
      "label",
      { class: "row tight" },
      h("input", {
        type: "checkbox",
        id: `by-${name}`,
        checked: by.includes(name),
        disabled: by.length === 1 && by.includes(name),
        onchange,
      }),
      name,
    );
  });
  /** @type {(answer: Answers["top"]) => Child} */
  const show = ({ rows, failures }) => {
    /** @type {Parameters<typeof table<ActivityRow>>[0]} */
    const columns = [];
    for (const name of by) {
      const cell = (/** @type {ActivityRow} */ row) => (row[name] ? code(row[name]) : muted("–"));
      columns.push([name.charAt(0).toUpperCase() + name.slice(1), cell, name === by.at(-1) ? "wide" : undefined]);
    }
    for (const [name, heading, cell] of MEASURES) {
      const sorts = h("a", { href: changed({ sort: name }), "aria-current": name === sort && "true" }, heading);
      columns.push([sorts, (row) => (/^0( B)?$/.test(cell(row)) ? muted("0") : cell(row)), "number"]);
    }
    return [
      leftOut(failures),
      rows.length ? h("div", { class: "capped" }, table(columns, rows)) : empty("No calls in the last ten seconds."),
    ];
  };
  const view = live(signal, { load: () => ask("top", { by, sort }, signal), show, everyMs: 2000 });
  return card("Callers", [muted("Over the last 5 to 10 seconds, by"), choices], view.element);
}

/** @type {(call: EndedCall) => Child} */
const rangeEnd = ({ key, range_end: end }) =>
  end && (rangeOf(unescape(key)).end === unescape(end) ? "…" : [" up to ", code(end)]);

/** @type {(call: EndedCall) => number} */
const tookMs = (call) => call.stages.reduce((sum, stage) => sum + stage.took_us, 0) / 1000;

/** @type {(call: EndedCall) => Child} */
function stages(call) {
  const parts = call.stages.map(({ name, took_us }) =>
    h("span", {
      style: { ...colour(Math.max(0, STAGES.indexOf(name))), flex: String(took_us) },
      title: `${name} ${latency(took_us / 1000)}`,
    }),
  );
  const longest = call.stages.toSorted((a, b) => b.took_us - a.took_us).slice(0, 2);
  return [
    h("div", { class: "stages" }, parts),
    muted(longest.map(({ name, took_us }) => `${name} ${latency(took_us / 1000)}`).join(", ")),
  ];
}

/** @type {(call: EndedCall) => Child} */
function trace({ trace_id: id }) {
  const { jaeger_url: jaeger } = state.session;
  if (!id) return muted("none");
  return jaeger
    ? h("a", { href: `${jaeger}/trace/${encodeURIComponent(id)}`, target: "_blank", rel: "noreferrer" }, "Trace")
    : code(id);
}

/** @type {(params: Params, signal: AbortSignal) => Child} */
function callsCard({ only }, signal) {
  /** @type {(answer: Answers["notable-calls"]) => Child} */
  function show({ calls, failures }) {
    const shown = calls.filter((call) =>
      only === "failed" ? call.code !== "OK" : only !== "slow" || call.code === "OK",
    );
    const list = table(
      [
        [
          "When",
          (call) => [
            h("div", { title: moment(call.unix_ms) }, timeOfDay(call.unix_ms)),
            muted(escapeName(call.member)),
          ],
        ],
        [
          "Call",
          (call) => [
            h("div", {}, code(call.method.replace(/.*\//, ""))),
            call.key && muted(code(call.key), rangeEnd(call)),
          ],
          "wide",
        ],
        ["Caller", (call) => [h("div", {}, call.user ? code(call.user) : muted("–")), muted(code(call.client))]],
        [
          "Result",
          (call) => [
            badge(call.code === "OK" ? "slow" : call.code, call.code === "OK" ? "warn" : "fail"),
            h("div", { class: "muted wraps" }, call.error),
          ],
        ],
        ["Took", (call) => latency(tookMs(call)), "number"],
        ["Stages", stages],
        ["Trace", trace],
      ],
      shown,
    );
    return [
      leftOut(failures),
      shown.length
        ? list
        : empty(
            "No such calls.",
            "Each member keeps its last hundred that failed or took longer than --warning-unary-request-duration.",
          ),
    ];
  }
  const choices = tabs(
    "Calls",
    ["all", "slow", "failed"].map((name) => [
      name,
      changed({ only: name === "all" ? undefined : name }),
      name === (only ?? "all"),
    ]),
  );
  return card(
    "Slow and failed calls",
    choices,
    live(signal, { load: () => ask("notable-calls", {}, signal), show, everyMs: 3000 }).element,
  );
}

/** What etcd's metrics tell. @type {(signal: AbortSignal) => Child} */
function methodsCard(signal) {
  /** @type {(cluster: Cluster) => Child} */
  function show({ members }) {
    const rows = members.flatMap(({ name, rates }) => rates?.methods.map((rate) => ({ name, ...rate })) ?? []);
    if (!rows.length) return empty("No calls in the last two seconds.");
    return table(
      [
        ["Member", (row) => escapeName(row.name)],
        ["Method", (row) => code(row.method), "wide"],
        ["Calls/s", (row) => count(row.calls_per_second), "number"],
        ["Errors/s", (row) => count(row.errors_per_second), "number"],
      ],
      rows.sort((a, b) => b.calls_per_second - a.calls_per_second),
    );
  }
  const lacking = needsQuorate(
    "It also shows calls by user, client and prefix, and the slow and failed ones with their stages and traces.",
  );
  return card(
    "Calls by method",
    null,
    live(signal, { load: () => ask("overview", {}, signal), show, everyMs: 2000 }).element,
    lacking,
  );
}
