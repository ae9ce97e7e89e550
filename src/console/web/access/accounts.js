// Users, roles and what they permit.

import { Code, ask, hasCode } from "../api.js";
import { rangeOf } from "../bytes.js";
import { state } from "../state.js";

export const ROOT = "root";

/** An empty end means one key. @typedef {{ type: string, start: Bytes, end: Bytes }} Permission */
/** @typedef {{ name: string, roles: string[] }} User */
/** @typedef {{ name: string, permissions: Permission[] }} Role */
/** @typedef {{ isEnabled: boolean, isWhole: boolean, users: User[], roles: Role[] }} Accounts */

/** Without the root role, a user sees only itself and its own roles. @type {() => Promise<Accounts>} */
export async function loadAccounts() {
  const listed = await ask("etcdserverpb.Auth/UserList").catch((error) =>
    hasCode(error, Code.permissionDenied) ? undefined : Promise.reject(error),
  );
  const names = listed ? (listed.users ?? []) : [state.session.user ?? ""];
  const users = await inBatches(names, async (name) => ({
    name,
    roles: (await ask("etcdserverpb.Auth/UserGet", { name })).roles ?? [],
  }));
  const roleNames = listed
    ? ((await ask("etcdserverpb.Auth/RoleList")).roles ?? [])
    : users.flatMap((user) => user.roles);
  const roles = await inBatches(roleNames, async (name) => {
    const { perm = [] } = name === ROOT ? {} : await ask("etcdserverpb.Auth/RoleGet", { role: name });
    return {
      name,
      permissions: perm.map(({ permType = "READ", key = "", range_end = "" }) => ({
        type: permType,
        start: atob(key),
        end: atob(range_end),
      })),
    };
  });
  return {
    isEnabled: !listed || Boolean((await ask("etcdserverpb.Auth/AuthStatus")).enabled),
    isWhole: Boolean(listed),
    users,
    roles,
  };
}

/** A browser refuses thousands of requests at once. @type {<T>(names: string[], load: (name: string) => Promise<T>) => Promise<T[]>} */
async function inBatches(names, load) {
  const all = [];
  const step = 50;
  for (let at = 0; at < names.length; at += step)
    all.push(...(await Promise.all(names.slice(at, at + step).map(load))));
  return all;
}

/** @type {(permission: Permission, key: Bytes) => boolean} */
export const covers = ({ start, end }, key) => (end ? start <= key && (end === "\0" || key < end) : start === key);

/** @type {(permission: Permission) => Bytes | undefined} */
export const prefixOf = ({ start, end }) =>
  start <= "\0" && end === "\0" ? "" : rangeOf(start).end === end ? start : undefined;
