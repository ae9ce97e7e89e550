import assert from "node:assert/strict";
import { etcdctl, job } from "../browser.js";

job("a user, a role and a permission are made, take effect, answer who may, and are removed", async (page) => {
  const [user, type] = ["<b>ann</b>", (label, text) => page.dialog.getByLabel(label, { exact: true }).fill(text)];
  const putAs = (password, key) => etcdctl(["put", key, "v"], "", { ETCDCTL_USER: `${user}:${password}` });
  await page.visit("access");
  await page.press("New role");
  await type("Name", "writers");
  await page.confirm("Create");
  await page.press("Give writers a permission");
  await page.dialog.getByLabel("May").selectOption("write");
  await type("Key or prefix", "/written/");
  await page.confirm("Give");
  await page.press("New user");
  await type("Name", user);
  await type("Password", "one");
  await page.press("Create");
  await page.see("passwords differ");
  await type("The same again", "one");
  await page.confirm("Create");
  await page.press(`Give ${user} a role`);
  await page.dialog.getByLabel("Role").selectOption("writers");
  await page.confirm("Give");
  putAs("one", "/written/a");
  assert.throws(() => putAs("one", "/written0"), /permission denied/);

  await page.getByLabel("Filter").pressSequentially("ann");
  await page.row("shop", page.card("Users")).waitFor({ state: "detached" });
  assert.equal(await page.getByLabel("Filter").inputValue(), "ann");
  await page.getByLabel("Filter").clear();

  const answer = page.card("Who may read or write this key?");
  await answer.getByLabel("Key").fill("/written/a");
  await page.keyboard.press("Enter");
  assert.match(await page.row(user, answer).innerText(), /no\s+yes\s+role writers/);
  await page.visit("access?key=/written0");
  await page.row(user, answer).waitFor({ state: "detached" });

  await page.press("Password", page.row(user));
  for (const label of ["Password", "The same again"]) await type(label, "two");
  await page.confirm("Change");
  await page.press("Take /written/ from writers");
  await page.see("a role of 1 user");
  await page.confirm("Take away");
  assert.throws(() => putAs("two", "/written/a"), /permission denied/);
  await page.press(`Take role writers from ${user}`);
  await page.confirm("Take away");
  for (const [name, card] of [
    [user, "Users"],
    ["writers", "Roles"],
  ]) {
    await page.press("Delete", page.row(name, page.card(card)));
    await page.confirm("Delete");
  }
  assert.doesNotMatch(etcdctl(["user", "list"]) + etcdctl(["role", "list"]), /ann|writers/);
});
