// Asks before a change is made, and shows its error without losing what was typed.

import { h, update } from "./dom.js";
import { describe } from "./live.js";
import { button, notice } from "./widgets.js";

/**
 * Resolves to whether the change was made. `submit` returns false to keep the dialog open.
 * @param {{ title: string, body: Child, action: string, destroys?: boolean, isWide?: boolean, isEdited?: () => boolean,
 *   submit: () => Promise<unknown> }} question
 * @returns {Promise<boolean>}
 */
export function askToChange({ title, body, action, destroys, isWide, isEdited, submit }) {
  const problem = h("div");
  const confirm = h("button", { class: destroys ? "danger solid" : "primary" }, action);
  const cancel = button("Cancel", () => dialog.close());
  let isBusy = false;

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (isBusy) return;
    isBusy = true;
    update(problem);
    confirm.setAttribute("aria-disabled", "true");
    try {
      if ((await submit()) !== false) dialog.close("done");
    } catch (error) {
      update(problem, notice("fail", describe(error)));
    }
    isBusy = false;
    confirm.removeAttribute("aria-disabled");
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key !== "Escape" || !(isBusy || isEdited?.())) return;
    event.preventDefault();
    if (!isBusy) update(problem, notice("info", "Cancel throws your edit away."));
  }
  const onNavigation = () => isBusy || isEdited?.() || dialog.close();
  addEventListener("hashchange", onNavigation);
  const form = h(
    "form",
    { onsubmit },
    h("h2", {}, title),
    h("div", { class: "body" }, body),
    problem,
    h("footer", {}, cancel, confirm),
  );
  const dialog = h("dialog", { class: isWide && "wide", "aria-label": title, onkeydown }, form);
  document.body.append(dialog);
  dialog.showModal();
  if (destroys) cancel.focus();
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      removeEventListener("hashchange", onNavigation);
      dialog.remove();
      resolve(dialog.returnValue === "done");
    }),
  );
}

/** For a button that must look something up before it can ask. @type {(work: () => Promise<unknown>) => () => Promise<void>} */
export const reportingErrors = (work) => async () => {
  try {
    await work();
  } catch (error) {
    const close = button("Close", () => dialog.close());
    /** @type {HTMLDialogElement} */
    const dialog = h(
      "dialog",
      { onclose: () => dialog.remove() },
      h("form", {}, notice("fail", describe(error)), h("footer", {}, close)),
    );
    document.body.append(dialog);
    dialog.showModal();
  }
};
