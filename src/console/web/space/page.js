// What fills the store, and the limits with their use.

import { permittedPlaces } from "../access/places.js";
import { Code, ask, follow, hasCode } from "../api.js";
import { escape, unescape } from "../bytes.js";
import { colour, swatch } from "../cluster/charts.js";
import { h } from "../dom.js";
import { count, counted, size } from "../format.js";
import { live } from "../live.js";
import { href, keyHref } from "../route.js";
import { isEtcd } from "../state.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  keyText,
  leftOut,
  link,
  meter,
  muted,
  needsQuorate,
  page,
  table,
  toneOfUse,
} from "../widgets.js";
import { squarify } from "./treemap.js";

const GROUPS_MAX = 100;
const LARGEST_KEYS = 10;

/**
 * `path` is absent for all the groups that are too small to list.
 * @typedef {{ path?: Bytes, keys: number, bytes: number, historyBytes: number, largest: NonNullable<PrefixUsage["largest_keys"]> }} Group
 */
/** @typedef {{ prefix: Bytes, groups: Group[], hasSizes: boolean }} Usage */

/** @type {(prefix: Bytes, signal: AbortSignal, progress: (text: string) => void) => Promise<Usage>} */
async function measure(prefix, signal, progress) {
  /** @type {UsageResponse} */
  let last = {};
  try {
    for await (last of follow(
      "quoratepb.Inspect/Usage",
      { prefix: btoa(prefix), depth: 1, limit: GROUPS_MAX },
      signal,
    )) {
      progress(`Counting… ${size(Number(last.bytes_read ?? 0))} read`);
    }
  } catch (error) {
    if (hasCode(error, Code.unimplemented)) return countKeys(prefix, signal);
    throw error;
  }
  /** @type {(usage: PrefixUsage, path?: Bytes) => Group} */
  const group = ({ keys, bytes, history_bytes, largest_keys = [] }, path) => ({
    path,
    keys: Number(keys ?? 0),
    bytes: Number(bytes ?? 0),
    historyBytes: Number(history_bytes ?? 0),
    largest: largest_keys,
  });
  return {
    prefix,
    hasSizes: true,
    groups: [
      ...(last.prefixes ?? []).map((usage) => group(usage, atob(usage.prefix ?? ""))),
      ...(last.others ? [group(last.others)] : []),
    ],
  };
}

/** etcd tells sizes only by sending all the values. @type {(prefix: Bytes, signal: AbortSignal) => Promise<Usage>} */
async function countKeys(prefix, signal) {
  let { entries, next } = await ask("tree", { prefix: btoa(prefix) }, signal);
  // As for `quorate usage`, a leading slash is no folder.
  if (!prefix && entries.some((entry) => entry.path === btoa("/"))) {
    const inner = await ask("tree", { prefix: btoa("/") }, signal);
    [entries, next] = [[...entries.filter((entry) => entry.path !== btoa("/")), ...inner.entries], next ?? inner.next];
  }
  const folders = entries.filter((entry) => entry.is_folder).map((entry) => entry.path);
  const [all = 0, ...counts] = await ask("counts", [btoa(prefix), ...folders], signal);
  const rest = { path: next ? undefined : prefix, keys: counts.reduce((left, keys) => left - keys, all) };
  const groups = [...folders.map((path, index) => ({ path: atob(path), keys: counts[index] ?? 0 })), rest].filter(
    (group) => group.keys > 0,
  );
  return {
    prefix,
    hasSizes: false,
    groups: groups.map((group) => ({ ...group, bytes: 0, historyBytes: 0, largest: [] })),
  };
}

/** @type {(params: Params, signal: AbortSignal) => Page} */
export function spacePage({ prefix = "" }, signal) {
  const usage = live(signal, {
    load: async (progress) => {
      // A folder that holds just one other says nothing, so this goes on to that.
      for (let found = await measure(prefix, signal, progress); ;) {
        const only = found.groups.length === 1 ? found.groups[0]?.path : undefined;
        if (only === undefined || only.length <= found.prefix.length) return found;
        found = await measure(only, signal, progress);
      }
    },
    show: showUsage,
    ifDenied: () => permittedPlaces("space", signal),
  });
  addEventListener("resize", usage.redraw, { signal });
  return {
    element: page(
      "Space",
      card("Space", button("Count again", usage.reload), usage.element),
      card("Limits", null, limits(signal)),
    ),
  };
}

/** @type {(prefix: Bytes) => Child} */
function trail(prefix) {
  let path = "";
  const steps = (prefix.match(/[^/]*\/|[^/]+/g) ?? []).map((part) =>
    link(href("space", { prefix: (path += part) }), keyText(part)),
  );
  return h("nav", { class: "trail", "aria-label": "Prefix" }, link(href("space"), "All keys"), steps);
}

/** @type {(usage: Usage) => Child} */
function showUsage({ prefix, groups, hasSizes }) {
  const weight = (/** @type {Group} */ group) => (hasSizes ? group.bytes + group.historyBytes : group.keys);
  const shown = groups.filter(weight).sort((a, b) => weight(b) - weight(a));
  const total = shown.reduce((sum, group) => sum + weight(group), 0);
  const keys = counted(
    shown.reduce((sum, group) => sum + group.keys, 0),
    "key",
  );
  const bar = h(
    "div",
    { class: "toolbar" },
    trail(prefix),
    h(
      "span",
      {},
      muted(hasSizes ? `${size(total)} in ${keys} · ` : `${keys} · `),
      link(href("keys", { prefix }), "Browse"),
    ),
  );
  if (!shown.length) return [bar, empty("Nothing is stored here.")];
  const isHere = (/** @type {Bytes} */ path) => path.length <= prefix.length;
  const name = (/** @type {Group} */ { path }) =>
    path === undefined
      ? "(others)"
      : isHere(path)
        ? "(keys directly here)"
        : escape(path.slice(prefix.lastIndexOf("/") + 1));
  const target = (/** @type {Group} */ { path }) =>
    path === undefined || isHere(path) ? href("keys", { prefix }) : href("space", { prefix: path });
  const [width, height] = [Math.min(innerWidth, 1500), 340];
  const places = squarify(shown.map(weight), width, height);
  const tiles = shown.map((group, index) => {
    const place = places[index] ?? { x: 0, y: 0, width: 0, height: 0 };
    const percent = (/** @type {number} */ part, /** @type {number} */ whole) => `${(100 * part) / whole}%`;
    const style = {
      ...colour(index),
      "--history": percent(group.historyBytes, weight(group)),
      left: percent(place.x, width),
      top: percent(place.y, height),
      width: percent(place.width, width),
      height: percent(place.height, height),
    };
    const amount = hasSizes ? size(weight(group)) : counted(group.keys, "key");
    const label = place.width > 56 && place.height > 42 && [code(name(group)), h("span", {}, amount)];
    // The table below has the same links for the keyboard.
    return h("a", { href: target(group), style, tabindex: -1, title: `${name(group)} ${amount}` }, label);
  });
  const largest = groups.flatMap((group) => group.largest).sort((a, b) => Number(b.bytes ?? 0) - Number(a.bytes ?? 0));
  /** @type {Parameters<typeof table<Group>>[0]} */
  const sizes = [
    ["Size", (group) => size(group.bytes), "number"],
    ["History", (group) => size(group.historyBytes), "number"],
  ];
  const prefixes = table(
    [
      ["Prefix", (group) => [swatch(shown.indexOf(group)), link(target(group), code(name(group)))], "wide"],
      ["Keys", (group) => count(group.keys), "number"],
      ...(hasSizes ? sizes : []),
      ["Share", (group) => `${count((100 * weight(group)) / total)}%`, "number"],
      ["", (group) => link(href("keys", { prefix: group.path ?? prefix }), "Browse"), "actions"],
    ],
    shown,
  );
  const largestKeys = table(
    [
      ["Largest keys", ({ key }) => link(keyHref(atob(key)), keyText(atob(key))), "wide"],
      ["Size", (key) => size(Number(key.bytes ?? 0)), "number"],
      ["Writes", (key) => count(Number(key.writes ?? 0)), "number"],
    ],
    largest.slice(0, LARGEST_KEYS),
  );
  return [
    bar,
    h("div", { class: "treemap", role: "group", "aria-label": "Treemap" }, tiles),
    hasSizes
      ? h("p", { class: "padded muted" }, "The darker part of each is history, which a compaction would free.")
      : needsQuorate("etcd does not tell what a prefix takes, so these areas are numbers of keys."),
    h(
      "div",
      { class: hasSizes && "halves" },
      h("div", { class: "capped" }, prefixes),
      largest.length > 0 && largestKeys,
    ),
  ];
}

/** @type {(signal: AbortSignal) => Child} */
function limits(signal) {
  if (isEtcd()) return needsQuorate("It can bound what a user may do, and what a prefix may hold.");
  /** @type {(maximum: Maximum) => Child} */
  const use = ({ used, max, measure }) => {
    const amount = measure.includes("bytes") ? size : count;
    return used === null
      ? muted("counting")
      : meter(used / max, toneOfUse(used / max), amount(used), muted(` of ${amount(max)}`));
  };
  /** @type {(answer: Answers["limits"]) => Child} */
  const show = ({ maxima, failures }) => [
    leftOut(failures),
    maxima.length
      ? table(
          [
            ["Kind", (limit) => limit.kind],
            [
              "Name",
              ({ kind, name }) =>
                kind === "prefix" ? link(href("space", { prefix: unescape(name) }), code(name)) : code(name),
            ],
            ["Measure", (limit) => limit.measure],
            ["Use", use, "wide"],
            ["Past it", (limit) => (limit.warn_only ? badge("warns", "warn") : badge("refuses"))],
          ],
          maxima,
        )
      : empty("No limits are set.", code("quorate limit set"), " bounds a user or a prefix."),
  ];
  return live(signal, { load: () => ask("limits", {}, signal), show, everyMs: 5000 }).element;
}
