// The lists of runs and batches. On a narrow screen they are shown only with the first page.

import { fileOf } from "./batch.js";
import { h, redraw, redrawEach } from "./dom.js";
import { ago, amount, spend } from "./format.js";
import { launch } from "./launch.js";
import { batchLink, mark, runLink } from "./widgets.js";

/** @import { Overview } from "./types.js" */
/** @typedef {{href: string, status: string, name: string, detail: string, when: string, figure: string}} Entry */

/** @param {Overview} overview @returns {Record<string, Entry[]>} */
function entriesOf({ runs, batches, pending }) {
  const asking = new Set(pending.map((it) => it.run_id));
  return {
    Runs: runs.map(({ id, name, status, started_at, usage }) => ({
      href: runLink(id),
      status: asking.has(id) && status === "running" ? "waiting" : status,
      name,
      detail: id,
      when: ago(started_at),
      figure: spend(usage),
    })),
    Batches: batches.map((batch) => ({
      href: batchLink(batch.id),
      status: batch.status,
      name: fileOf(batch),
      detail: batch.workflow,
      when: ago(batch.started_at),
      figure: `${amount(batch.completed)} / ${amount(batch.rows)}`,
    })),
  };
}

/** @param {Entry} entry */
function entryView({ href, status, name, detail, when, figure }) {
  const lines = [
    h("strong", "clip", name),
    h("span", "faint figure", when),
    h("code", "faint clip", detail),
    h("span", "faint figure", figure),
  ];
  return [h("a", { class: "entry", href, "aria-current": `${href === location.hash}` }, mark(status), ...lines)];
}

/** @param {() => void} listMore */
export function sidebar(listMore) {
  /** @type {Overview | undefined} */
  let latest;
  let [tab, hasMore] = [location.hash.startsWith(batchLink("")) ? "Batches" : "Runs", false];
  const start = h(
    "button",
    { class: "primary", hidden: true, click: () => latest && launch(latest.workflows) },
    "New run",
  );
  const brand = h("a", { class: "brand", href: "#/" }, h("img", { src: "assets/icon.svg", alt: "" }), "Petasos");
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name, id or status",
    "aria-label": "Filter",
    input: paint,
  });
  const [tabs, list, empty, inbox] = [
    h("div", "tabs"),
    h("ul"),
    h("p", "faint padded"),
    h("a", { class: "inbox", href: "#/" }),
  ];
  const more = h("button", { class: "more", hidden: true, click: listMore }, "Show older runs");
  const lists = h(
    "nav",
    { "aria-label": "Runs and batches" },
    inbox,
    tabs,
    filter,
    h("div", "entries", list, empty, more),
  );

  /** @param {string} name */
  function tabButton(name) {
    const click = () => {
      tab = name;
      paint();
    };
    return h("button", { "aria-pressed": `${name === tab}`, click }, name);
  }

  function paint() {
    if (!latest) return;
    const all = entriesOf(latest);
    const words = filter.value.toLowerCase().split(/\s+/);
    const fits = (/** @type {Entry} */ it) =>
      words.every((word) => `${it.name} ${it.detail} ${it.status}`.toLowerCase().includes(word));
    const shown = all[tab]?.filter(fits) ?? [];
    redraw(tabs, tab, () => Object.keys(all).map(tabButton));
    redrawEach(list, shown, (entry) => [entry.href, [entry, entry.href === location.hash]], entryView);
    empty.textContent = shown.length ? "" : all[tab]?.length ? "Nothing matches." : `No ${tab.toLowerCase()} yet.`;
    const waiting = latest.pending.length;
    redraw(inbox, waiting, () =>
      waiting
        ? [mark("waiting"), waiting === 1 ? "1 decision waits for you" : `${waiting} decisions wait for you`]
        : [],
    );
    more.hidden = !hasMore || tab !== "Runs";
    start.hidden = latest.workflows.length === 0;
  }

  return {
    elements: [h("header", "masthead", brand, start), lists],
    /** @param {Overview} overview @param {number} limit */
    update(overview, limit) {
      [latest, hasMore] = [overview, overview.runs.length >= limit];
      paint();
    },
  };
}
