// A real kube-apiserver has stored these objects.

import assert from "node:assert/strict";
import { job } from "../browser.js";

job("an object shows its kind, name and fields", async (page) => {
  await page.visit("keys?key=/registry/deployments/default/shown");
  const fields = await page.getByLabel("Value").innerText();
  assert.match(await page.locator(".toolbar").innerText(), /Deployment\s+default\/shown\s+apps\/v1/);
  for (const line of [
    /replicas: 3/,
    /labels:\n +app: shown/,
    /- name: shop\n +image: shop:1/,
    /maxSurge: 25%/,
    /creationTimestamp: 20\d\d-/,
  ])
    assert.match(fields, line);
  assert.doesNotMatch(fields, /#\d/);
});

job("a Secret is in no view until it is asked for, and hidden again on the next visit", async (page) => {
  const secret = "keys?key=/registry/secrets/default/hidden";
  for (const view of ["&as=text", "&as=hex", "&tab=history", ""]) {
    await page.visit("leases");
    await page.visit(secret + view);
    await page.see("This is a Secret.");
    assert.doesNotMatch(await page.content(), /swordfish|73 77 6f/);
    assert.equal(await page.getByRole("button", { name: "Edit" }).count(), 0);
    await page.press("Reveal");
    await page.see(view.includes("hex") ? "6b 38 73 00" : "swordfish");
  }
});
