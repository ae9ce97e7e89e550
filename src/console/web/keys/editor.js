// A text area for any bytes. Plain text is offered only for a value that it gives back unchanged.

import { encode, escape, fromHex, plainText, toHex, unescape } from "../bytes.js";
import { h, update } from "../dom.js";
import { describe } from "../live.js";
import { field, muted, row } from "../widgets.js";

/** @typedef {{ name: string, write: (value: Bytes) => string | undefined, read: (text: string) => Bytes, hint: string }} Spelling */

/** @type {[Spelling, Spelling, Spelling]} */
const SPELLINGS = [
  { name: "Text", write: plainText, read: encode, hint: "" },
  {
    name: "Escaped",
    write: (value) => escape(value, { keepsLines: true }),
    read: unescape,
    hint: "\\xNN is any byte, and \\\\ a backslash.",
  },
  { name: "Hex", write: toHex, read: fromHex, hint: "Two digits for each byte." },
];

/** @param {Bytes} initial */
export function valueEditor(initial) {
  const [area, tools] = [
    h("textarea", { rows: 14, spellcheck: "false", autocapitalize: "off", oninput: () => (isEdited = true) }),
    h("div"),
  ];
  let [spelling, isEdited] = [SPELLINGS[plainText(initial) === undefined ? 1 : 0], false];
  const read = () => spelling.read(area.value);

  /** @type {(next: Spelling) => void} */
  function respell(next) {
    try {
      const text = next.write(read());
      if (text === undefined) throw new Error("Some of these bytes are not printable text.");
      [spelling, area.value] = [next, text];
      draw(muted(spelling.hint));
    } catch (error) {
      draw(h("span", { class: "failed", role: "alert" }, describe(error)));
    }
  }

  /** @type {(note: Child) => void} */
  function draw(note) {
    const choices = SPELLINGS.map((other) =>
      h(
        "button",
        { type: "button", "aria-pressed": String(other === spelling), onclick: () => respell(other) },
        other.name,
      ),
    );
    update(tools, row(h("div", { class: "tabs", role: "group", "aria-label": "Edit as" }, choices), note));
  }

  area.value = spelling.write(initial) ?? "";
  area.setSelectionRange(0, 0);
  draw(muted(spelling.hint));
  return { element: h("div", { class: "stack" }, field("Value", area), tools), read, isEdited: () => isEdited };
}
