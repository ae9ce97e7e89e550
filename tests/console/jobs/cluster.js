import assert from "node:assert/strict";
import { isEtcd, job, put } from "../browser.js";

job("the cluster page shows members, checks, charts and actors", async (page) => {
  await page.visit("cluster");
  await page.row("leader", page.card("Members")).waitFor();
  await page.row("follower", page.card("Members")).nth(1).waitFor();
  await page.see(/on 3 members/, page.row("hashes", page.card("Checks")));
  await page.see(/p99/, page.row("fsync", page.card("Checks")));
  put("/charted", "1");
  await page
    .getByRole("figure", { name: "Log fsync, p99" })
    .locator('path.line[d^="M"]')
    .first()
    .waitFor({ state: "attached" });
  await page.see(isEtcd ? "Needs Quorate" : "raft node", page.card("Actors"));
  assert(!page.url().includes("token"));
});

job("without the token a page says which address to open, and shows nothing", async (page) => {
  await page.evaluate(() => localStorage.clear());
  await page.reload();
  await page.see("Open the whole address");
  assert.equal(await page.locator("main").innerText(), "");
});

job("no page is wider than a narrow window, and the theme is remembered", async (page) => {
  await page.setViewportSize({ width: 380, height: 700 });
  for (const name of ["cluster", "keys?key=/charted", "space", "activity", "leases", "access"]) {
    await page.visit(name);
    await page.waitForFunction(() => document.querySelector(".card") && !document.querySelector(".loading"));
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380, name);
  }
  const ground = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const light = await ground();
  await page.press("Switch between light and dark");
  await page.reload();
  assert.notEqual(await ground(), light);
});
