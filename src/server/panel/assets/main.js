// The panel: chooses the page from the address, and keeps the overview fresh.

import { get } from "./api.js";
import { batchPage } from "./batch.js";
import { h } from "./dom.js";
import { homePage } from "./home.js";
import { runPage } from "./run.js";
import { sidebar } from "./sidebar.js";
import { explain } from "./widgets.js";

/** @import { Overview, Page } from "./types.js" */

const POLL_EVERY_MS = 1500;
const RUNS_A_PAGE = 200;

/** @type {Record<string, (id: string, left: AbortSignal) => Page>} */
const PAGES = { runs: runPage, batches: batchPage };

let limit = RUNS_A_PAGE;
let leaving = new AbortController();
/** @type {Page | undefined} */
let page;
/** @type {Overview | undefined} */
let overview;
/** Cuts the wait for the next poll short. @type {(value?: unknown) => void} */
let pollNow = () => undefined;

const main = h("main");
const offline = h("p", { class: "offline", role: "status" });
const side = sidebar(() => {
  limit += RUNS_A_PAGE;
  pollNow();
});

function show() {
  if (!overview) return;
  side.update(overview, limit);
  page?.update(overview);
  document.title = overview.pending.length ? `(${overview.pending.length}) Petasos` : "Petasos";
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function navigate() {
  leaving.abort();
  leaving = new AbortController();
  const [, kind = "", id = ""] = location.hash.split("/");
  const open = id && Object.hasOwn(PAGES, kind) ? PAGES[kind] : undefined;
  page = open ? open(decoded(id), leaving.signal) : homePage();
  document.body.dataset.page = open ? kind : "home";
  main.replaceChildren(page.element);
  window.scrollTo(0, 0);
  show();
}

async function poll() {
  for (;;) {
    // Made first, so that a change during the request leads to another at once.
    const called = new Promise((resolve) => (pollNow = resolve));
    try {
      overview = await get(`panel/overview?limit=${limit}`);
      offline.textContent = "";
      show();
    } catch (error) {
      offline.textContent = error instanceof TypeError ? "The server cannot be reached. Trying again…" : explain(error);
    }
    const rest = document.hidden ? POLL_EVERY_MS * 10 : POLL_EVERY_MS;
    await Promise.race([called, new Promise((resolve) => setTimeout(resolve, rest))]);
  }
}

document.body.replaceChildren(...side.elements, main, offline);
window.addEventListener("hashchange", navigate);
window.addEventListener("changed", () => pollNow());
document.addEventListener("visibilitychange", () => pollNow());
navigate();
void poll();
