// The tree of keys, beside the key or the folder that is chosen.

import { permittedPlaces } from "../access/places.js";
import { Code, follow, hasCode } from "../api.js";
import { escape, unescape } from "../bytes.js";
import { reportingErrors } from "../dialog.js";
import { h, update } from "../dom.js";
import { counted } from "../format.js";
import { PAUSE_FACTOR, describe, isDenied, live, pause } from "../live.js";
import { go, href, keyHref } from "../route.js";
import { health, mayChange } from "../state.js";
import { badge, button, empty, keyText, link, notice, page, row, textInput } from "../widgets.js";
import { createKey, deleteFolder } from "./changes.js";
import { countsOf, forgetCounts } from "./counts.js";
import { keyPane } from "./pane.js";
import { keyTree } from "./tree.js";

const TYPING_PAUSE_MS = 200;
const REFRESH_MS = 500;
const RECONNECT_MS = 2000;

/** @typedef {{ element: HTMLElement, reload: () => Promise<void>, redraw: () => unknown }} Pane */

/** @type {(params: Params, signal: AbortSignal) => Page} */
export function keysPage(first, signal) {
  const [left, right, liveness] = [
    h("div", { class: "grows" }),
    h("section", { class: "card pane", "aria-label": "Details" }),
    h("span"),
  ];
  const search = searchBox(signal);
  /** @type {{ prefix: Bytes, view: ReturnType<typeof keyTree>, ending: AbortController } | undefined} */
  let tree;
  /** @type {{ id: string, view: Pane, ending: AbortController } | undefined} */
  let pane;

  /** @type {(altersTree: boolean) => Promise<unknown>} */
  const refresh = (altersTree) =>
    Promise.all([altersTree && tree?.view.reload(), (altersTree || pane?.id.startsWith("key")) && pane?.view.reload()]);

  /** @type {(params: Params) => boolean} */
  function adopt({ prefix = "", key, folder }) {
    if (tree?.prefix !== prefix) {
      tree?.ending.abort();
      const ending = new AbortController();
      const own = AbortSignal.any([signal, ending.signal]);
      const view = keyTree(prefix, own, {
        choose: ({ path, isFolder }) => go(href("keys", { prefix, [isFolder ? "folder" : "key"]: path })),
        showError: (error) =>
          hasCode(error, Code.permissionDenied)
            ? permittedPlaces("keys", own)
            : notice("fail", describe(error), button("Try again", view.reload)),
      });
      tree = { prefix, view, ending };
      update(left, view.element);
      search.show(prefix);
      followChanges(prefix, own, refresh, (isLive) =>
        update(liveness, isLive ? badge("live", "ok") : badge("not live", "warn")),
      );
    }
    tree.view.mark(key ? { path: key, isFolder: false } : folder ? { path: folder, isFolder: true } : undefined);
    const id = key ? `key ${key}` : `folder ${folder ?? prefix}`;
    if (pane?.id === id) return (pane.view.redraw(), true);
    pane?.ending.abort();
    const ending = new AbortController();
    const own = AbortSignal.any([signal, ending.signal]);
    const changed = () => (forgetCounts(), refresh(true));
    pane = { id, view: key ? keyPane(key, own, changed) : folderPane(folder ?? prefix, prefix, own, changed), ending };
    update(right, pane.view.element);
    return true;
  }

  adopt(first);
  const browser = h(
    "section",
    { class: "card browser", "aria-label": "Tree" },
    h("header", {}, search.element, liveness),
    left,
  );
  return { element: page("Keys", h("div", { class: "split" }, browser, right)), adopt };
}

/** @param {AbortSignal} signal */
function searchBox(signal) {
  let timer = 0;
  const read = () => {
    try {
      input.setCustomValidity("");
      return unescape(input.value);
    } catch (error) {
      input.setCustomValidity(describe(error));
    }
  };
  const search = () => {
    clearTimeout(timer);
    timer = 0;
    const prefix = read();
    if (prefix !== undefined && !signal.aborted) go(href("keys", { prefix }));
  };
  const oninput = () => (read(), clearTimeout(timer), (timer = setTimeout(search, TYPING_PAUSE_MS)));
  const input = textInput({
    type: "search",
    class: "code",
    placeholder: "Keys that begin with…",
    "aria-label": "Prefix",
    oninput,
    // A search that came later would undo what is chosen next.
    onblur: () => timer && search(),
  });
  const element = h("form", { role: "search", onsubmit: (event) => (event.preventDefault(), search()) }, input);
  return { element, show: (/** @type {Bytes} */ prefix) => read() === prefix || (input.value = escape(prefix)) };
}

/** @type {(path: Bytes, root: Bytes, signal: AbortSignal, changed: () => unknown) => Pane} */
function folderPane(path, root, signal, changed) {
  const create = async () => {
    const key = await createKey(path);
    if (key) go(key.startsWith(root) ? href("keys", { prefix: root, key }) : keyHref(key));
    changed();
  };
  const load = () =>
    countsOf([path], signal)
      .then(([keys = 0]) => ({ keys }))
      .catch((error) => (hasCode(error, Code.permissionDenied) ? undefined : Promise.reject(error)));
  const view = live(signal, {
    load,
    show: (found) =>
      empty(
        found ? counted(found.keys, "key") : "Choose a key",
        found?.keys !== 0 && h("p", {}, "Choose one in the tree to see its value and its history."),
        Boolean(found?.keys) &&
          row(
            path !== root && link(href("keys", { prefix: path }), "Show only these"),
            link(href("space", { prefix: path }), "See the space that they take"),
          ),
      ),
  });
  const remove = reportingErrors(async () => (await deleteFolder(path), changed()));
  const tools =
    mayChange() && row(button("New key", create, "primary"), path && button("Delete all", remove, "danger"));
  return {
    ...view,
    element: h(
      "div",
      { "data-owned": true },
      h("header", {}, h("h2", {}, path ? keyText(path) : "All keys"), tools),
      view.element,
    ),
  };
}

/**
 * A hidden page gives its connection up, since a browser opens only six to one server. The watch also begins
 * again when the members change, since its own may hang or be cut off.
 * @type {(prefix: Bytes, signal: AbortSignal, refresh: (altersTree: boolean) => Promise<unknown>, report: (isLive: boolean) => void) => Promise<void>}
 */
async function followChanges(prefix, signal, refresh, report) {
  /** @type {boolean | undefined} */
  let due;
  let isRefreshing = false;
  async function schedule(/** @type {boolean} */ altersTree) {
    due ||= altersTree;
    if (isRefreshing) return;
    for (isRefreshing = true; due !== undefined && !signal.aborted;) {
      const [began, altered] = [performance.now(), due];
      due = undefined;
      await refresh(altered);
      await pause(Math.max(REFRESH_MS, PAUSE_FACTOR * (performance.now() - began)));
    }
    isRefreshing = false;
  }
  while (!signal.aborted) {
    const interruption = new AbortController();
    document.addEventListener("visibilitychange", () => interruption.abort(), { signal: interruption.signal });
    health.addEventListener("change", () => interruption.abort(), { signal: interruption.signal });
    try {
      for await (const { alters_tree } of follow(
        "changes",
        { prefix: btoa(prefix) },
        AbortSignal.any([signal, interruption.signal]),
      )) {
        report(true);
        schedule(alters_tree);
      }
    } catch (error) {
      if (isDenied(error)) return report(false);
      // The chosen key is read again, which shows the cause.
      schedule(false);
    }
    interruption.abort();
    if (!signal.aborted) report(false);
    await pause(RECONNECT_MS);
  }
}
