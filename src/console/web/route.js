// Each view's address, as `#/PAGE?NAME=BYTES&…`. It is in the fragment because a key may be too long for a request.

import { folderOf, fromUrl, toUrl } from "./bytes.js";

/** @type {() => { page: string, params: Params }} */
export function current() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  const pairs = (query ?? "")
    .split("&")
    .filter(Boolean)
    .map((pair) => /^([^=]*)=?(.*)/.exec(pair) ?? []);
  return {
    page: page || "cluster",
    params: Object.fromEntries(pairs.map(([, name, value]) => [name, fromUrl(value ?? "")])),
  };
}

/** @type {(page: string, params?: Params) => string} */
export function href(page, params = {}) {
  const pairs = Object.entries(params).flatMap(([name, value]) => (value ? [`${name}=${toUrl(value)}`] : []));
  return `#/${page}${pairs.length ? "?" : ""}${pairs.join("&")}`;
}

/** This view, with some parameters changed. @type {(params: Params) => string} */
export const changed = (params) => href(current().page, { ...current().params, ...params });

/** @type {(key: Bytes) => string} */
export const keyHref = (key) => href("keys", { prefix: folderOf(key), key });

/** @type {(address: string) => void} */
export const go = (address) => location.assign(address);
