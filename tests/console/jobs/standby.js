import { job } from "../browser.js";

job("a standby says so on every page, and shows its progress", async (page) => {
  await page.see("is made in its source");
  await page.visit("cluster");
  for (const text of ["following", /^answers$/, "0 revisions", "127.0.0.1"]) await page.see(text, page.card("Standby"));
});
