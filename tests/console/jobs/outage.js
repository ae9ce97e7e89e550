import { job, put } from "../browser.js";

const members = process.env.CONSOLE_MEMBER_PIDS.split(",").map(Number);

job("it stays useful with a member down and without a quorum, and recovers", async (page, t) => {
  const resume = () => members.forEach((pid) => process.kill(pid, "SIGCONT"));
  t.after(resume);
  put("/outage/key", "written before");
  await page.visit("cluster");
  await page.see("3 of 3 up");

  process.kill(members[0], "SIGSTOP");
  await page.row("down", page.card("Members")).waitFor();
  await page.row("leader", page.card("Members")).waitFor();
  await page.see("Start the member", page.card("Checks"));

  process.kill(members[1], "SIGSTOP");
  await page.see("The cluster has no leader");
  await page.see("1 of 3 up");
  await page.visit("keys?prefix=/outage/&key=/outage/key");
  await page.see("written before");
  await page.getByRole("treeitem", { name: "key" }).waitFor();

  resume();
  await page.see("3 of 3 up");
  await page.getByText("The cluster has no leader").waitFor({ state: "detached" });
  put("/outage/key", "written after");
  await page.see("written after");
});
