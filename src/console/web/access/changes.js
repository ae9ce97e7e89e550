// The dialogs that change users and roles.

import { ask } from "../api.js";
import { escapeName, rangeOf, unescape } from "../bytes.js";
import { askToChange } from "../dialog.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { state } from "../state.js";
import { field, keyText, muted, named, notice, textInput } from "../widgets.js";
import { ROOT, prefixOf } from "./accounts.js";

/** @typedef {import("./accounts.js").User} User */
/** @typedef {import("./accounts.js").Role} Role */
/** @typedef {import("./accounts.js").Permission} Permission */

/** @type {Record<string, string>} */
export const RIGHTS = { READ: "read", WRITE: "write", READWRITE: "read and write" };

/** @type {(permission: Permission) => Child} */
export function keysOf(permission) {
  const [{ start, end }, prefix] = [permission, prefixOf(permission)];
  if (!end) return keyText(start);
  if (prefix !== undefined) return prefix ? [keyText(prefix), muted("…")] : "all keys";
  return [keyText(start), end === "\0" ? muted(" and all after it") : [muted(" up to "), keyText(end)]];
}

/** @type {(user: User) => Child} */
const ownUserWarning = (user) =>
  user.name === state.session.user &&
  notice("warn", "This is the console's own user, so the console may lose its access.");
/** @type {(choices: [value: string, text: string][]) => HTMLSelectElement} */
const select = (choices) =>
  h(
    "select",
    { required: true },
    choices.map(([value, text]) => h("option", { value }, text)),
  );

/** @type {(title: string, action: string, body: Child, submit: () => Promise<unknown>) => Promise<boolean>} */
const askToDestroy = (title, action, body, submit) => askToChange({ title, action, body, destroys: true, submit });

/** @param {{ isRequired: boolean, hint?: string }} options */
function passwordFields({ isRequired, hint }) {
  const input = () => h("input", { type: "password", autocomplete: "new-password", required: isRequired });
  const [first, second] = [input(), input()];
  const read = () => {
    if (first.value !== second.value) throw new Error("The two passwords differ.");
    return first.value;
  };
  return { body: [field("Password", first, hint), field("The same again", second)], read };
}

export function addUser() {
  const [name, password] = [
    textInput({ required: true }),
    passwordFields({ isRequired: false, hint: "Without one, the user needs a client certificate." }),
  ];
  const submit = () =>
    ask("etcdserverpb.Auth/UserAdd", {
      name: name.value,
      password: password.read(),
      options: { no_password: !password.read() },
    });
  return askToChange({ title: "New user", body: [field("Name", name), password.body], action: "Create", submit });
}

/** @type {(user: User) => Promise<boolean>} */
export function changePassword(user) {
  const password = passwordFields({ isRequired: true });
  const body = [
    h("p", {}, "The present password of ", named(user.name), " stops working."),
    ownUserWarning(user),
    password.body,
  ];
  return askToChange({
    title: "Change a password",
    body,
    action: "Change",
    submit: () => ask("etcdserverpb.Auth/UserChangePassword", { name: user.name, password: password.read() }),
  });
}

/** @type {(user: User) => Promise<boolean>} */
export const deleteUser = (user) =>
  askToDestroy(
    "Delete 1 user?",
    "Delete",
    [
      h("p", {}, named(user.name), `, who has ${counted(user.roles.length, "role")}, can then no longer log in.`),
      ownUserWarning(user),
    ],
    () => ask("etcdserverpb.Auth/UserDelete", { name: user.name }),
  );

/** @type {(user: User, roles: Role[]) => Promise<boolean>} */
export function grantRole(user, roles) {
  const others = new Set(
    [...roles.map((role) => role.name).filter((name) => name !== ROOT), ROOT].filter(
      (name) => !user.roles.includes(name),
    ),
  );
  const role = select([
    ["", "Choose…"],
    ...[...others].map((name) => /** @type {[string, string]} */ ([name, escapeName(name)])),
  ]);
  const body = [h("p", {}, "For ", named(user.name)), field("Role", role)];
  return askToChange({
    title: "Give a role",
    body,
    action: "Give",
    submit: () => ask("etcdserverpb.Auth/UserGrantRole", { user: user.name, role: role.value }),
  });
}

/** @type {(user: User, role: string) => Promise<boolean>} */
export const revokeRole = (user, role) =>
  askToDestroy(
    "Take away 1 role?",
    "Take away",
    [h("p", {}, named(user.name), " loses what ", named(role), " permits."), ownUserWarning(user)],
    () => ask("etcdserverpb.Auth/UserRevokeRole", { name: user.name, role }),
  );

export function addRole() {
  const name = textInput({ required: true });
  return askToChange({
    title: "New role",
    body: field("Name", name),
    action: "Create",
    submit: () => ask("etcdserverpb.Auth/RoleAdd", { name: name.value }),
  });
}

/** @type {(role: Role, holders: number) => Promise<boolean>} */
export const deleteRole = ({ name, permissions }, holders) =>
  askToDestroy(
    "Delete 1 role?",
    "Delete",
    h(
      "p",
      {},
      named(name),
      ` has ${counted(permissions.length, "permission")}, and is taken from ${counted(holders, "user")}.`,
    ),
    () => ask("etcdserverpb.Auth/RoleDelete", { role: name }),
  );

/** @type {(role: string) => Promise<boolean>} */
export function grantPermission(role) {
  const [type, start, end] = [
    select(Object.entries(RIGHTS)),
    textInput({ class: "code", required: true }),
    textInput({ class: "code" }),
  ];
  const scope = select([
    ["prefix", "the keys that begin with a prefix"],
    ["key", "one key"],
    ["range", "a range"],
    ["all", "all keys"],
  ]);
  const [startField, endField] = [
    field("Key or prefix", start),
    field("End", end, "It is not part of the range. Leave it empty for all later keys."),
  ];
  const showFields = () =>
    ([startField.hidden, start.required, endField.hidden] = [
      scope.value === "all",
      scope.value !== "all",
      scope.value !== "range",
    ]);
  scope.addEventListener("change", showFields);
  showFields();
  function submit() {
    const key = scope.value === "all" ? "" : unescape(start.value);
    const range =
      scope.value === "key"
        ? { start: key, end: "" }
        : scope.value === "range"
          ? { start: key, end: unescape(end.value) || "\0" }
          : rangeOf(key);
    return ask("etcdserverpb.Auth/RoleGrantPermission", {
      name: role,
      perm: { permType: type.value, key: btoa(range.start), range_end: btoa(range.end) },
    });
  }
  return askToChange({
    title: "Give a permission",
    body: [h("p", {}, "For the role ", named(role)), field("May", type), field("What", scope), startField, endField],
    action: "Give",
    submit,
  });
}

/** @type {(role: string, permission: Permission, holders: number) => Promise<boolean>} */
export const revokePermission = (role, permission, holders) =>
  askToDestroy(
    "Take away 1 permission?",
    "Take away",
    h(
      "p",
      {},
      named(role),
      `, a role of ${counted(holders, "user")}, may then no longer ${RIGHTS[permission.type]} `,
      keysOf(permission),
    ),
    () =>
      ask("etcdserverpb.Auth/RoleRevokePermission", {
        role,
        key: btoa(permission.start),
        range_end: btoa(permission.end),
      }),
  );
