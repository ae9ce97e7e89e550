import assert from "node:assert/strict";
import { etcdctl, isEtcd, job, put } from "../browser.js";

job("the activity page shows who calls, and a failed call with its stages and its trace", async (page, t) => {
  const writing = setInterval(() => put("/busy/writer/key", "v"), 700);
  t.after(() => clearInterval(writing));
  await page.visit("activity");
  if (isEtcd) return void (await Promise.all([page.row("Put").first().waitFor(), page.see("Needs Quorate")]));
  await page.see("root", page.row("/busy/writer/", page.card("Callers")));
  await page.getByLabel("prefix").click();
  await page.getByRole("columnheader", { name: "Prefix" }).waitFor({ state: "detached" });

  assert.throws(() => etcdctl(["get", "/<i>future</i>", "--rev=99999999"]));
  await page.getByRole("link", { name: "failed" }).click();
  const failed = page.row("/<i>future</i>");
  await Promise.all([
    page.see("future revision", failed),
    failed.locator(".stages span").first().waitFor({ state: "attached" }),
  ]);
  assert.match(
    await failed.getByRole("link", { name: "Trace" }).getAttribute("href"),
    /^http:\/\/jaeger\.invalid\/trace\/[0-9a-f]{32}$/,
  );
});
