// A part of a page that loads something: it shows that it is loading, then the result or the error, and stays current.

import { Code, hasCode } from "./api.js";
import { h, update } from "./dom.js";
import { state } from "./state.js";
import { button, notice } from "./widgets.js";

/** Whatever is repeated waits so many times as long as it took, so that a slow cluster is asked less. */
export const PAUSE_FACTOR = 10;

/** Such a request is not repeated unasked, since each refusal is a line in the audit log. @type {(error: unknown) => boolean} */
export const isDenied = (error) => error instanceof Error && error.message.includes("permission denied");

/** @type {(error: unknown) => string} */
export function describe(error) {
  const text = error instanceof Error ? error.message : String(error);
  const { has_leader, members } = state.cluster;
  const lacksQuorum = !has_leader && members.some((member) => member.status) && hasCode(error, Code.unavailable);
  if (lacksQuorum) return `This needs a quorum, and the cluster has none: ${text}`;
  return isDenied(error) && text.endsWith("denied")
    ? "Permission denied: the console has only the rights of the user that it was started with."
    : text;
}

/** @type {(text?: string) => HTMLElement} */
export const loading = (text = "Loading…") => h("div", { class: "empty loading", role: "status" }, text);

/** Ends after the time, but not while the page is hidden. @type {(ms: number) => Promise<void>} */
export async function pause(ms) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  while (document.hidden)
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

/**
 * @template T
 * @param {AbortSignal} signal
 * @param {{ load: (progress: (text: string) => void) => Promise<T>, show: (result: T) => Child, everyMs?: number, ifDenied?: () => Child }} view
 */
export function live(signal, { load, show, everyMs, ifDenied }) {
  const [problem, body] = [h("div"), h("div", {}, loading())];
  /** @type {{ result: T } | undefined} */
  let last;
  let [begun, shown, wasDenied] = [0, 0, false];
  const redraw = () => last && update(body, show(last.result));

  async function reload() {
    const own = ++begun;
    try {
      const result = await load((text) => last ?? update(body, loading(text)));
      if (own < shown) return;
      [shown, last, wasDenied] = [own, { result }, false];
      update(problem);
      redraw();
    } catch (error) {
      if (signal.aborted || own < shown) return;
      wasDenied = isDenied(error);
      if (wasDenied) {
        last = undefined;
        update(
          problem,
          ifDenied?.() ?? notice("info", describe(error).replace("etcdserver: permission denied: this", "This")),
        );
        return update(body);
      }
      update(
        problem,
        notice(
          "fail",
          h("span", {}, describe(error), last && " What is below may be out of date."),
          button("Try again", reload),
        ),
      );
      if (!last) update(body);
    }
  }

  (async () => {
    do {
      const began = performance.now();
      if (!wasDenied) await reload();
      if (everyMs) await pause(Math.max(everyMs, Math.min(60_000, PAUSE_FACTOR * (performance.now() - began))));
    } while (everyMs && !signal.aborted);
  })();
  return { element: h("div", { "data-owned": true }, problem, body), reload, redraw };
}
