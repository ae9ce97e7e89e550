// The ways to show a value, and the difference between two.

import { ask } from "../api.js";
import { escape, escapeName, hexDump, plainText } from "../bytes.js";
import { h } from "../dom.js";
import { size } from "../format.js";
import { changed, current } from "../route.js";
import { badge, button, code, empty, muted, notice, row, tabs } from "../widgets.js";
import { identify, readableFields } from "./kubernetes.js";

/** Of a longer value, the rest is shown when asked for. */
const SHOWN_MAX = 64 << 10;
const JSON_DEPTH_MAX = 40;

/**
 * It only moves white space, since parsing would round numbers and drop repeated names.
 * @type {(value: Bytes) => string | undefined}
 */
function formattedJson(value) {
  const text = /^\s*[[{]/.test(value) ? plainText(value.replaceAll("\r\n", "\n")) : undefined;
  try {
    JSON.parse(text ?? "");
  } catch {
    return undefined;
  }
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.min(depth, JSON_DEPTH_MAX));
  return text?.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return (depth++, token + newLine());
    if (token === "}" || token === "]") return (depth--, newLine() + token);
    return token === ","
      ? token + newLine()
      : token === ":"
        ? ": "
        : token.startsWith('"')
          ? token
          : token.replace(/\s/g, "");
  });
}

/** @type {(value: Bytes) => string} */
const escapedText = (value) => escape(value, { keepsLines: true });

/** @type {(value: Bytes) => Child} */
function heading(value) {
  const object = identify(value);
  if (!object) return value.startsWith("k8s:enc:") && muted("The Kubernetes API server has encrypted this value.");
  const name = [object.namespace, object.name].filter(Boolean).join("/");
  return [
    badge(escapeName(object.kind), "info"),
    h("strong", {}, code(escapeName(name))),
    muted(escapeName(object.apiVersion)),
  ];
}

/** @type {(secrecy: import("./pane.js").Secrecy, redraw: () => unknown) => (value: Bytes) => Child} */
export function valueView(secrecy, redraw) {
  let showsAll = false;
  /** @type {{ value: Bytes, fields?: string, json?: string, text?: string } | undefined} */
  let known;
  return (value) => {
    const bar = (/** @type {Child} */ tools) => h("div", { class: "toolbar" }, row(heading(value)), tools);
    if (secrecy.hides(value)) return [bar(null), secrecy.placeholder()];
    if (!value) return empty("The value is empty.");
    if (known?.value !== value)
      known = { value, fields: readableFields(value), json: formattedJson(value), text: plainText(value) };
    const { fields, json, text } = known;
    const forms = [fields && "Fields", json && "JSON", "Text", "Hex"]
      .filter((form) => typeof form === "string" && form !== "")
      .map(String);
    const isBinary = text === undefined && value.includes("\0") && !fields;
    const form = forms.find((name) => name.toLowerCase() === current().params.as) ?? (isBinary ? "Hex" : forms[0]);
    const whole = (form === "Fields" ? fields : form === "JSON" ? json : form === "Text" ? text : undefined) ?? value;
    const part = showsAll ? whole : whole.slice(0, SHOWN_MAX);
    const isEscaped = form === "Text" && text === undefined;
    return [
      bar(
        tabs(
          "Form",
          forms.map((name) => [name, changed({ as: name.toLowerCase() }), name === form]),
        ),
      ),
      h(
        "pre",
        { class: form === "Hex" ? "value hex" : "value", tabindex: 0, "aria-label": "Value" },
        form === "Hex" ? hexDump(part) : isEscaped ? escapedText(part) : part,
      ),
      isEscaped &&
        h(
          "p",
          { class: "padded muted" },
          "A byte that is not printable text is shown as \\xNN, and a backslash as \\\\.",
        ),
      part.length < whole.length &&
        notice(
          "info",
          `This is the beginning of ${size(value.length)}.`,
          button("Show all", () => ((showsAll = true), redraw())),
        ),
    ];
  };
}

/**
 * In the most readable form that both have, and that does not hide that they differ.
 * @type {(before: Bytes, after: Bytes) => Promise<Difference>}
 */
export function compare(before, after) {
  for (const form of [readableFields, formattedJson, plainText]) {
    const [a, b] = [before, after].map((value) => value && form(value));
    if (a !== undefined && b !== undefined && a !== b) return ask("diff", { before: a, after: b });
  }
  return ask("diff", { before: escapedText(before), after: escapedText(after) });
}

/** @type {(difference: Difference) => Child} */
export function differenceView({ hunks, is_partial }) {
  if (!hunks.length) return empty("The values are the same.");
  const lines = hunks.map((hunk) =>
    h(
      "tbody",
      {},
      hunk.map(({ sign, before, after, text }) =>
        h(
          "tr",
          { class: sign === "+" ? "added" : sign === "-" && "removed" },
          [before, after, sign, text].map((cell) => h("td", {}, cell)),
        ),
      ),
    ),
  );
  return [
    h("table", { class: "difference", "aria-label": "Difference" }, lines),
    is_partial && notice("info", "The rest of the difference is too long to show."),
  ];
}
