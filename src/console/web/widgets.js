// The parts that pages are made of.

import { escape, escapeName } from "./bytes.js";
import { h } from "./dom.js";

/** @typedef {"ok" | "warn" | "fail" | "info" | "plain"} Tone */

/** @type {(text: Child, tone?: Tone) => HTMLElement} */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** @type {(...text: Child[]) => HTMLElement} */
export const muted = (...text) => h("span", { class: "muted" }, text);

/** For text that is escaped already. @type {(text: string) => HTMLElement} */
export const code = (text) => h("bdi", { class: "code", dir: "ltr" }, text);

/** A user or a role. @type {(name: string) => HTMLElement} */
export const named = (name) => code(escapeName(name));

/** A space at either end could not be seen. @type {(key: Bytes, bytesMax?: number) => Child} */
export const keyText = (key, bytesMax = 256) => [
  code(escape(key.slice(0, bytesMax)).replace(/^ | $/g, "\\x20")),
  key.length > bytesMax && muted(` and ${key.length - bytesMax} more bytes`),
];

/** @type {(href: string, ...text: Child[]) => HTMLElement} */
export const link = (href, ...text) => h("a", { href }, text);

/** @type {(label: string, onclick: () => unknown, kind?: string) => HTMLElement} */
export const button = (label, onclick, kind = "") => h("button", { type: "button", class: kind, onclick }, label);

/** @type {(...children: Child[]) => HTMLElement} */
export const row = (...children) => h("div", { class: "row" }, children);

/** @type {(tone: Tone, ...text: Child[]) => HTMLElement} */
export const notice = (tone, ...text) =>
  h("div", { class: `notice ${tone}`, role: tone === "fail" ? "alert" : "note" }, text);

/** @type {(failures: string[]) => Child} */
export const leftOut = (failures) => failures.map((cause) => notice("warn", `Left out ${cause}`));

/** @type {(...text: Child[]) => HTMLElement} */
export const needsQuorate = (...text) => notice("info", h("strong", {}, "Needs Quorate. "), text);

/** @type {(title: string, ...advice: Child[]) => HTMLElement} */
export const empty = (title, ...advice) => h("div", { class: "empty" }, h("strong", {}, title), h("div", {}, advice));

/** @type {(title: string, tools: Child, ...body: Child[]) => HTMLElement} */
export const card = (title, tools, ...body) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), row(tools)), body);

/** @type {(title: string, ...body: Child[]) => HTMLElement} */
export const page = (title, ...body) => h("div", { class: "page" }, h("h1", { class: "unseen" }, title), body);

/** @type {(label: string, choices: [text: string, href: string, isCurrent: boolean][]) => HTMLElement} */
export const tabs = (label, choices) =>
  h(
    "nav",
    { class: "tabs", "aria-label": label },
    choices.map(([text, href, isCurrent]) =>
      h("a", { href, id: `${label}:${text}`, "aria-current": isCurrent && "true" }, text),
    ),
  );

/** @type {(fraction: number, tone: Tone, ...text: Child[]) => HTMLElement} */
export const meter = (fraction, tone, ...text) =>
  h(
    "span",
    { class: "meter" },
    h("span", { class: `bar ${tone}`, style: { "--filled": `${Math.min(100, 100 * fraction || 0)}%` } }),
    h("span", {}, text),
  );

/** @type {(fraction: number) => Tone} */
export const toneOfUse = (fraction) => (fraction >= 0.95 ? "fail" : fraction >= 0.8 ? "warn" : "info");

/** @type {(pairs: ([name: string, value: Child] | false)[]) => HTMLElement} */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map((pair) => pair && h("div", {}, h("dt", {}, pair[0]), h("dd", {}, pair[1]))),
  );

/**
 * @template T
 * @param {[heading: Child, cell: (row: T) => Child, kind?: "number" | "wide" | "actions"][]} columns
 * @param {T[]} rows
 */
export function table(columns, rows) {
  const head = h(
    "tr",
    {},
    columns.map(([heading, , kind]) => h("th", { scope: "col", class: kind }, heading)),
  );
  const body = rows.map((each) =>
    h(
      "tr",
      {},
      columns.map(([, cell, kind]) => h("td", { class: kind }, cell(each))),
    ),
  );
  return h("div", { class: "scrolls" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @type {(label: string, control: HTMLElement, hint?: string) => HTMLElement} */
export const field = (label, control, hint) =>
  h("div", { class: "field" }, h("label", {}, h("span", {}, label), control), hint && h("small", {}, hint));

/** @type {(properties?: import("./dom.js").Properties) => HTMLInputElement} */
export const textInput = (properties) =>
  h("input", { type: "text", spellcheck: "false", autocomplete: "off", autocapitalize: "off", ...properties });
