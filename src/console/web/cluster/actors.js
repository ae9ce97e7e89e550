// A member's actors, with the main paths of messages between them and the wait in each mailbox.

import { h, svg } from "../dom.js";
import { count, latency } from "../format.js";

const [WIDTH, HEIGHT, COLUMN, ROW] = [118, 50, 146, 74];
const [WARN_MS, FAIL_MS] = [10, 100];

/** By column and row. A write takes the second row, from left to right. @type {Record<string, [number, number]>} */
const PLACES = {
  mesh: [0, 0],
  log_writer: [1, 0],
  auth_store: [2, 0],
  flusher: [3, 0],
  clients: [0, 1],
  raft_node: [1, 1],
  applier: [2, 1],
  store: [3, 1],
  forwarder: [0, 2],
  coordinator: [1, 2],
  lessor: [2, 2],
  watch_hub: [3, 2],
};
const PATHS = [
  ["clients", "raft_node"],
  ["clients", "forwarder"],
  ["raft_node", "mesh"],
  ["raft_node", "log_writer"],
  ["raft_node", "applier"],
  ["coordinator", "raft_node"],
  ["lessor", "raft_node"],
  ["applier", "auth_store"],
  ["applier", "store"],
  ["store", "flusher"],
  ["store", "watch_hub"],
  ["store", "lessor"],
];

/** @type {(path: string[]) => Child} */
function arrow([from = "", to = ""]) {
  const [[column, row], [toColumn, toRow]] = [PLACES[from] ?? [0, 0], PLACES[to] ?? [0, 0]];
  const [dx, dy] = [(Math.sign(toColumn - column) * WIDTH) / 2, (Math.sign(toRow - row) * HEIGHT) / 2];
  const [x1, y1] = [column * COLUMN + WIDTH / 2 + dx, row * ROW + HEIGHT / 2 + dy];
  return svg("line", {
    x1,
    y1,
    x2: toColumn * COLUMN + WIDTH / 2 - dx,
    y2: toRow * ROW + HEIGHT / 2 - dy,
    "marker-end": "url(#arrow)",
  });
}

/** @type {(name: string, place: [number, number], kind: string, detail: string, title: string) => Child} */
function box(name, [column, row], kind, detail, title) {
  return svg(
    "g",
    { class: kind, transform: `translate(${column * COLUMN} ${row * ROW})` },
    svg("title", {}, title),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 6 }),
    svg("text", { x: 10, y: 20, class: "name" }, name.replace("_", " ")),
    svg("text", { x: 10, y: 38 }, detail),
  );
}

/** @type {(actors: ActorRate[]) => Child} */
export function actorDiagram(actors) {
  const others = actors.filter(({ actor }) => !PLACES[actor]);
  const boxes = actors.map((rate) => {
    const { actor, depth, mean_wait_ms: wait, messages_per_second } = rate;
    const place = PLACES[actor] ?? [others.indexOf(rate) % 4, 3 + Math.floor(others.indexOf(rate) / 4)];
    const isStuck = wait === null && depth > 0;
    const kind =
      (wait ?? 0) >= FAIL_MS ? "fail" : isStuck || (wait ?? 0) >= WARN_MS ? "warn" : wait === null ? "idle" : "busy";
    const detail = isStuck
      ? `${count(depth)} waiting`
      : wait === null
        ? "idle"
        : `${latency(wait)} · ${count(Math.ceil(messages_per_second))}/s`;
    return box(actor, place, kind, detail, `${count(depth)} in the mailbox now`);
  });
  const rows = 3 + Math.ceil(others.length / 4);
  const head = svg(
    "marker",
    { id: "arrow", viewBox: "0 0 6 6", refX: 6, refY: 3, markerWidth: 6, markerHeight: 6, orient: "auto" },
    svg("path", { d: "M0 0L6 3L0 6z" }),
  );
  const viewBox = `-1 -1 ${3 * COLUMN + WIDTH + 2} ${(rows - 1) * ROW + HEIGHT + 2}`;
  return h(
    "div",
    { class: "padded scrolls" },
    svg(
      "svg",
      { class: "actors", viewBox, role: "group", "aria-label": "Mailbox waits" },
      head,
      PATHS.map(arrow),
      box("clients", [0, 1], "outside", "gRPC and JSON", "Not an actor"),
      boxes,
    ),
    h(
      "p",
      { class: "muted" },
      "How long a message waits in each actor's mailbox, on average, and how many come each second.",
    ),
  );
}
