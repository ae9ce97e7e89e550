// What a page offers in place of keys that its user may not list.

import { h } from "../dom.js";
import { live } from "../live.js";
import { href, keyHref } from "../route.js";
import { empty, keyText, link } from "../widgets.js";
import { loadAccounts, prefixOf } from "./accounts.js";

/** @type {(page: string, signal: AbortSignal) => Child} */
export function permittedPlaces(page, signal) {
  /** @type {(accounts: import("./accounts.js").Accounts) => Child} */
  function show({ roles }) {
    const places = roles
      .flatMap((role) => role.permissions)
      .filter(({ type }) => type.includes("READ"))
      .map((permission) => {
        const [{ start, end }, prefix] = [permission, prefixOf(permission)];
        return h("div", {}, link(end ? href(page, { prefix: prefix ?? start }) : keyHref(start), keyText(start)));
      });
    return empty("This user may not list these keys.", places.length > 0 && "It may read:", places);
  }
  return live(signal, { load: loadAccounts, show }).element;
}
