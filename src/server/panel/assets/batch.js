// The page of one batch.

import { get } from "./api.js";
import { h, redraw } from "./dom.js";
import { ago, amount, count, dollars, duration, fileName, percent, rounded, tokens } from "./format.js";
import { keepFresh } from "./poll.js";
import { rowsView } from "./rows.js";
import { badge, card, explain, meter, passage, proportions, table, timeAgo } from "./widgets.js";

/** @import { Batch, Page, Place, Score, Tally } from "./types.js" */
/** @typedef {(filter: {status?: string, like?: string}) => void} ShowRows */

const CAUSES_UNFOLDED = 10;

/** @param {Tally} tally */
export const countsOf = ({ completed, failed, waiting, running, pending }) => ({
  completed,
  failed,
  waiting,
  running,
  pending,
});

/** @param {Batch} batch */
function readings({ rows, completed, failed, waiting, usage, cap_usd }) {
  const cost = { label: "Cost", value: dollars(usage.cost_usd) };
  return [
    { label: "Completed", value: amount(completed), cap: amount(rows), note: count(usage.iterations, "iteration") },
    { label: "Failed or cancelled", value: amount(failed), note: `${amount(waiting)} waiting` },
    cap_usd ? { ...cost, cap: dollars(cap_usd), share: (usage.cost_usd ?? 0) / cap_usd } : cost,
    { label: "Tokens", value: amount(tokens(usage)), note: `${amount(usage.cached_tokens)} cached` },
  ];
}

/** @param {Batch} batch */
function advice({ status, error, is_behind, cap_usd, out, deferred }) {
  const again = "run its command again";
  if (error) return `Once that is mended, ${again}.`;
  if (deferred) {
    const lead = `${count(deferred, "row")} ${deferred === 1 ? "waits" : "wait"} for the provider's batch API.`;
    if (status === "running") return lead;
    if (status !== "exhausted") return `${lead} To collect the answers, ${again}.`;
  }
  if (is_behind)
    return `Rows have moved on since it stopped. To go on, and bring ${fileName(out)} up to date, ${again}.`;
  return {
    interrupted: `To go on, ${again}.`,
    waiting: `Once its rows' waits are over, ${again}.`,
    failed: `Once the causes are mended, ${again} with --retry-failed.`,
    exhausted: cap_usd ? `To go on, ${again} with a larger --max-cost.` : `Once its shared budget has room, ${again}.`,
  }[status];
}

/** @param {Batch} batch @param {ShowRows} showRows */
function progressView(batch, showRows) {
  const counts = countsOf(batch);
  const legend = Object.entries(counts).map(([status, rows]) => {
    const label = `${amount(rows)} ${status === "failed" ? "failed or cancelled" : status}`;
    return rows > 0 && h("button", { class: "link", click: () => showRows({ status }) }, badge(status, label));
  });
  const decisions = `#/decisions?${new URLSearchParams({ batch: batch.id })}`;
  const decide = batch.has_pending && h("a", { href: decisions }, "Its decisions");
  const error = batch.error && passage(batch.error, "prose remark wrong");
  const parts = [proportions(counts), h("div", "legend", ...legend, decide), error, h("p", "faint", advice(batch))];
  return card("Progress", h("div", "padded", ...parts));
}

/** @param {Score} score */
function scoreText({ mean, low, high }) {
  if (mean === null) return "–";
  return low === null || high === null ? rounded(mean) : `${rounded(mean)} (${rounded(low)} to ${rounded(high)})`;
}

/** @param {Batch} batch */
function scoresView({ scores = {} }) {
  const lines = Object.entries(scores).flatMap(([name, score]) => {
    const unscored = score.errors ? `, of which ${amount(score.errors.rows)} could not be scored` : "";
    const note = h("span", "faint", ` over ${count(score.rows, "row")}${unscored}`);
    return [h("dt", {}, name), h("dd", {}, scoreText(score), note)];
  });
  return lines.length > 0 && card("Mean scores, with 95% intervals", h("dl", "padded", ...lines));
}

/** @param {Batch} batch */
function armsView({ arms, scores = {} }) {
  if (!arms) return false;
  const [sides, names] = [table(), Object.keys(scores)];
  const headings = ["Workflow", "Outcomes", "Rows", "Completed", ...names, "Mean time", "Mean cost"];
  sides.update(
    headings,
    arms,
    (side) => side.arm,
    (side) => {
      /** @param {number | null} all @param {(mean: number) => string} show */
      const mean = (all, show) => (all === null || !side.rows ? "–" : show(all / side.rows));
      return [
        h("div", "subject", h("strong", {}, side.workflow), h("span", "faint", side.arm)),
        proportions(countsOf(side)),
        amount(side.rows),
        mean(side.completed, percent),
        ...names.map((name) => side.scores?.[name] && scoreText(side.scores[name])),
        mean(side.worked_ms, duration),
        mean(side.usage.cost_usd, dollars),
      ];
    },
  );
  return card("Canary", sides.element);
}

/** @param {Batch} batch @param {ShowRows} showRows */
function failuresView({ failures, failed }, showRows) {
  /** @param {Batch["failures"]} some */
  const listOf = (some) =>
    h(
      "dl",
      "padded",
      ...some.flatMap(({ rows, first_row, error }) => {
        const label = rows === 1 ? `Row ${first_row}` : `${count(rows, "row")} like row ${first_row}`;
        const button = h("button", { class: "link", click: () => showRows({ like: error }) }, label);
        return [h("dt", {}, button), h("dd", {}, passage(error, "prose problem"))];
      }),
    );
  const rare = failures.slice(CAUSES_UNFOLDED);
  const others = failed - failures.reduce((all, cause) => all + cause.rows, 0);
  return (
    failures.length > 0 &&
    card(
      "Why rows failed",
      listOf(failures.slice(0, CAUSES_UNFOLDED)),
      rare.length > 0 && h("details", {}, h("summary", "faint more", count(rare.length, "rarer cause")), listOf(rare)),
      others > 0 && h("p", "faint padded", `${count(others, "row")} failed for other reasons.`),
    )
  );
}

/** @param {Batch} batch */
function headView({ out, workflow, status, started_at }) {
  const facts = [h("code", {}, out), h("span", {}, workflow), timeAgo(started_at, "started")];
  return [h("h1", "clip", fileName(out)), badge(status), h("p", "faint facts", ...facts)];
}

/** @param {Place} place @returns {Page} */
export function batchPage(place) {
  const [head, meters, summary, failures] = [h("header", "title"), h("div", "meters"), h("div", "stack"), h("div")];
  const rows = rowsView(place);
  rows.element.hidden = true;
  /** @type {ShowRows} */
  const showRows = (filter) => rows.narrowTo({ status: "", like: "", search: "", ...filter });
  async function read() {
    /** @type {Batch} */
    const batch = await get(`batches/${encodeURIComponent(place.id)}`);
    redraw(head, [batch.status, ago(batch.started_at)], () => headView(batch));
    redraw(meters, readings(batch), () => readings(batch).map(meter));
    redraw(summary, batch, () => [progressView(batch, showRows), scoresView(batch), armsView(batch)]);
    redraw(failures, [batch.failures, batch.failed], () => [failuresView(batch, showRows)]);
    rows.update(batch);
    rows.element.hidden = false;
  }
  /** @param {unknown} error */
  const fail = (error) =>
    rows.element.hidden && redraw(head, explain(error), () => [h("p", "problem", explain(error))]);
  keepFresh(read, fail, place.left);
  return { element: h("div", "stack", head, meters, summary, failures, rows.element) };
}
