// The console runs with --read-only, and with the certificate of a user who may read only under /shop/.

import assert from "node:assert/strict";
import { isEtcd, job, put } from "../browser.js";

job("a user sees what it may read, is told what needs root, and has nothing to change with", async (page) => {
  put("/shop/item", "for sale");
  put("/private", "not for the shop");
  await page.visit("keys?key=/private");
  await page.see("Permission denied", page.card("Details"));
  await page.getByRole("link", { name: "/shop/" }).click();
  await page.getByRole("treeitem", { name: "item" }).click();
  await page.see("for sale");
  assert.equal(await page.getByRole("main").getByRole("button").count(), 0);
  await page.visit("space");
  await page.getByRole("link", { name: "/shop/" }).click();
  await page.getByRole("group", { name: "Treemap" }).waitFor();
  await page.visit("access");
  await Promise.all([page.see("sees only itself"), page.see("/shop/", page.card("Roles"))]);
  await page.visit("activity");
  await page.see(isEtcd ? "Needs Quorate" : "needs a user with the root role");
});
