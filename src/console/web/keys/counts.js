// How many keys each folder has. A member reads them all to count them, so a large count is kept for a while.

import { ask } from "../api.js";

const LARGE = 10_000;
const KEPT_MS = 60_000;

/** @type {Map<Bytes, number>} */
const large = new Map();

export const forgetCounts = () => large.clear();
setInterval(forgetCounts, KEPT_MS);

/** @type {(prefixes: Bytes[], signal: AbortSignal) => Promise<number[]>} */
export async function countsOf(prefixes, signal) {
  const known = new Map(large);
  const due = prefixes.filter((prefix) => !known.has(prefix));
  const counts = due.length ? await ask("counts", due.map(btoa), signal) : [];
  due.forEach((prefix, index) => {
    const keys = counts[index] ?? 0;
    known.set(prefix, keys);
    if (keys >= LARGE) large.set(prefix, keys);
  });
  return prefixes.map((prefix) => known.get(prefix) ?? 0);
}
