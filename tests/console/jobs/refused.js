import { etcdctl, job } from "../browser.js";

job("credentials that stop working are not taken for an outage", async (page) => {
  await page.visit("cluster");
  await page.see("1 of 1 up");
  etcdctl(["user", "add", "root:secret"]);
  etcdctl(["auth", "enable"]);
  await page.see("refuses the console's credentials", page.locator(".warning"));
  await Promise.all([page.see("no access", page.card("Members")), page.see("refuses", page.card("Checks"))]);
});
