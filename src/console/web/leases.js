// Leases with their keys, and locks with their queues.

import { ask } from "./api.js";
import { escapeName } from "./bytes.js";
import { askToChange, reportingErrors } from "./dialog.js";
import { h } from "./dom.js";
import { count, counted, duration } from "./format.js";
import { history } from "./keys/store.js";
import { live } from "./live.js";
import { changed, href, keyHref } from "./route.js";
import { isEtcd, mayChange } from "./state.js";
import {
  badge,
  button,
  card,
  code,
  empty,
  facts,
  keyText,
  link,
  meter,
  muted,
  notice,
  page,
  row,
  table,
} from "./widgets.js";

const ifDenied = () =>
  empty(
    "This user may not list the leases.",
    "That takes permission to read the keys of every one. A key's own page leads to its lease.",
  );

const REFRESH_MS = 2000;
const AUTHORS_PER_REFRESH = 20;
const KEYS_IN_A_ROW = 2;

/** @type {(params: Params, signal: AbortSignal) => Page} */
export function leasesPage({ id, page: number }, signal) {
  if (id) return { element: page("Lease", leaseCard(id, signal)) };
  return {
    element: page(
      "Leases and locks",
      locksCard(signal),
      leasesCard(Math.max(0, (parseInt(number ?? "") || 1) - 1), signal),
    ),
  };
}

/** @type {(id: string) => Child} */
const leaseLink = (id) => link(href("leases", { id }), code(id));
/** @type {(key: Base64) => Child} */
const keyLink = (key) => link(keyHref(atob(key)), keyText(atob(key)));
/** @type {(lease: Lease) => Child} */
const timeLeft = ({ left_s, granted_s }) =>
  meter(left_s / granted_s, "info", duration(left_s), muted(` of ${duration(granted_s)}`));
/** @type {(lease: Lease) => Child} */
const keyCount = ({ key_count }) => (key_count === null ? muted("not permitted") : count(key_count));

/** @type {(id: string, after: () => unknown, kind: string) => Child} */
function revokeButton(id, after, kind) {
  const look = async () => (await ask("leases", { id })).leases[0];
  async function revoke() {
    const lease = await look();
    if (!lease) throw new Error("This lease has ended already.");
    const keys = lease.key_count === null ? "its keys" : counted(lease.key_count, "key");
    const body = [
      h("p", {}, "Lease ", code(id), ` ends at once, which deletes ${keys}.`),
      lease.keys.slice(0, 5).map((key) => h("div", {}, keyText(atob(key)))),
    ];
    async function submit() {
      const now = await look();
      if (now && String([now.key_count, now.keys]) !== String([lease?.key_count, lease?.keys]))
        throw new Error("Its keys have changed meanwhile, so nothing was done. Cancel, and look again.");
      await ask("etcdserverpb.Lease/LeaseRevoke", { ID: String(BigInt.asIntN(64, BigInt(`0x${id}`))) });
    }
    if (
      await askToChange({
        title: `Revoke the lease and delete ${keys}?`,
        body,
        action: "Revoke",
        destroys: true,
        submit,
      })
    )
      after();
  }
  return mayChange() && button("Revoke", reportingErrors(revoke), kind);
}

/** @type {(index: number, signal: AbortSignal) => Child} */
function leasesCard(index, signal) {
  /** @type {(answer: Answers["leases"]) => Child} */
  function show({ leases, total, page_size }) {
    if (!total) return empty("There are no leases.", "A client grants one to make its keys expire.");
    /** @type {(lease: Lease) => Child} */
    const someKeys = ({ id, keys, key_count }) => [
      keys.slice(0, KEYS_IN_A_ROW).map((key) => h("div", {}, keyLink(key))),
      (key_count ?? 0) > KEYS_IN_A_ROW &&
        link(href("leases", { id }), `and ${count((key_count ?? 0) - KEYS_IN_A_ROW)} more`),
    ];
    const list = table(
      [
        ["Lease", (lease) => leaseLink(lease.id)],
        ["Time left", timeLeft],
        ["Keys", keyCount, "number"],
        ["", someKeys, "wide"],
        ["", (lease) => revokeButton(lease.id, view.reload, "small danger"), "actions"],
      ],
      leases,
    );
    const pages = Math.ceil(total / page_size);
    const turn = (/** @type {number} */ to, /** @type {string} */ text) =>
      to >= 0 && to < pages && link(changed({ page: String(to + 1) }), text);
    return [
      list,
      h(
        "div",
        { class: "toolbar" },
        muted(counted(total, "lease")),
        row(
          turn(Math.min(index, pages) - 1, "Previous"),
          pages > 1 && muted(`page ${index + 1} of ${count(pages)}`),
          turn(index + 1, "Next"),
        ),
      ),
    ];
  }
  const view = live(signal, {
    load: () => ask("leases", { page: index }, signal),
    show,
    ifDenied,
    everyMs: REFRESH_MS,
  });
  return card("Leases", null, view.element);
}

/** @type {(id: string, signal: AbortSignal) => Child} */
function leaseCard(id, signal) {
  /** @type {(answer: Answers["leases"]) => Child} */
  function show({ leases: [lease] }) {
    if (!lease) return empty("There is no such lease.", "It may have run out, or been revoked.");
    const rest = (lease.key_count ?? 0) - lease.keys.length;
    return [
      h(
        "div",
        { class: "toolbar flush" },
        facts([
          ["Id", code(lease.id)],
          ["Time left", timeLeft(lease)],
          ["Keys", keyCount(lease)],
        ]),
        revokeButton(lease.id, view.reload, "danger"),
      ),
      lease.keys.length > 0 && table([["Key", keyLink, "wide"]], lease.keys),
      rest > 0 && h("p", { class: "padded muted" }, `And ${count(rest)} more.`),
    ];
  }
  const view = live(signal, { load: () => ask("leases", { id }, signal), show, everyMs: REFRESH_MS });
  return card("Lease", link(href("leases"), "All leases"), view.element);
}

/** @type {(signal: AbortSignal) => Child} */
function locksCard(signal) {
  /** Who made each key, which never changes. @type {Map<Base64, import("./keys/store.js").Version | undefined>} */
  let authors = new Map();
  async function load() {
    const answer = await ask("locks", {}, signal);
    const keys = isEtcd() ? [] : answer.locks.flatMap((lock) => lock.queue.map((place) => place.key));
    authors = new Map([...authors].filter(([key]) => keys.includes(key)));
    for (const key of keys.filter((key) => !authors.has(key)).slice(0, AUTHORS_PER_REFRESH)) {
      authors.set(key, (await history(atob(key), signal).catch(() => undefined))?.versions[0]);
    }
    return answer;
  }
  /** @type {(key: Base64) => Child} */
  function author(key) {
    const { user, client } = authors.get(key) ?? {};
    return client ? [user && [escapeName(user), " "], muted(code(client))] : muted(isEtcd() ? "needs Quorate" : "–");
  }
  /** @type {(answer: Answers["locks"]) => Child} */
  function show({ locks, is_partial }) {
    const places = locks.flatMap((lock) => lock.queue.map((place, index) => ({ lock, index, ...place })));
    const list = table(
      [
        [
          "Name",
          ({ lock, index }) =>
            index === 0 && [
              h("strong", {}, keyText(atob(lock.name))),
              lock.length > 1 && muted(` ${count(lock.length - 1)} waiting`),
            ],
        ],
        ["Place", ({ index }) => (index ? badge(`waits #${index}`) : badge("holds", "ok"))],
        ["Who", (place) => author(place.key)],
        ["Value", ({ value, key }) => link(keyHref(atob(key)), value ? keyText(atob(value)) : "its key"), "wide"],
        ["Lease", (place) => leaseLink(place.lease)],
        ["Time left", (place) => duration(place.left_s), "number"],
      ],
      places,
    );
    return [
      places.length
        ? h("div", { class: "capped" }, list)
        : empty(
            "No lock is held.",
            code("etcdctl lock"),
            " and ",
            code("etcdctl elect"),
            " take one, as do the clients' libraries.",
          ),
      is_partial &&
        notice(
          "info",
          "There are too many leases or locks to look at all, so some locks, holders or waiters may be missing.",
        ),
    ];
  }
  return card("Locks and elections", null, live(signal, { load, show, ifDenied, everyMs: REFRESH_MS }).element);
}
