// The frame around the pages, and the choice of a page by the address.

import { accessPage } from "./access/page.js";
import { activityPage } from "./activity.js";
import { ask, takeToken } from "./api.js";
import { escapeName } from "./bytes.js";
import { clusterPage } from "./cluster/page.js";
import { h, update } from "./dom.js";
import { keysPage } from "./keys/page.js";
import { leasesPage } from "./leases.js";
import { describe, loading, pause } from "./live.js";
import { current, href } from "./route.js";
import { spacePage } from "./space/page.js";
import { adoptCluster, alarms, isEtcd, state } from "./state.js";
import { badge, button, empty, link, notice } from "./widgets.js";

/** @type {Map<string, [title: string, make: (params: Params, signal: AbortSignal) => Page]>} */
const PAGES = new Map([
  ["cluster", ["Cluster", clusterPage]],
  ["keys", ["Keys", keysPage]],
  ["space", ["Space", spacePage]],
  ["activity", ["Activity", activityPage]],
  ["leases", ["Leases", leasesPage]],
  ["access", ["Access", accessPage]],
]);
const REFRESH_MS = 2000;

const [navigation, summary, warning] = [
  h("nav", { "aria-label": "Pages" }),
  h("div", { class: "row" }),
  h("div", { class: "warning" }),
];
const main = h("main", { tabindex: -1 }, loading());
/** @type {{ name: string, page: Page, ending: AbortController } | undefined} */
let shown;

function showPage() {
  if (takeToken()) return location.reload();
  const { page: name, params } = current();
  if (shown?.name === name && shown.page.adopt?.(params)) return;
  const [title, make] = PAGES.get(name) ?? [
    "Not found",
    () => ({ element: empty("There is no such page.", link(href("cluster"), "See the cluster")) }),
  ];
  const [ending, focused] = [
    new AbortController(),
    main.contains(document.activeElement) ? document.activeElement?.id : undefined,
  ];
  shown?.ending.abort();
  shown = { name, page: make(params, ending.signal), ending };
  main.replaceChildren(shown.page.element);
  if (focused !== undefined) (document.getElementById(focused) ?? main).focus({ preventScroll: true });
  document.title = `${title} · Quorate`;
  update(
    navigation,
    [...PAGES].map(([other, [text]]) => h("a", { href: href(other), "aria-current": other === name && "page" }, text)),
  );
}

function showSummary() {
  const { session, cluster } = state;
  const [up, all] = [cluster.members.filter((member) => member.status).length, cluster.members.length];
  update(
    summary,
    isEtcd() && badge("etcd"),
    session.read_only && badge("read-only", "info"),
    cluster.standby && badge("standby", "info"),
    cluster.refusal
      ? badge("no access", "fail")
      : badge(`${up} of ${all} up`, !cluster.has_leader ? "fail" : up < all ? "warn" : "ok"),
    session.user && h("span", { class: "muted user", title: "The console's user" }, escapeName(session.user)),
  );
  const cause = up
    ? "The cluster has no leader. It takes no writes, and the keys shown may lack the latest changes."
    : "No member answers. The console keeps trying.";
  const effect = (/** @type {string} */ alarm) =>
    alarm === "NOSPACE" ? "only reads and deletions" : "no requests for keys";
  update(
    warning,
    !cluster.has_leader && notice("fail", cluster.refusal ?? cause),
    alarms().map((alarm) =>
      notice(
        "fail",
        `The ${alarm} alarm is raised, so the cluster takes ${effect(alarm)}. `,
        link(href("cluster"), "The checks say what to do."),
      ),
    ),
    cluster.standby &&
      !session.read_only &&
      notice("info", "This cluster is a standby, so a change that is made here is made in its source."),
  );
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (root.dataset.theme = isDark ? "light" : "dark"));
}

async function run() {
  for (;;) {
    try {
      if (!shown) state.session = await ask("session");
      adoptCluster(await ask("overview"));
      showSummary();
      if (!shown) showPage();
    } catch (error) {
      update(summary, badge("not connected", "fail"));
      update(warning, notice("fail", describe(error)));
      if (!shown) update(main);
    }
    await pause(REFRESH_MS);
  }
}

takeToken();
document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
const brand = h("span", { class: "brand" }, h("img", { src: "/icon.svg", alt: "", width: 18, height: 18 }), "Quorate");
const theme = h(
  "button",
  { class: "quiet", "aria-label": "Switch between light and dark", title: "Light or dark", onclick: switchTheme },
  h("span", { class: "half-disc" }),
);
document.body.append(
  h(
    "header",
    { class: "top" },
    button("Skip to the page", () => main.focus(), "skip"),
    brand,
    navigation,
    summary,
    theme,
  ),
  warning,
  main,
);
addEventListener("hashchange", () => (shown ? showPage() : takeToken() && location.reload()));
run();
