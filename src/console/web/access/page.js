// Users, roles, and who may read or write a key.

import { escape, unescape } from "../bytes.js";
import { h } from "../dom.js";
import { describe, live } from "../live.js";
import { current, go, href } from "../route.js";
import { mayChange } from "../state.js";
import { badge, button, card, code, empty, muted, named, notice, page, row, table, textInput } from "../widgets.js";
import { ROOT, covers, loadAccounts } from "./accounts.js";
import * as changes from "./changes.js";

/** @typedef {import("./accounts.js").Accounts} Accounts */
/** @typedef {(label: string, change: () => Promise<boolean>, kind?: string, name?: string) => Child} Tool */

/** @type {(params: Params, signal: AbortSignal) => Page} */
export function accessPage({ key = "" }, signal) {
  const input = textInput({
    class: "code",
    placeholder: "/a/key",
    "aria-label": "Key",
    value: escape(key),
    oninput: () => input.setCustomValidity(""),
  });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    try {
      go(href("access", { key: unescape(input.value) }));
    } catch (error) {
      input.setCustomValidity(describe(error));
      input.reportValidity();
    }
  }
  const question = h("form", { class: "row", "data-owned": true, onsubmit }, input, h("button", {}, "Look up"));
  const filter = textInput({
    type: "search",
    placeholder: "Filter users and roles",
    "aria-label": "Filter",
    "data-owned": true,
    oninput: () => view.redraw(),
  });
  /** @type {(accounts: Accounts) => Child} */
  function show(accounts) {
    /** @type {Tool} */
    const tool = (label, change, kind = "small", name = undefined) => {
      const element = button(label, async () => (await change()) && view.reload(), kind);
      if (name) element.setAttribute("aria-label", name);
      return mayChange() && accounts.isWhole && element;
    };
    const remark = !accounts.isEnabled
      ? notice(
          "warn",
          h(
            "span",
            {},
            "Authentication is off, so anyone may do anything. ",
            code("etcdctl auth enable"),
            " turns it on.",
          ),
        )
      : !accounts.isWhole && notice("info", "Without the root role, a user sees only itself and its own roles.");
    const who = card("Who may read or write this key?", question, whoMay(accounts, current().params.key));
    return h(
      "div",
      { class: "stack" },
      h("div", { hidden: !remark }, remark),
      who,
      row(filter),
      h("div", { class: "halves" }, usersCard(accounts, tool, filter.value), rolesCard(accounts, tool, filter.value)),
    );
  }
  const view = live(signal, { load: loadAccounts, show, everyMs: 30_000 });
  return {
    element: page("Access", view.element),
    adopt: (params) => ((input.value = escape(params.key ?? "")), view.redraw(), true),
  };
}

/** @type {(accounts: Accounts, key: Bytes | undefined) => Child} */
function whoMay({ users, roles }, key) {
  if (!key) return null;
  const granted = new Map(
    roles.map(({ name, permissions }) => [name, permissions.filter((permission) => covers(permission, key))]),
  );
  const rows = users.flatMap((user) => {
    const reasons = user.roles.flatMap((role) =>
      role === ROOT
        ? [{ role, type: "READWRITE", keys: /** @type {Child} */ ("all keys") }]
        : (granted.get(role) ?? []).map((permission) => ({
            role,
            type: permission.type,
            keys: changes.keysOf(permission),
          })),
    );
    return reasons.length ? [{ user, reasons }] : [];
  });
  /** @type {(right: string) => (row: (typeof rows)[number]) => Child} */
  const may =
    (right) =>
    ({ reasons }) =>
      reasons.some(({ type }) => type.includes(right)) ? badge("yes", "ok") : muted("no");
  if (!rows.length) return empty("No user has a permission for it.");
  return table(
    [
      ["User", ({ user }) => named(user.name)],
      ["Reads", may("READ")],
      ["Writes", may("WRITE")],
      [
        "Because of",
        ({ reasons }) =>
          reasons.map(({ role, keys }) => h("div", {}, muted("role "), named(role), muted(" on "), keys)),
        "wide",
      ],
    ],
    rows,
  );
}

/** @type {(accounts: Accounts, tool: Tool, filter: string) => Child} */
function usersCard({ users, roles, isEnabled }, tool, filter) {
  /** @type {(user: import("./accounts.js").User) => Child} */
  const ownRoles = (user) =>
    row(
      user.roles.map((role) =>
        h(
          "span",
          { class: "chip" },
          named(role),
          tool("×", () => changes.revokeRole(user, role), "quiet", `Take role ${role} from ${user.name}`),
        ),
      ),
      tool("+", () => changes.grantRole(user, roles), "small", `Give ${user.name} a role`),
    );
  const list = table(
    [
      ["User", (user) => h("strong", {}, named(user.name))],
      ["Roles", ownRoles, "wide"],
      [
        "",
        (user) => [
          tool("Password", () => changes.changePassword(user)),
          !(isEnabled && user.name === ROOT) && tool("Delete", () => changes.deleteUser(user), "small danger"),
        ],
        "actions",
      ],
    ],
    users.filter((user) => [user.name, ...user.roles].some((name) => name.includes(filter))),
  );
  return card("Users", tool("New user", changes.addUser, ""), users.length ? list : empty("There are no users."));
}

/** @type {(accounts: Accounts, tool: Tool, filter: string) => Child} */
function rolesCard({ users, roles, isEnabled }, tool, filter) {
  const holders = (/** @type {string} */ role) => users.filter((user) => user.roles.includes(role)).length;
  /** @type {(role: import("./accounts.js").Role) => Child} */
  const permissions = ({ name, permissions }) =>
    name === ROOT
      ? muted("everything")
      : row(
          permissions.map((permission) => {
            const revoke = tool(
              "×",
              () => changes.revokePermission(name, permission, holders(name)),
              "quiet",
              `Take ${escape(permission.start)} from ${name}`,
            );
            return h(
              "span",
              { class: "chip" },
              h("span", {}, muted(changes.RIGHTS[permission.type], " "), changes.keysOf(permission)),
              revoke,
            );
          }),
          tool("+", () => changes.grantPermission(name), "small", `Give ${name} a permission`),
        );
  const list = table(
    [
      ["Role", (role) => h("strong", {}, named(role.name))],
      ["Permissions", permissions, "wide"],
      ["Users", (role) => holders(role.name), "number"],
      [
        "",
        (role) =>
          !(isEnabled && role.name === ROOT) &&
          tool("Delete", () => changes.deleteRole(role, holders(role.name)), "small danger"),
        "actions",
      ],
    ],
    roles.filter((role) => role.name.includes(filter)),
  );
  return card("Roles", tool("New role", changes.addRole, ""), roles.length ? list : empty("There are no roles."));
}
