import assert from "node:assert/strict";
import { etcdctl, isEtcd, job, put, startEtcdctl, stored } from "../browser.js";

job("an election shows who leads and who waits, and revoking a lease says how many keys go", async (page, t) => {
  await page.visit("leases");
  const leader = startEtcdctl(t, "elect", "/election", "first-candidate");
  await page.see("holds", page.row("first-candidate"));
  startEtcdctl(t, "elect", "/election", "second-candidate");
  await page.see("waits", page.row("second-candidate"));
  await page.see(isEtcd ? "needs Quorate" : "root", page.row("second-candidate"));
  leader.kill("SIGINT");
  await page.see("holds", page.row("second-candidate"));

  const lease = etcdctl(["lease", "grant", "7200"]).split(" ")[1];
  for (const name of ["a", "b", "c"]) put(`/leased/${name}`, "v", `--lease=${lease}`);
  await page.visit("keys?key=/leased/a");
  await page.getByRole("link", { name: lease }).click();
  await Promise.all([page.see("of 2 h"), page.see("/leased/c")]);
  await page.press("Revoke");
  await page.see("delete 3 keys?");
  await page.confirm("Revoke");
  await page.see("There is no such lease.");
  assert.deepEqual(stored("--prefix", "/leased/"), []);
});
