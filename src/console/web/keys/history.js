// A key's versions, and the difference between two of them.

import { escapeName } from "../bytes.js";
import { reportingErrors } from "../dialog.js";
import { h } from "../dom.js";
import { moment, size } from "../format.js";
import { live } from "../live.js";
import { changed, current, go } from "../route.js";
import { mayChange } from "../state.js";
import { badge, button, code, empty, muted, needsQuorate, table } from "../widgets.js";
import { revertKey } from "./changes.js";
import { history, valueOf } from "./store.js";
import { compare, differenceView } from "./value.js";

/** @typedef {import("./store.js").Version} Version */

/** @type {(key: Bytes, signal: AbortSignal, secrecy: import("./pane.js").Secrecy, afterChange: () => unknown) => import("./page.js").Pane} */
export function historyView(key, signal, secrecy, afterChange) {
  /** @type {{ id: string, view: import("./page.js").Pane } | undefined} */
  let compared;

  /** @type {(from: Version | undefined, to: Version) => HTMLElement} */
  function difference(from, to) {
    const id = `${from?.revision} ${to.revision}`;
    if (compared?.id !== id) {
      const load = async () => {
        const values = await Promise.all([from ? valueOf(key, from) : "", valueOf(key, to)]);
        return { values, difference: await compare(...values) };
      };
      compared = {
        id,
        view: live(signal, {
          load,
          show: ({ values, difference }) =>
            secrecy.hides(...values) ? secrecy.placeholder() : differenceView(difference),
        }),
      };
    }
    compared.view.redraw();
    return compared.view.element;
  }

  /** @type {(found: import("./store.js").KeyHistory) => Child} */
  function show({ versions, isCut, hasAuthors, hidesAuthors, compacted }) {
    const lacking =
      !hasAuthors &&
      needsQuorate(
        "etcd does not keep who changed a key or when, and lists no versions from before its last deletion.",
      );
    const { params } = current();
    const to = versions.find((version) => version.revision === params.to) ?? versions[0];
    if (!to) return [empty("This key has no versions.", compacted && "They may have been compacted."), lacking];
    const from = versions.find((version) => version.revision === params.from) ?? versions[versions.indexOf(to) + 1];
    /** @type {(side: string, chosen: Version | undefined) => (version: Version) => Child} */
    const choice = (side, chosen) => (version) =>
      h("input", {
        type: "radio",
        name: side,
        checked: version === chosen,
        "aria-label": `Compare ${side} ${version.revision}`,
        onchange: () => go(changed({ [side]: version.revision })),
      });
    /** @type {(version: Version) => Child} */
    const author = ({ user, client, unixMs }) =>
      !unixMs
        ? muted("unknown")
        : hidesAuthors
          ? muted("only root sees it")
          : [user && [escapeName(user), " "], muted(code(client ?? ""))];
    /** @type {(version: Version) => Child} */
    const revert = (version) =>
      version === versions[0]
        ? muted("latest")
        : version.kind === "put" &&
          mayChange() &&
          button(
            "Revert",
            reportingErrors(async () => (await revertKey(key, version, secrecy), afterChange())),
            "small",
          );
    const list = table(
      [
        ["From", choice("from", from)],
        ["To", choice("to", to)],
        ["Revision", (version) => version.revision, "number"],
        ["Change", ({ kind, bytes }) => (kind === "put" ? ["put ", muted(size(bytes))] : badge(kind, "fail"))],
        ["When", ({ unixMs }) => (unixMs ? moment(unixMs) : muted("unknown"))],
        ["Who", author, "wide"],
        ["", revert, "actions"],
      ],
      versions,
    );
    const ending = isCut
      ? `These are the newest ${versions.length} versions.`
      : compacted && "Older versions may have been compacted.";
    return [
      h("div", { class: "capped", role: "group", "aria-label": "Versions" }, list),
      h("div", {}, ending && h("p", { class: "padded muted" }, ending), lacking),
      h(
        "div",
        { class: "toolbar" },
        h("h3", {}, from ? `From revision ${from.revision} to ${to.revision}` : `Revision ${to.revision}`),
      ),
      difference(from, to),
    ];
  }

  return live(signal, { load: () => history(key, signal), show });
}
