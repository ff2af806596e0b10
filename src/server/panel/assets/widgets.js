// Small pieces that several pages use.

import { h, svg } from "./dom.js";
import { amount, asText } from "./format.js";

/** @import { Child } from "./dom.js" */

/** Longer text is shown when asked for: a tool's result can be 16 MiB. */
const SHOWN_CHARS = 2000;

/** Each status has a shape as well as a colour. @type {Record<string, string>} */
const GLYPHS = {
  completed: "M5.2 8.2l2 2 3.6-4.1",
  failed: "M5.8 5.8l4.4 4.4m0-4.4l-4.4 4.4",
  cancelled: "M5.3 8h5.4",
  skipped: "M5.5 10.5l5-5",
  waiting: "M6.5 5.6v4.8m3-4.8v4.8",
  interrupted: "M6.5 5.6v4.8m3-4.8v4.8",
  exhausted: "M8 4.8v3.6m0 2.6v.1",
  running: "M8 1.8a6.2 6.2 0 0 1 6.2 6.2",
};

/** @param {string} status */
export function mark(status) {
  const attributes = { class: "mark", "data-status": status, viewBox: "0 0 16 16", role: "img", "aria-label": status };
  return svg("svg", attributes, svg("circle", { cx: 8, cy: 8, r: 6.2 }), svg("path", { d: GLYPHS[status] }));
}

/** @param {string} status @param {string} [word] */
export function badge(status, word = status) {
  return h("span", { class: "badge", "data-status": status }, mark(status), word);
}

/** Text as it is, or any other value as JSON. @param {unknown} value @param {string} [kind] */
export function passage(value, kind = typeof value === "string" ? "prose" : "code") {
  const text = asText(value);
  if (text.length <= SHOWN_CHARS) return h("div", kind, text);
  const showAll = () => element.replaceChildren(text);
  const more = h("button", { class: "more", click: showAll }, `Show all ${amount(text.length)} characters`);
  /** @type {HTMLElement} */
  const element = h("div", kind, `${text.slice(0, SHOWN_CHARS)}…`, more);
  return element;
}

/** @param {string} title @param {...Child} children */
export function card(title, ...children) {
  return h("section", { class: "card", "aria-label": title }, h("h2", {}, title), ...children);
}

/** @param {{label: string, value: string, cap?: string, share?: number, note?: string}} reading */
export function meter({ label, value, cap, share, note }) {
  const level = share === undefined || share < 0.7 ? "low" : share < 0.9 ? "high" : "full";
  const bar = { class: "bar", "data-level": level, "--share": Math.min(1, share ?? 0) };
  return h(
    "div",
    "card meter",
    h("span", "label", label),
    h("span", "reading", h("strong", {}, value), cap && ` of ${cap}`),
    share === undefined ? h("span", "faint clip", note ?? "no cap") : h("span", bar),
  );
}

/** @param {string[]} headings @param {Child[][]} rows */
export function table(headings, rows) {
  const head = h("tr", {}, ...headings.map((heading) => h("th", {}, heading)));
  const body = rows.map((cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell))));
  return h("div", "scroll", h("table", {}, h("thead", {}, head), h("tbody", {}, ...body)));
}

/** How a whole divides among statuses. @param {Record<string, number>} counts */
export function proportions(counts) {
  const parts = Object.entries(counts).filter(([, number]) => number > 0);
  const title = parts.map(([status, number]) => `${number} ${status}`).join(", ");
  const pieces = parts.map(([status, number]) => h("span", { "data-status": status, "--part": number }));
  return h("div", { class: "proportions", role: "img", title, "aria-label": title }, ...pieces);
}

/** @param {string} id */
export const runLink = (id) => `#/runs/${encodeURIComponent(id)}`;

/** @param {string} id */
export const batchLink = (id) => `#/batches/${encodeURIComponent(id)}`;

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : `${error}`);
