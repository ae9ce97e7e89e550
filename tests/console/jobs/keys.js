import assert from "node:assert/strict";
import { etcdctl, isEtcd, job, put, stored } from "../browser.js";

const item = (page, name) => page.getByRole("treeitem").filter({ has: page.getByText(name, { exact: true }) });
const value = (page) => page.getByLabel("Value", { exact: true });

function putMany(keys) {
  for (let at = 0; at < keys.length; at += 128)
    etcdctl(
      ["txn"],
      `\n${keys
        .slice(at, at + 128)
        .map((key) => `put ${key} v\n`)
        .join("")}\n\n`,
    );
}

job("the tree pages, passes over a large folder, searches, follows changes and obeys the keyboard", async (page) => {
  putMany(
    Array.from({ length: 620 }, (_, n) => `/tree/large/${String(n).padStart(3, "0")}`).concat(
      "/tree/small/a",
      "/tree/small/b",
    ),
  );
  await page.visit("keys");
  await page.getByLabel("Prefix").fill("/tree/");
  await page.card("Details").getByRole("heading", { name: "/tree/" }).waitFor();
  await page.see("620", item(page, "large/"));
  await item(page, "large/").focus();
  for (const key of ["ArrowDown", "ArrowRight"]) await page.keyboard.press(key);
  await item(page, "b").waitFor();
  for (const key of ["End", "Enter"]) await page.keyboard.press(key);
  await page.see("/tree/small/b", page.card("Details"));

  put("/tree/small/c", "v");
  put("/tree/small/b", "changed live");
  etcdctl(["del", "/tree/small/a"]);
  await Promise.all([
    item(page, "c").waitFor(),
    item(page, "a").waitFor({ state: "detached" }),
    page.see("changed live"),
  ]);
  await page.reload();
  await page.getByRole("treeitem", { name: "b", selected: true }).waitFor();

  await item(page, "large/").click();
  await item(page, "Show more").click();
  await item(page, "399").waitFor();
  assert.equal(await item(page, "400").count(), 0);
  await page.visit("keys?prefix=/tree/&key=/tree/large/619");
  await page.getByRole("treeitem", { name: "619", selected: true }).waitFor();
  await page.getByLabel("Prefix").fill("/tree/none");
  await page.see("No key begins with this.");
});

job("any bytes are shown as text, and come back unchanged from an edit", async (page) => {
  const all = String.fromCharCode(...Array(256).keys());
  const [key, shownKey] = [
    "/bytes/<img src=x>\xff\0\n%41&#?\\\xe2\x80\xae",
    String.raw`/bytes/<img src=x>\xff\x00\x0a%41&#?\\\xe2\x80\xae`,
  ];
  await page.visit("keys?prefix=/bytes/");
  await page.press("New key");
  await page.dialog.getByLabel("Key").fill(shownKey);
  await page.press("Hex");
  await value(page.dialog).fill(Buffer.from(all, "latin1").toString("hex"));
  await page.confirm("Create");
  assert.deepEqual(stored("--prefix", "/bytes/"), [[key, all]]);
  await page.reload();
  await page.see(shownKey, page.card("Details"));
  await page.see("000000f0  f0 f1");

  for (const [index, bytes] of [
    all,
    "a\r\nb\r",
    "\n<b>\\x41</b>\t\n",
    "\xef\xbb\xbfbom",
    "\xed\xa0\x80\xc0\xaf",
    "\xf0\x9f\x98\x80",
  ].entries()) {
    put(`/edited/${index}`, bytes);
    await page.visit(`keys?prefix=/edited/&key=/edited/${index}`);
    await page.see(`/edited/${index}`, page.card("Details"));
    await page.press("Edit");
    for (const spelling of index % 2 ? [] : ["Hex", "Escaped", "Text"]) await page.press(spelling);
    await page.confirm("Save");
    await page.see(/^Version2$/);
    assert.deepEqual(stored(`/edited/${index}`), [[`/edited/${index}`, bytes]]);
    assert.equal(await page.locator("main img, main b").count(), 0);
  }
});

job("formatted JSON keeps large numbers and repeated names", async (page) => {
  put("/json", '{"n":12345678901234567890,"n":1.0,"s":"a, {b}: \\"c\\"","e":[ ]}');
  await page.visit("keys?key=/json");
  assert.equal(
    await value(page).innerText(),
    '{\n  "n": 12345678901234567890,\n  "n": 1.0,\n  "s": "a, {b}: \\"c\\"",\n  "e": []\n}',
  );
});

job("a change made meanwhile is neither overwritten nor deleted, and an edit keeps the lease", async (page) => {
  const lease = etcdctl(["lease", "grant", "3600"]).split(" ")[1];
  put("/race/key", "first", `--lease=${lease}`);
  await page.visit("keys?prefix=/race/&key=/race/key");
  await page.press("Edit");
  await value(page.dialog).fill("mine");
  put("/race/key", "theirs", "--ignore-lease");
  await page.press("Save");
  await page.see("theirs", page.dialog);
  await page.press("Save");
  assert.deepEqual(stored("/race/key"), [["/race/key", "theirs"]]);
  await page.getByLabel("Replace the newer value").check();
  await page.confirm("Save");
  await page.see("mine");
  assert.match(etcdctl(["lease", "timetolive", "--keys", lease]), /race\/key/);

  await page.press("Delete");
  put("/race/key", "again");
  await page.press("Delete", page.dialog);
  await page.see("changed meanwhile");
  await page.confirm("Cancel");

  await page.visit("keys?prefix=/race/");
  await page.press("New key");
  await page.dialog.getByLabel("Key").fill("/race/key");
  await page.press("Create");
  await page.see("exists already");
  await page.confirm("Cancel");

  await page.press("Delete all");
  await page.see("Delete 1 key?");
  put("/race/other", "new");
  await page.press("Delete 1 key");
  await page.see("none was deleted");
  await page.confirm("Cancel");
  assert.deepEqual(stored("--prefix", "/race/").flat(), ["/race/key", "again", "/race/other", "new"]);
  await page.press("Delete all");
  await page.confirm("Delete 2 keys");
  assert.deepEqual(stored("--prefix", "/race/"), []);
});

job("the history says who and when, compares any two versions and reverts, also at a compaction", async (page) => {
  const write = (text) => JSON.parse(put("/history", text, "-w", "json")).header.revision;
  write("compacted");
  const first = write("kept\none");
  etcdctl(["compact", String(JSON.parse(put("/other", "v", "-w", "json")).header.revision)]);
  const [, last] = [write("kept\ntwo"), write("kept\nthree")];
  await page.visit("keys?key=/history&tab=history");
  await page.see(isEtcd ? "etcd does not keep who" : /root.*127\.0\.0\.1/);
  await page.see("two", page.locator(".removed"));
  await page.getByLabel(`Compare from ${first}`, { exact: true }).click();
  await page.see(`From revision ${first} to ${last}`);
  await Promise.all([page.see("one", page.locator(".removed")), page.see("three", page.locator(".added"))]);
  await page.press(
    "Revert",
    page.getByRole("row").filter({ has: page.getByLabel(`Compare from ${first}`, { exact: true }) }),
  );
  await page.confirm("Revert");
  assert.deepEqual(stored("/history"), [["/history", "kept\none"]]);
});

job(
  "a deleted key comes back from its history",
  async (page) => {
    put("/deleted", "wanted");
    await page.visit("keys?key=/deleted");
    await page.press("Delete");
    await page.confirm("Delete");
    await page.see("This key does not exist.");
    await page.getByRole("link", { name: "History" }).click();
    await page.press("Revert");
    await page.confirm("Revert");
    assert.deepEqual(stored("/deleted"), [["/deleted", "wanted"]]);
  },
  { skip: isEtcd && "etcd lists no versions of a deleted key" },
);

job("a Secret in JSON is hidden, a final space is shown, and a question ends with its view", async (page) => {
  put("/plain ", '{"apiVersion":"v1","kind":"Secret","data":{"a":"aHVudGVy"}}');
  await page.visit("keys?key=/plain%20");
  await Promise.all([page.see("This is a Secret."), page.see(String.raw`/plain\x20`, page.card("Details"))]);
  assert.doesNotMatch(await page.content(), /aHVudGVy/);
  await page.press("Delete");
  await page.goBack();
  await page.dialog.waitFor({ state: "detached" });
});
