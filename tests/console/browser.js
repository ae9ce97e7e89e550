// What the jobs in jobs/ share: Chromium on a running console, and etcdctl on its cluster. tests/compat/console starts
// both, and gives their addresses in CONSOLE_ADDRESS and in etcdctl's own variables.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { after, test } from "node:test";
import { chromium } from "playwright-core";

export const PATIENCE_MS = Number(process.env.CONSOLE_PATIENCE_MS ?? 60_000);
export const isEtcd = process.env.CONSOLE_STORE === "etcd";
const [base, token] = process.env.CONSOLE_ADDRESS.split("#");
const program = execFileSync("sh", ["-c", 'command -v "${CHROMIUM:-chromium}"'], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath: program, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

/** Its output is bytes, one to a character. */
export const etcdctl = (words, input = "", variables = {}) =>
  execFileSync(`${process.env.COMPAT_BIN}/etcdctl`, words, {
    input: Buffer.from(input, "latin1"),
    encoding: "latin1",
    maxBuffer: Infinity,
    stdio: "pipe",
    env: { ...process.env, ...variables },
  });
export const quorate = (...words) => execFileSync(process.env.QUORATE_BIN, words, { encoding: "utf8" });
export const put = (key, value, ...flags) => etcdctl(["put", ...flags, "--", key], value);

/** Pairs of bytes. */
export const stored = (...words) =>
  (JSON.parse(etcdctl(["get", "-w", "json", ...words])).kvs ?? []).map(({ key, value }) => [
    atob(key),
    atob(value ?? ""),
  ]);

export function startEtcdctl(t, ...words) {
  const child = spawn(`${process.env.COMPAT_BIN}/etcdctl`, words, { stdio: "ignore" });
  t.after(() => child.kill("SIGKILL"));
  return child;
}

export async function open(view, options = {}) {
  const page = await browser.newPage({ viewport: { width: 1360, height: 900 }, ignoreHTTPSErrors: true, ...options });
  page.setDefaultTimeout(PATIENCE_MS);
  page.faults = [];
  page.on("pageerror", (error) => page.faults.push(error.stack));
  page.on(
    "console",
    (message) => /Content Security Policy|Trusted/.test(message.text()) && page.faults.push(message.text()),
  );
  page.visit = (next) => page.goto(`${base}#/${next}`);
  page.see = (text, within = page) => within.getByText(text).first().waitFor();
  page.press = (name, within = page) => within.getByRole("button", { name, exact: true }).first().click();
  page.card = (name) => page.getByRole("region", { name, exact: true });
  page.row = (text, within = page) => within.getByRole("row").filter({ hasText: text });
  page.dialog = page.getByRole("dialog");
  page.confirm = async (name) => (await page.press(name, page.dialog), page.dialog.waitFor({ state: "detached" }));
  await page.goto(`${base}#${token}`);
  await page.getByRole("link", { name: "Keys", exact: true }).waitFor();
  await page.visit(view);
  return page;
}

/** A test with a page of its own. It also fails if a script throws, or breaks the security policy. */
export function job(name, body, options = {}) {
  test(name, options, async (t) => {
    const page = await open("nowhere");
    t.after(() => page.close());
    await body(page, t).catch(async (error) => {
      t.diagnostic(`${page.faults.join("\n")}\n${(await page.locator("body").innerText()).slice(0, 3000)}`);
      throw error;
    });
    assert.deepEqual(page.faults, []);
  });
}
