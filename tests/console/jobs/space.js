import assert from "node:assert/strict";
import { isEtcd, job, put, quorate } from "../browser.js";

job("the treemap's areas are in proportion, and lead to the keys", async (page) => {
  for (const key of ["big/1", "big/2", "big/3", "little/1"]) put(`/space/${key}`, "v".repeat(10_000));
  if (!isEtcd) quorate("limit", "set", "--prefix=/space/", "--keys=5", "--bytes=1MB");
  await page.visit("space?prefix=/space/");
  const tile = (name) => page.getByRole("group", { name: "Treemap" }).getByRole("link", { name });
  const [big, little] = [await tile("big/").boundingBox(), await tile("little/").boundingBox()];
  assert.equal(Math.round((big.width * big.height) / (little.width * little.height)), 3);
  await page.see(isEtcd ? "Needs Quorate" : "4 of 5", page.card("Limits"));
  await tile("big/").click();
  await tile("keys directly here").click();
  await page.getByRole("treeitem", { name: "3" }).waitFor();
});
