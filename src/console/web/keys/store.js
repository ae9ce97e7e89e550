// Reads and changes keys. Each change is a transaction that holds only if nothing has changed since it was read.

import { Code, ask, follow, hasCode } from "../api.js";
import { rangeOf } from "../bytes.js";

const VERSIONS_MAX = 500;

/** @typedef {{ value: Bytes, created: string, modified: string, version: number, lease?: string }} Stored */
/**
 * `readAt` is a revision at which its value can still be read.
 * @typedef {{ revision: string, readAt: string, kind: string, bytes: number, unixMs?: number, user?: string, client?: string }} Version
 */
/** @typedef {{ versions: Version[], isCut: boolean, hasAuthors: boolean, hidesAuthors: boolean, compacted?: string }} KeyHistory */

/** @type {(key: Bytes, options?: { revision?: string, keys_only?: boolean }) => Promise<Stored | undefined>} */
export async function get(key, options = {}) {
  const found = (await ask("etcdserverpb.KV/Range", { key: btoa(key), serializable: true, ...options })).kvs?.[0];
  return (
    found && {
      value: atob(found.value ?? ""),
      created: found.create_revision,
      modified: found.mod_revision,
      version: Number(found.version),
      lease: found.lease,
    }
  );
}

/** @type {(compare: object, operation: object) => Promise<boolean>} */
const changeIf = async (compare, operation) =>
  Boolean(
    (await ask("etcdserverpb.KV/Txn", { compare: [{ target: "MOD", ...compare }], success: [operation] })).succeeded,
  );

/** @type {(key: Bytes, seen: Stored | undefined) => object} */
const isStill = (key, seen) => ({ key: btoa(key), result: "EQUAL", mod_revision: seen?.modified ?? "0" });

/** The key keeps its lease. @type {(key: Bytes, value: Bytes, seen: Stored | undefined) => Promise<boolean>} */
export const put = (key, value, seen) =>
  changeIf(isStill(key, seen), {
    request_put: { key: btoa(key), value: btoa(value), ignore_lease: Boolean(seen?.lease) },
  });

/** @type {(key: Bytes, seen: Stored) => Promise<boolean>} */
export const remove = (key, seen) => changeIf(isStill(key, seen), { request_delete_range: { key: btoa(key) } });

/** @type {(prefix: Bytes) => { key: Base64, range_end: Base64 }} */
function under(prefix) {
  const { start, end } = rangeOf(prefix);
  return { key: btoa(start), range_end: btoa(end) };
}

/** @type {(prefix: Bytes) => Promise<{ keys: number, revision: string }>} */
export async function countUnder(prefix) {
  const { count, header } = await ask("etcdserverpb.KV/Range", {
    ...under(prefix),
    count_only: true,
    serializable: true,
  });
  return { keys: Number(count ?? 0), revision: header.revision };
}

/** @type {(prefix: Bytes, revision: string) => Promise<boolean>} */
export const removeUnder = (prefix, revision) =>
  changeIf(
    { ...under(prefix), result: "LESS", mod_revision: String(BigInt(revision) + 1n) },
    { request_delete_range: under(prefix) },
  );

/** Newest first. @type {(key: Bytes, signal: AbortSignal) => Promise<KeyHistory>} */
export async function history(key, signal) {
  /** @type {KeyHistory} */
  const found = { versions: [], isCut: false, hasAuthors: true, hidesAuthors: false };
  try {
    for await (const { records = [], compact_revision: compacted, hides_authors } of follow(
      "quoratepb.Inspect/History",
      { key: btoa(key) },
      signal,
    )) {
      [found.compacted, found.hidesAuthors] = [compacted, Boolean(hides_authors)];
      for (const { revision, kind = "PUT", unix_ms, user, client, value_bytes } of records) {
        if (found.versions.length === VERSIONS_MAX) return { ...found, isCut: true };
        const readAt = compacted && BigInt(compacted) > BigInt(revision) ? compacted : revision;
        found.versions.push({
          revision,
          readAt,
          kind: kind.toLowerCase(),
          bytes: Number(value_bytes ?? 0),
          unixMs: Number(unix_ms ?? 0),
          user,
          client,
        });
      }
    }
    return found;
  } catch (error) {
    if (hasCode(error, Code.unimplemented)) return historyByReads(key, signal);
    throw error;
  }
}

/**
 * etcd gives one version for each read, back to the key's creation. A watch would give earlier ones too, but
 * makes etcd load the history of all keys.
 * @type {(key: Bytes, signal: AbortSignal) => Promise<KeyHistory>}
 */
async function historyByReads(key, signal) {
  /** @type {KeyHistory} */
  const found = { versions: [], isCut: false, hasAuthors: false, hidesAuthors: false };
  for (let revision = "0"; !signal.aborted;) {
    let stored;
    try {
      stored = await get(key, { revision });
    } catch (error) {
      if (hasCode(error, Code.outOfRange)) return { ...found, compacted: revision };
      throw error;
    }
    if (!stored) break;
    if (found.versions.length === VERSIONS_MAX / 5) return { ...found, isCut: true };
    const readAt = revision === "0" ? await stillReadableAt(key, stored) : revision;
    found.versions.push({ revision: stored.modified, readAt, kind: "put", bytes: stored.value.length });
    revision = String(BigInt(stored.modified) - 1n);
    if (stored.version === 1) break;
  }
  return found;
}

/** @type {(key: Bytes, stored: Stored) => Promise<string>} */
async function stillReadableAt(key, stored) {
  const { kvs, header } = await ask("etcdserverpb.KV/Range", { key: btoa(key), serializable: true, keys_only: true });
  return kvs?.[0]?.mod_revision === stored.modified ? header.revision : stored.modified;
}

/** @type {(key: Bytes, version: Version) => Promise<Bytes>} */
export const valueOf = async (key, version) =>
  (version.kind === "put" && (await get(key, { revision: version.readAt }))?.value) || "";
