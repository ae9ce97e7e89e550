// The tree of keys under a prefix. It loads a folder when that is opened, a page at a time.

import { ask } from "../api.js";
import { folderOf } from "../bytes.js";
import { h, update } from "../dom.js";
import { count } from "../format.js";
import { describe, loading } from "../live.js";
import { empty, keyText, muted } from "../widgets.js";
import { countsOf } from "./counts.js";

/** @typedef {{ path: Bytes, isFolder: boolean }} Entry */
/** @typedef {{ entries?: Entry[], hasMore: boolean, pages: number, error?: unknown, loads: number }} Folder */
/** @typedef {{ id: string, level: number, label: Child, act: () => unknown, folder?: Bytes, parent: Bytes }} Row */

/** @type {(entry: Entry) => string} */
const idOf = ({ path, isFolder }) => (isFolder ? "folder " : "key ") + path;

/**
 * @param {Bytes} root
 * @param {AbortSignal} signal
 * @param {{ choose: (entry: Entry) => void, showError: (error: unknown) => Child }} page
 */
export function keyTree(root, signal, { choose, showError }) {
  /** Those that are open. @type {Map<Bytes, Folder>} */
  const folders = new Map();
  /** @type {Map<Bytes, number>} */
  const counts = new Map();
  /** @type {Row[]} */
  let rows = [];
  /** @type {Entry | undefined} */
  let target;
  let [chosen, focused, isChosenInView] = ["", "", false];
  const element = h("div", { class: "tree", "data-owned": true, onkeydown });

  /** @type {(path: Bytes) => Promise<void>} */
  async function load(path) {
    const folder = folders.get(path);
    if (!folder) return;
    const [own, isFirst] = [++folder.loads, !folder.entries];
    try {
      /** @type {Entry[]} */
      const entries = [];
      /** @type {Base64 | null} */
      let from = null;
      for (let page = 0; page === 0 || (from && page < folder.pages); page++) {
        /** @type {TreePage} */
        const found = await ask("tree", { prefix: btoa(path), from }, signal);
        entries.push(...found.entries.map((entry) => ({ path: atob(entry.path), isFolder: entry.is_folder })));
        from = found.next;
      }
      if (own !== folder.loads) return;
      Object.assign(folder, { entries, hasMore: Boolean(from), error: undefined });
      const inner = entries.filter((entry) => entry.isFolder).map((entry) => entry.path);
      if (isFirst && entries.length === 1) inner.forEach(open);
      if (isFirst) openTowardsChosen(path);
      draw();
      const totals = await countsOf(inner, signal);
      inner.forEach((other, index) => counts.set(other, totals[index] ?? 0));
    } catch (error) {
      folder.error = error;
    }
    if (!signal.aborted) draw();
  }

  /** @type {(path: Bytes) => void} */
  function open(path) {
    if (folders.has(path)) return;
    folders.set(path, { hasMore: false, pages: 1, loads: 0 });
    load(path);
  }

  /** The folder's entry that is the chosen one or holds it, even if that is past the pages loaded. @type {(parent: Bytes) => Entry | undefined} */
  function towardsChosen(parent) {
    const { entries, hasMore } = folders.get(parent) ?? {};
    if (!target?.path.startsWith(parent) || (target.isFolder && target.path === parent)) return undefined;
    const slash = target.path.indexOf("/", parent.length);
    const entry = slash < 0 ? target : { path: target.path.slice(0, slash + 1), isFolder: true };
    const isLater = hasMore && entry.path > (entries?.at(-1)?.path ?? "");
    return entries?.find((other) => idOf(other) === idOf(entry)) ?? (isLater ? entry : undefined);
  }

  /** @type {(parent: Bytes) => void} */
  function openTowardsChosen(parent) {
    const entry = towardsChosen(parent);
    if (entry?.isFolder && idOf(entry) !== chosen) open(entry.path);
  }

  /** @type {(path: Bytes) => void} */
  function toggle(path) {
    if (!folders.has(path)) open(path);
    else for (const other of [...folders.keys()]) if (other.startsWith(path)) folders.delete(other);
    draw();
  }

  /** @type {(parent: Bytes, level: number) => Row[]} */
  function rowsOf(parent, level) {
    const folder = folders.get(parent);
    if (!folder) return [];
    /** @type {(entry: Entry) => Row[]} */
    const entryRows = (entry) => {
      const { path, isFolder } = entry;
      const [name, total] = [path.slice(folderOf(parent).length), counts.get(path)];
      const label = [
        h("span", { class: "name" }, name ? keyText(name) : muted("(the key with the folder's name)")),
        isFolder && total !== undefined && muted(count(total)),
      ];
      const act = () => (isFolder && (!folders.has(path) || chosen === idOf(entry)) && toggle(path), choose(entry));
      return [
        { id: idOf(entry), level, label, act, parent, folder: isFolder ? path : undefined },
        ...(isFolder ? rowsOf(path, level + 1) : []),
      ];
    };
    const [own, later] = [(folder.entries ?? []).flatMap(entryRows), towardsChosen(parent)];
    const status = folder.error
      ? h("span", { class: "failed" }, describe(folder.error))
      : !folder.entries
        ? muted("Loading…")
        : folder.hasMore && h("span", { class: "more" }, "Show more");
    const act = () => ((folder.pages += folder.error ? 0 : 1), load(parent));
    if (status) own.push({ id: `more ${parent}`, level, label: status, act, parent });
    return later && !folder.entries?.includes(later) ? [...own, ...entryRows(later)] : own;
  }

  function draw() {
    const top = folders.get(root);
    if (!top?.entries) return update(element, top?.error ? showError(top.error) : loading());
    if (!top.entries.length)
      return update(element, root ? empty("No key begins with this.") : empty("The store has no keys."));
    const hadFocus = element.contains(document.activeElement);
    rows = rowsOf(root, 1);
    const stop = rows.find((row) => row.id === focused) ?? rows.find((row) => row.id === chosen) ?? rows[0];
    const item = (/** @type {Row} */ row) => {
      const { id, level, folder, label, act } = row;
      const state = {
        "aria-level": level,
        "aria-selected": String(id === chosen),
        "aria-expanded": folder !== undefined && String(folders.has(folder)),
      };
      const onclick = () => ((focused = id), act());
      const onArrow = (/** @type {Event} */ event) =>
        folder !== undefined && (event.stopPropagation(), (focused = id), toggle(folder));
      return h(
        "div",
        { role: "treeitem", tabindex: row === stop ? 0 : -1, style: { "--level": String(level) }, onclick, ...state },
        h("span", { class: "arrow", onclick: onArrow }),
        label,
      );
    };
    update(element, h("div", { role: "tree", "aria-label": "Keys" }, rows.map(item)));
    const selected = isChosenInView ? null : element.querySelector('[aria-selected="true"]');
    selected?.scrollIntoView({ block: "nearest" });
    isChosenInView ||= Boolean(selected);
    const next = element.querySelector('[tabindex="0"]');
    if (hadFocus && next instanceof HTMLElement && next !== document.activeElement) next.focus();
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    const at = [...element.querySelectorAll("[role=treeitem]")].findIndex((item) => item === event.target);
    const row = rows[at];
    if (!row || event.altKey || event.ctrlKey || event.metaKey) return;
    const { folder } = row;
    const moveTo = (/** @type {number} */ index) => (focused = (rows[index] ?? row).id);
    /** @type {Record<string, () => unknown>} */
    const actions = {
      ArrowDown: () => moveTo(at + 1),
      ArrowUp: () => moveTo(at - 1),
      Home: () => moveTo(0),
      End: () => moveTo(rows.length - 1),
      ArrowRight: () => folder !== undefined && (folders.has(folder) ? moveTo(at + 1) : toggle(folder)),
      ArrowLeft: () =>
        folder !== undefined && folders.has(folder)
          ? toggle(folder)
          : moveTo(rows.findIndex((other) => other.folder === row.parent)),
      Enter: row.act,
      " ": row.act,
    };
    if (!actions[event.key]) return;
    event.preventDefault();
    focused = row.id;
    actions[event.key]?.();
    draw();
  }

  open(root);
  return {
    element,
    async reload() {
      for (const path of [...folders.keys()]) await load(path);
    },
    /** Marks an entry, and opens the folders above it. @param {Entry | undefined} entry */
    mark(entry) {
      [target, chosen, isChosenInView] = [entry, entry ? idOf(entry) : "", false];
      [...folders.keys()].forEach(openTowardsChosen);
      draw();
    },
  };
}
