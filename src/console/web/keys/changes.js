// The dialogs that change keys. None overwrites or deletes what its user has not seen.

import { escape, unescape } from "../bytes.js";
import { askToChange } from "../dialog.js";
import { h, update } from "../dom.js";
import { counted, size } from "../format.js";
import { field, keyText, notice, textInput } from "../widgets.js";
import { valueEditor } from "./editor.js";
import { identify } from "./kubernetes.js";
import { countUnder, get, put, remove, removeUnder, valueOf } from "./store.js";
import { compare, differenceView } from "./value.js";

/** @typedef {import("./store.js").Stored} Stored */

const CHANGED_MEANWHILE = "The key has changed meanwhile, so nothing was done. Cancel, and look at it again.";

/** Resolves to the new key. @type {(prefix: Bytes) => Promise<Bytes | undefined>} */
export async function createKey(prefix) {
  const [name, editor] = [textInput({ class: "code", required: true, value: escape(prefix) }), valueEditor("")];
  name.setSelectionRange(name.value.length, name.value.length);
  const submit = async () => {
    if (!(await put(unescape(name.value), editor.read(), undefined)))
      throw new Error("This key exists already, and was left as it is.");
  };
  const body = [field("Key", name, "Write \\xNN for any byte, and \\\\ for a backslash."), editor.element];
  const isMade = await askToChange({
    title: "New key",
    body,
    action: "Create",
    isWide: true,
    isEdited: editor.isEdited,
    submit,
  });
  return isMade ? unescape(name.value) : undefined;
}

/** @type {(key: Bytes, opened: Stored) => Promise<boolean>} */
export function editKey(key, opened) {
  const [editor, conflict] = [valueEditor(opened.value), h("div")];
  /** @type {Stored | undefined} */
  let seen = opened;
  async function submit() {
    if (await put(key, editor.read(), seen)) return true;
    const newer = await get(key);
    const theirs = newer && differenceView(await compare(opened.value, newer.value));
    const cause = newer
      ? `The key was changed meanwhile, at revision ${newer.modified}, as shown below.`
      : "The key was deleted meanwhile.";
    // The form cannot be sent again until this is ticked, so a second Enter or click decides nothing.
    const consent = h("input", { type: "checkbox", required: true });
    const choice = h("label", { class: "row tight" }, consent, newer ? "Replace the newer value" : "Create it again");
    update(
      conflict,
      h(
        "div",
        { class: "stack", "data-owned": true },
        notice("warn", `${cause} Your edit has not been saved.`),
        theirs,
        choice,
      ),
    );
    consent.focus();
    seen = newer;
    return false;
  }
  const warning =
    identify(opened.value) && notice("warn", "A change made here skips Kubernetes' validation. Prefer kubectl.");
  return askToChange({
    title: "Edit a value",
    body: [h("p", {}, keyText(key)), warning, editor.element, conflict],
    action: "Save",
    isWide: true,
    isEdited: editor.isEdited,
    submit,
  });
}

/** @type {(key: Bytes, seen: Stored) => Promise<boolean>} */
export const deleteKey = (key, seen) =>
  askToChange({
    title: "Delete 1 key?",
    body: [h("p", {}, keyText(key)), h("p", {}, `Its value has ${size(seen.value.length)}.`)],
    action: "Delete",
    destroys: true,
    submit: async () => {
      if (!(await remove(key, seen))) throw new Error(CHANGED_MEANWHILE);
    },
  });

/** @type {(prefix: Bytes) => Promise<boolean>} */
export async function deleteFolder(prefix) {
  const { keys, revision } = await countUnder(prefix);
  if (!keys) throw new Error("There are no keys to delete.");
  return askToChange({
    title: `Delete ${counted(keys, "key")}?`,
    body: [
      h("p", {}, "All that begin with ", keyText(prefix)),
      h("p", {}, "If any is written before you confirm, none is deleted."),
    ],
    action: `Delete ${counted(keys, "key")}`,
    destroys: true,
    submit: async () => {
      if (!(await removeUnder(prefix, revision)))
        throw new Error("Some of these keys have been written meanwhile, so none was deleted. Cancel, and look again.");
    },
  });
}

/** @type {(key: Bytes, version: import("./store.js").Version, secrecy: import("./pane.js").Secrecy) => Promise<boolean>} */
export async function revertKey(key, version, secrecy) {
  const [seen, value] = await Promise.all([get(key), valueOf(key, version)]);
  const effect = seen
    ? `This replaces the present ${size(seen.value.length)} with a new version of ${size(value.length)}.`
    : `This creates the key again, with ${size(value.length)} and no lease.`;
  const difference =
    !secrecy.hides(value, seen?.value ?? "") && differenceView(await compare(seen?.value ?? "", value));
  return askToChange({
    title: `Revert to revision ${version.revision}?`,
    body: [h("p", {}, keyText(key)), h("p", {}, effect), difference],
    action: "Revert",
    destroys: true,
    isWide: true,
    submit: async () => {
      if (!(await put(key, value, seen))) throw new Error(CHANGED_MEANWHILE);
    },
  });
}
