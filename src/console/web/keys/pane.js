// One key: its value, or its history.

import { reportingErrors } from "../dialog.js";
import { h } from "../dom.js";
import { count, leaseId, size } from "../format.js";
import { live } from "../live.js";
import { changed, current, href } from "../route.js";
import { mayChange } from "../state.js";
import { button, code, empty, facts, keyText, link, row, tabs } from "../widgets.js";
import { deleteKey, editKey } from "./changes.js";
import { historyView } from "./history.js";
import { isSecret } from "./kubernetes.js";
import { get } from "./store.js";
import { valueView } from "./value.js";

/**
 * Whether a value may be shown, and what stands in its place otherwise.
 * @typedef {{ hides: (...values: Bytes[]) => boolean, placeholder: () => Child }} Secrecy
 */

/** @type {(key: Bytes, signal: AbortSignal, afterChange: () => unknown) => import("./page.js").Pane} */
export function keyPane(key, signal, afterChange) {
  /** @type {import("./store.js").Stored | undefined} */
  let stored;
  /** @type {ReturnType<typeof historyView> | undefined} */
  let history;
  let isRevealed = false;
  const reveal = (/** @type {boolean} */ to) => () => ((isRevealed = to), view.redraw());
  /** @type {Secrecy} */
  const secrecy = {
    hides: (...values) => !isRevealed && values.some((value) => isSecret(key, value)),
    placeholder: () => empty("This is a Secret.", button("Reveal", reveal(true))),
  };
  const value = valueView(secrecy, () => view.redraw());

  async function load() {
    const before = stored;
    if (!before || (await get(key, { keys_only: true }))?.modified !== before.modified) stored = await get(key);
    if (stored?.modified !== before?.modified || !stored)
      await (current().params.tab === "history" ? history?.reload() : (history = undefined));
  }

  /** @type {(change: (key: Bytes, seen: import("./store.js").Stored) => Promise<unknown>) => () => Promise<void>} */
  const act = (change) => reportingErrors(async () => stored && (await change(key, stored), afterChange()));

  function show() {
    const showsHistory = current().params.tab === "history";
    if (showsHistory) (history ??= historyView(key, signal, secrecy, afterChange)).redraw();
    const isEditable = stored && mayChange() && !secrecy.hides(stored.value);
    const tools = row(
      isRevealed && button("Hide", reveal(false)),
      isEditable && button("Edit", act(editKey)),
      stored && mayChange() && button("Delete", act(deleteKey), "danger"),
    );
    const lease = stored?.lease && leaseId(stored.lease);
    const about =
      stored &&
      facts([
        ["Size", size(stored.value.length)],
        ["Version", count(stored.version)],
        ["Changed at revision", stored.modified],
        ["Created at revision", stored.created],
        ["Lease", lease ? link(href("leases", { id: lease }), code(lease)) : "none"],
      ]);
    const choices = tabs("Key", [
      ["Value", changed({ tab: undefined, from: undefined, to: undefined }), !showsHistory],
      ["History", changed({ tab: "history", as: undefined }), showsHistory],
    ]);
    const absent = () => empty("This key does not exist.", "If it has been deleted, its history may still have it.");
    return [
      h("header", {}, h("h2", {}, keyText(key, Infinity)), tools),
      h("div", {}, about),
      h("div", { class: "tab-bar" }, choices),
      showsHistory ? history?.element : h("div", {}, stored ? value(stored.value) : absent()),
    ];
  }

  const view = live(signal, { load, show });
  return view;
}
