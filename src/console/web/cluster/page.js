// The cluster's members, health and load.

import { ask } from "../api.js";
import { escapeName } from "../bytes.js";
import { h, update } from "../dom.js";
import { count, counted, duration, size, timeOfDay } from "../format.js";
import { live } from "../live.js";
import { changed, current } from "../route.js";
import { alarms, health, isEtcd } from "../state.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  facts,
  meter,
  muted,
  needsQuorate,
  notice,
  page,
  table,
  tabs,
  toneOfUse,
} from "../widgets.js";
import { actorDiagram } from "./actors.js";
import { charts, swatch } from "./charts.js";

/** @type {(params: Params, signal: AbortSignal) => Page} */
export function clusterPage(_, signal) {
  const checks = checksCard(signal);
  const view = live(signal, {
    load: async () => {
      const cluster = await ask("charts", {}, signal);
      // Only root is told the source, and the metrics have the rest.
      return {
        cluster,
        source: cluster.standby ? await ask("quoratepb.Standby/Status", {}, signal).catch(() => ({})) : {},
      };
    },
    everyMs: 2000,
    show: ({ cluster, source }) =>
      h(
        "div",
        { class: "stack" },
        summary(cluster),
        h("div", { hidden: !cluster.standby }, standbyCard(cluster, source)),
        card("Members", null, members(cluster)),
        charts(cluster),
        h("div", { class: "halves" }, checks, actorsCard(cluster)),
      ),
  });
  return { element: page("Cluster", view.element), adopt: () => (view.redraw(), true) };
}

/** @type {(cluster: Cluster) => Child} */
function summary(cluster) {
  const statuses = cluster.members.flatMap((member) => member.status ?? []);
  const leader = cluster.members.find((member) => member.status?.is_leader);
  const raised = alarms();
  const [saved, unknown] = [cluster.backup_saved_unix_s, muted("unknown")];
  const backup = saved
    ? `${duration(cluster.unix_ms / 1000 - saved)} ago`
    : muted(saved === 0 ? "nothing yet" : isEtcd() ? "needs Quorate" : "not set up");
  const figures = facts([
    [
      "Leader",
      leader
        ? [escapeName(leader.name), muted(` term ${leader.status?.term}`)]
        : cluster.has_leader || !statuses.length
          ? muted("out of reach")
          : badge("none", "fail"),
    ],
    ["Revision", statuses.length ? count(Math.max(...statuses.map((status) => status.revision))) : unknown],
    ["Alarms", raised.length ? raised.map((alarm) => badge(alarm, "fail")) : statuses.length ? "none" : unknown],
    ["Last backup", statuses.length ? backup : unknown],
    ["Cluster id", cluster.id ? code(cluster.id) : unknown],
  ]);
  return h("section", { class: "card headline", "aria-label": "Summary" }, figures);
}

/** @type {(member: Member) => Child} */
function role({ status, is_learner, failure }) {
  if (!status)
    return badge(
      /no login|authentication failed|user name is empty/.test(failure ?? "") ? "no access" : "down",
      "fail",
    );
  return status.is_leader ? badge("leader", "ok") : is_learner ? badge("learner", "warn") : badge("follower");
}

/** @type {(status: MemberStatus) => Child} */
function quotaUse({ used_bytes, quota_bytes }) {
  const fraction = used_bytes / quota_bytes;
  return quota_bytes > 0
    ? meter(fraction, toneOfUse(fraction), size(used_bytes), muted(` of ${size(quota_bytes)}`))
    : size(used_bytes);
}

/** @type {(cluster: Cluster) => Child} */
function members({ members }) {
  return table(
    [
      ["Name", (member) => h("strong", {}, swatch(members.indexOf(member)), escapeName(member.name))],
      ["Role", role],
      ["Lag, entries", ({ status }) => status && count(status.lag_entries), "number"],
      ["File", ({ status }) => status && size(status.size_bytes), "number"],
      ["In use", ({ status }) => status && quotaUse(status)],
      [
        "Version",
        ({ status, quorate_version }) =>
          status && (quorate_version ? [`Quorate ${quorate_version}`, muted(` as ${status.version}`)] : status.version),
      ],
      ["Id", (member) => code(member.id)],
      [
        "Client URL",
        (member) => [
          code(member.urls.map(escapeName).join(" ")),
          member.failure && h("div", { class: "failed" }, member.failure),
        ],
        "wide",
      ],
    ],
    members,
  );
}

/** @type {(cluster: Cluster) => Child} */
function actorsCard({ members }) {
  const chosen =
    members.find((member) => member.id === current().params.member) ??
    members.find((member) => member.status?.is_leader) ??
    members.find((member) => member.status) ??
    members[0];
  if (isEtcd())
    return card(
      "Actors",
      null,
      needsQuorate("A member of Quorate shows how long messages wait for each of its actors."),
    );
  const choices = tabs(
    "Member",
    members.map((member) => [escapeName(member.name), changed({ member: member.id }), member === chosen]),
  );
  const actors = chosen?.rates?.actors ?? [];
  return card(
    "Actors",
    choices,
    actors.length
      ? actorDiagram(actors)
      : empty("No figures yet", chosen?.metrics_failure ?? "They take a few seconds."),
  );
}

/** @type {(signal: AbortSignal) => HTMLElement} */
function checksCard(signal) {
  /** @type {"checks" | "checks-again"} */
  let route = "checks";
  const checked = muted();
  const ORDER = ["fail", "warn", "ok"];
  const view = live(signal, {
    load: async () => {
      update(checked, "checking…");
      const checks = await ask(route, {}, signal).finally(() => update(checked));
      update(checked, `at ${timeOfDay(checks.unix_ms)}`);
      return checks.findings.sort((a, b) => ORDER.indexOf(a.status) - ORDER.indexOf(b.status));
    },
    show: (findings) =>
      table(
        [
          ["Check", (finding) => finding.check],
          [
            "Status",
            ({ status, detail }) =>
              detail.split(", ").every((part) => part.endsWith("does not say"))
                ? badge("unknown")
                : badge(status, status),
          ],
          [
            "Finding",
            ({ detail, advice }) =>
              advice ? [detail, h("div", { class: "advice" }, withCode(advice))] : muted(detail),
            "wide",
          ],
        ],
        findings,
      ),
  });
  const checkAgain = () => ((route = "checks-again"), view.reload());
  health.addEventListener("change", checkAgain, { signal });
  return h("div", { "data-owned": true }, card("Checks", [checked, button("Check again", checkAgain)], view.element));
}

/** @type {(text: string) => Child} */
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? code(part) : part));

/** @type {(cluster: Cluster, source: StandbyStatus) => Child} */
function standbyCard({ standby }, { source_endpoints, seeding, problem }) {
  if (!standby) return null;
  const [done, total] = [Number(seeding?.bytes_done ?? 0), Number(seeding?.bytes_total ?? 0)];
  const progress = facts([
    ["Phase", badge(standby.phase, "info")],
    [
      "Source",
      [
        standby.is_source_up ? badge("answers", "ok") : badge("no answer", "fail"),
        " ",
        code((source_endpoints ?? []).map(escapeName).join(" ")),
      ],
    ],
    standby.is_source_up && !seeding && ["Behind by", counted(standby.lag_revisions, "revision")],
    Boolean(seeding) && [
      seeding?.is_loading ? "Loading" : "Downloading",
      meter(done / total, "info", `${size(done)} of ${size(total)}`),
    ],
  ]);
  return card("Standby", null, progress, problem && notice("warn", problem));
}
