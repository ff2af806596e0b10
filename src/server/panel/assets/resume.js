// Taking up a run that will not go on by itself.

import { post } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { amount, dollars, duration, shellWord, tokens } from "./format.js";

/** @import { Run } from "./types.js" */

/** Each cap, by its key in a budget, with how much of it is used. @param {Run} run */
function capsOf({ caps, usage, worked_ms }) {
  return [
    {
      key: "iterations",
      label: "Iterations",
      flag: "--max-iterations",
      cap: caps.iterations,
      used: usage.iterations,
      show: amount,
      named: /\d iterations/,
    },
    {
      key: "cost_usd",
      label: "Dollars",
      flag: "--max-cost",
      cap: caps.cost_usd,
      used: usage.cost_usd ?? 0,
      show: dollars,
      named: /budget of \$/,
    },
    {
      key: "tokens",
      label: "Tokens",
      flag: "--max-tokens",
      cap: caps.tokens,
      used: tokens(usage),
      show: amount,
      named: /\d tokens \(/,
    },
    {
      key: "time",
      label: "Seconds",
      flag: "--max-time",
      cap: caps.seconds,
      used: worked_ms / 1000,
      show: (/** @type {number} */ it) => duration(it * 1000),
      named: /of time/,
    },
  ].flatMap(({ cap, ...rest }) => (cap === null ? [] : [{ ...rest, cap: Number(cap) }]));
}

/** Only an edit of the file raises an agent's own cap. @param {Run} run */
const hasSpentAgentCap = (run) => run.error?.includes("`max_iterations`");

/** The cap of its own that stopped a run, if one did, and a larger one to propose. @param {Run} run */
function spentCap(run) {
  if (run.status !== "exhausted" || run.is_stopped_from_outside || hasSpentAgentCap(run)) return undefined;
  const caps = capsOf(run).sort((a, b) => b.used / b.cap - a.used / a.cap);
  const spent = caps.find(({ named }) => named.test(run.error ?? "")) ?? caps[0];
  return spent && { ...spent, larger: 2 * Math.max(spent.cap, spent.key === "time" ? Math.ceil(spent.used) : 0) || 1 };
}

/** @param {Run} run */
function isStuck({ status, is_looked_after, is_deliberate }) {
  if (status === "failed") return !is_deliberate;
  return status === "exhausted" || (["waiting", "interrupted"].includes(status) && !is_looked_after);
}

/** @param {Run} run */
function leadOf(run) {
  if (run.status === "waiting" && run.pending.length) return "Once its waits are over";
  if (run.status === "exhausted" && run.is_stopped_from_outside) return "Once the cap or the shared budget has room";
  return run.status === "failed" ? "Once the cause is mended" : "To go on";
}

/** What to do about it, with the command. @param {Run} run @param {string} button How to reach the button. */
export function adviceView(run, button) {
  if (!isStuck(run)) return false;
  const [lead, spent] = [leadOf(run), spentCap(run)];
  if (run.batch) {
    const isFailed = ["failed", "exhausted"].includes(run.status) && !run.is_stopped_from_outside;
    const flag = isFailed ? " with --retry-failed" : "";
    return h(
      "span",
      "faint",
      `${lead}, ${spent ? "raise the file's budget and " : ""}run its batch's command again${flag}.`,
    );
  }
  const isAgentCap = hasSpentAgentCap(run);
  const flags = spent
    ? ` ${spent.flag} ${spent.larger}${spent.key === "time" ? "s" : ""}`
    : isAgentCap
      ? " --accept-changes"
      : "";
  const command = h("code", {}, `petasos resume ${shellWord(run.run_id)}${flags}`);
  const how = isAgentCap ? "raise the agent's max_iterations and run " : canResume(run) ? `${button}, or run ` : "run ";
  return h("span", "faint", `${lead}, ${how}`, command, ".");
}

/** @param {Run} run */
const canResume = (run) => isStuck(run) && run.is_resumable_here && !(run.status === "waiting" && run.pending.length);

/** @param {Run} run */
function askToResume(run) {
  const spent = spentCap(run);
  const caps = capsOf(run).map(({ key, label, cap, used, show }) => {
    const [isSpent, step] = [key === spent?.key, ["iterations", "tokens"].includes(key) ? 1 : "any"];
    const value = (isSpent && spent?.larger) || cap;
    const input = h("input", { type: "number", min: 0, step, required: true, value, autofocus: isSpent });
    return { key, cap, input, element: field(label, input, `${show(used)} of ${show(cap)} used`) };
  });
  return ask({
    title: spent ? "Resume with a larger budget" : "Resume this run",
    action: "Resume",
    fields: [
      h("p", "faint", "What it has done is not done again. Each cap is for the whole run, with what it has used."),
      ...caps.map(({ element }) => element),
    ],
    submit() {
      const changed = caps.filter(({ cap, input }) => input.valueAsNumber !== cap);
      const budget = changed.map(({ key, input }) => [
        key,
        key === "time" ? `${input.valueAsNumber}s` : input.valueAsNumber,
      ]);
      return post(`runs/${encodeURIComponent(run.run_id)}/resume`, { budget: Object.fromEntries(budget) });
    },
  });
}

/** @param {Run} run */
export function resumeButton(run) {
  return canResume(run) && h("button", { class: "primary", click: () => askToResume(run) }, "Resume…");
}
