// The last five minutes, with a line for each member.

import { escapeName } from "../bytes.js";
import { h, svg } from "../dom.js";
import { count, latency, size } from "../format.js";
import { muted } from "../widgets.js";

const SPAN_MS = 300_000;
/** A line is broken where points are further apart, since the member was down or had nothing to measure. */
const GAP_MS = 7000;
const COLOURS = 7;

/** @typedef {(point: ChartPoint) => number | null} Measure */

/** @type {(index: number) => Record<string, string>} */
export const colour = (index) => ({ "--colour": `var(--series-${index % COLOURS})` });
/** @type {(index: number) => HTMLElement} */
export const swatch = (index) => h("span", { class: "swatch", style: colour(index) });

/** The next of 1, 2, 4 or 10 times a power of ten. @type {(value: number) => number} */
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 4].find((step) => step * unit >= value) ?? 10);
}

/** @type {(cluster: Cluster, title: string, measure: Measure, format: (value: number) => string) => Child} */
function chart({ members, unix_ms: now }, title, measure, format) {
  const lines = members.map((member) =>
    (member.points ?? []).flatMap((point) => {
      const value = measure(point);
      return value === null || now - point.unix_ms > SPAN_MS ? [] : [{ at: point.unix_ms, value }];
    }),
  );
  const top = roundUp(Math.max(1, ...lines.flat().map((point) => point.value)));
  const first = Math.min(now, ...members.map((member) => member.points?.[0]?.unix_ms ?? now));
  const minutes = Math.min(SPAN_MS / 60_000, Math.ceil((now - first + 1) / 60_000));
  const paths = lines.map((points, index) => {
    const steps = points.map(({ at, value }, n) => {
      const place = `${(100 - (100 * (now - at)) / (minutes * 60_000)).toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`;
      return at - (points[n - 1]?.at ?? 0) > GAP_MS ? `M${place}h0` : `L${place}`;
    });
    return svg("path", { d: steps.join(""), class: "line", style: colour(index) });
  });
  const latest = members.map((member, index) => {
    const last = lines[index]?.at(-1);
    return h(
      "span",
      { title: escapeName(member.name) },
      swatch(index),
      last && now - last.at < GAP_MS ? format(last.value) : muted("–"),
    );
  });
  const plot = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("path", { d: "M0 0h100M0 50h100M0 100h100", class: "grid" }),
    paths,
  );
  return h(
    "figure",
    { class: "card chart", "aria-label": title },
    h("figcaption", {}, h("h2", {}, title), h("div", { class: "row" }, latest)),
    h(
      "div",
      { class: "plot" },
      h(
        "div",
        { class: "scale" },
        [top, top / 2, 0].map((value) => h("span", {}, value ? format(value) : "0")),
      ),
      plot,
    ),
    h("div", { class: "times" }, h("span", {}, `${minutes} min ago`), h("span", {}, "now")),
  );
}

/** @type {(cluster: Cluster) => Child} */
export const charts = (cluster) =>
  h(
    "div",
    { class: "charts" },
    chart(cluster, "Requests per second", (point) => point.requests_per_second, count),
    chart(cluster, "Request latency, p99", (point) => point.latency_p99_ms, latency),
    chart(cluster, "Log fsync, p99", (point) => point.fsync_p99_ms, latency),
    chart(cluster, "Database size", (point) => point.size_bytes, size),
  );
