// A run as its events tell it: a tree of steps and agents, the shared state, and its waits.
// The tree follows the rules of `src/journal/tree`; `tests/fixtures/run_trees.json` tests both.

/** @import { Call, Change, Milestone, Part, Pending, RunEvent, Turn, Usage } from "./types.js" */

/** @type {Usage} */
export const NOTHING = { iterations: 0, input_tokens: 0, cached_tokens: 0, output_tokens: 0, cost_usd: null };

/** @type {Record<string, string>} */
const DECIDED = {
  approve: "A person approved",
  reject: "A person rejected",
  answer: "A person answered",
  done: "A person said that it happened",
  not_done: "A person said that it did not happen",
  timed_out: "The time was up",
};

/** @type {Record<string, string>} */
const ASKED = { timer: "A timer", signal: "It waits for the signal" };

/** @param {string} kind @param {string} summary */
const askedText = (kind, summary) => `${ASKED[kind] ?? "A person was asked"}: ${summary}`;

/** By the kind of wait, or else by the decision. @type {Record<string, string>} */
const OUTCOMES = {
  timer: "over",
  signal: "came",
  approve: "approved",
  reject: "rejected",
  answer: "answered",
  timed_out: "timed out",
};

/** @param {Part} part */
export const isRound = ({ name, parent }) => /^\d+$/.test(name) && typeof parent?.items !== "number";

/** Notes the tasks of a `delegate_task`, by which its subagents are numbered. @param {Part} part @param {unknown} given */
function noteTasks({ tasks }, given) {
  for (const { agent, goal, continue: id } of [Object(given).tasks].flat().map(Object)) {
    if (typeof goal !== "string" || /\.[0-9a-f]{10}$/.test(id)) continue;
    const number = (tasks.findLast((task) => task.agent === agent)?.number ?? 0) + 1;
    tasks.push({ agent, goal, number, place: tasks.length, isTaken: false });
  }
}

/** Subagents begin in any order, so each is known by its prompt. @param {Part} part @param {string} prompt */
function takeTask(part, prompt) {
  const fitting = part.parent?.tasks.filter((it) => !it.isTaken && it.agent === part.name && prompt.includes(it.goal));
  const task = fitting?.sort((a, b) => b.goal.length - a.goal.length)[0];
  if (task) Object.assign((part.task = task), { isTaken: true });
}

/** @param {Usage} a @param {Usage} b @returns {Usage} */
export function sum(a, b) {
  return {
    iterations: a.iterations + b.iterations,
    input_tokens: a.input_tokens + b.input_tokens,
    cached_tokens: a.cached_tokens + b.cached_tokens,
    output_tokens: a.output_tokens + b.output_tokens,
    cost_usd: a.cost_usd === null && b.cost_usd === null ? null : (a.cost_usd ?? 0) + (b.cost_usd ?? 0),
  };
}

/** @param {Part} part @returns {Turn | undefined} */
export const newestTurn = (part) => part.moments.findLast((moment) => moment.kind === "turn");

/** The part itself, and then each one above it. @param {Part | undefined} part */
function* lineage(part) {
  for (let at = part; at; at = at.parent) yield at;
}

export class Story {
  /** By path, in the order in which they began. @type {Map<string, Part>} */
  parts = new Map();
  /** @type {Part[]} */
  tops = [];
  /** Each key's or file's changes, oldest first. @type {Map<string, Change[]>} */
  state = new Map();
  /** Who asked each open question. @type {Map<string, Part | undefined>} */
  asking = new Map();
  /** Its rounds, waits and handoffs, oldest first. @type {Milestone[]} */
  milestones = [];
  /** Those that belong to no part, such as a notification's. @type {string[]} */
  warnings = [];
  usage = NOTHING;
  /** The run's own, as the server last reported it. */
  status = "running";
  /** The waits that are open, by id. @type {Map<string, {kind: string, milestone: Milestone}>} */
  #waits = new Map();
  /** The time worked before the newest start or resume, when that was, and the newest event. */
  #clock = { worked: 0, since: 0, last: 0 };

  /** Time in which a process worked on the run. Parts begin and end on this clock. */
  worked(at = this.status === "running" ? Date.now() : this.#clock.last) {
    const { worked, since } = this.#clock;
    return worked + (since && Math.max(0, at - since));
  }

  /** @param {Part} part */
  statusOf(part) {
    if (part.end) return part.end.status;
    const isAsking = [...this.asking.values()].some((asker) => [...lineage(asker)].includes(part));
    if (isAsking && this.status === "running") return "waiting";
    return ["completed", "failed"].includes(this.status) ? "interrupted" : this.status;
  }

  /** Events of a kind that is unknown here are ignored. @param {RunEvent} event */
  apply(event) {
    if (event.type === "run_started" || event.type === "run_resumed") {
      this.#clock = { worked: this.worked(this.#clock.last), since: event.at, last: event.at };
      this.dropDrafts();
    } else if (event.type === "run_stopped") {
      // A run that is cancelled while it waits did no work in between.
      if (this.#clock.since) this.#clock = { worked: this.worked(event.at), since: 0, last: event.at };
      this.dropDrafts();
    }
    this.#clock.last = event.at;
    const opens = ["step_started", "step_ended", "agent_started"].includes(event.type);
    const part = opens ? this.#open(event) : this.#nearest(event.path);
    if (event.type === "asked") this.#beginWait(event.pending, part, event.at);
    if (event.type === "state_written") this.#change(event.key, { ...event, by: part });
    if (event.type === "spent") {
      for (const payer of [this, ...lineage(part)]) payer.usage = sum(payer.usage, event.usage);
    }
    if (part) this.#tell(part, event);
    else if (event.type === "warning") this.warnings.push(event.message);
    if (event.type === "decided") this.#endWait(event.id, event.at, event.decision);
  }

  /** @param {Pending} pending @param {Part | undefined} part @param {number} at */
  #beginWait({ id, kind, summary }, part, at) {
    this.asking.set(id, part);
    if (this.#waits.has(id)) return;
    /** @type {Milestone} */
    const milestone = { kind: "wait", part, at, text: askedText(kind, summary) };
    this.milestones.push(milestone);
    this.#waits.set(id, { kind, milestone });
  }

  /** @param {string} id @param {number} at @param {string} [decision] None if its asker ended first. */
  #endWait(id, at, decision) {
    const wait = this.#waits.get(id);
    const isAnswered = wait?.kind === "timer" ? !!decision : !!decision && !["reject", "timed_out"].includes(decision);
    const outcome =
      (isAnswered && OUTCOMES[wait?.kind ?? ""]) || (decision ? (OUTCOMES[decision] ?? "settled") : "dropped");
    if (wait) wait.milestone.end = { at, isAnswered, outcome };
    this.asking.delete(id);
    this.#waits.delete(id);
  }

  dropDrafts() {
    for (const part of this.parts.values()) part.draft = { text: "", reasoning: "" };
  }

  /** @param {Part} part @param {RunEvent} event */
  #tell(part, event) {
    const { moments } = part;
    switch (event.type) {
      case "step_started":
        return Object.assign(part, { end: undefined, items: event.items ?? part.items });
      case "agent_started":
        return Object.assign(part, { isAgent: true, name: event.agent, system: event.system });
      case "handed_off":
        this.milestones.push({ kind: "handoff", part, at: event.at, text: `${part.name} hands off to ${event.agent}` });
        part.earlierNames.push(part.name);
        part.name = event.agent;
        return moments.push({ kind: "note", text: `${event.agent} takes over` });
      case "step_ended":
      case "agent_ended":
        // A conversation that was dropped before it opened has no part to end.
        return part.path === event.path && this.#end(part, { ...event, at: this.worked(event.at) });
      case "prompted":
        if (!part.task) takeTask(part, event.text);
        Object.assign(part, { end: undefined, readyAt: this.worked(event.at) });
        return moments.push({ kind: "prompt", text: event.text });
      case "not_reused":
        return moments.push({ kind: "note", text: `Not reused: ${event.reason}` });
      case "told":
        return moments.push({ kind: "note", text: `A person says: ${event.text}` });
      case "text_delta":
        return (part.draft.text += event.text);
      case "reasoning_delta":
        return (part.draft.reasoning += event.text);
      case "spent":
        return (part.lastSpent = event.usage);
      case "replied": {
        const [{ model, text, reasoning }, number] = [event, (newestTurn(part)?.number ?? 0) + 1];
        const took = this.worked(event.at) - part.readyAt;
        moments.push({ kind: "turn", number, model, text, reasoning, took, usage: part.lastSpent, calls: [] });
        return Object.assign(part, { end: undefined, lastSpent: NOTHING, draft: { text: "", reasoning: "" } });
      }
      case "tool_called":
        if (!part.isAgent)
          return moments.push({ kind: "note", text: `Calls ${event.tool} ${JSON.stringify(event.arguments)}` });
        if (event.tool === "delegate_task") noteTasks(part, event.arguments);
        return newestTurn(part)?.calls.push({ ...event, number: event.call, began: this.worked(event.at) });
      case "tool_progress": {
        const call = newestTurn(part)?.calls.find(({ number }) => number === event.call);
        if (call) return (call.progress = event.text);
        return moments.push({ kind: "note", text: `${event.tool}: ${event.text}` });
      }
      case "tool_ended": {
        const call = newestTurn(part)?.calls.find(({ number }) => number === event.call);
        if (!call) return undefined;
        part.readyAt = this.worked(event.at);
        call.end = { at: this.worked(event.at), result: event.result, isError: event.is_error };
        return event.is_error && this.#noteConflict(part, call, event);
      }
      case "request_failed":
        part.draft = { text: "", reasoning: "" };
        return moments.push({ kind: "error", text: `${event.model}: ${event.error}` });
      case "warning":
        return moments.push({ kind: "error", text: event.message });
      case "isolated":
        return moments.push({ kind: "note", text: `Works in the copy ${event.copy}` });
      case "merged":
        return moments.push({ kind: "note", text: `Merged ${event.files.join(", ") || "nothing"}` });
      case "compressed": {
        const how = event.removed ? `${event.removed} messages removed` : "long messages shortened";
        return moments.push({ kind: "note", text: `The history was compressed: ${how}` });
      }
      case "asked": {
        const { kind, summary } = event.pending;
        // An agent's transcript already shows the call that asks.
        return part.isAgent || moments.push({ kind: "note", text: askedText(kind, summary) });
      }
      case "decided": {
        const isSignal = event.decision === "answer" && this.#waits.get(event.id)?.kind === "signal";
        const what = isSignal ? "The signal came" : (DECIDED[event.decision] ?? event.decision);
        return moments.push({ kind: "note", text: event.text ? `${what}: ${event.text}` : what });
      }
      default:
        return undefined;
    }
  }

  /**
   * Also ends what is open below the part: journals of 0.1 have no end for dropped work.
   * @param {Part} part @param {NonNullable<Part["end"]>} end
   */
  #end(part, end) {
    Object.assign(part, { end, draft: { text: "", reasoning: "" } });
    for (const [id, asker] of this.asking) if (asker === part) this.#endWait(id, this.#clock.last);
    const dropped = { status: "interrupted", output: null, error: null, at: end.at };
    for (const child of part.children) this.#end(child, child.end ?? dropped);
  }

  /** @param {Part} by @param {Call} call @param {{at: number, result: string}} ended */
  #noteConflict(by, call, { at, result }) {
    if (!result.startsWith("ERROR: conflict")) return;
    const { key, path, value, content, new_string } = Object(call.arguments);
    const name = call.tool === "state_put" ? key : path && `file ${path}`;
    if (name) this.#change(name, { at, by, version: null, value: value ?? content ?? new_string ?? null });
  }

  /** @param {string} key @param {Change} change */
  #change(key, change) {
    const changes = this.state.get(key) ?? [];
    changes.push(change);
    this.state.set(key, changes);
  }

  /** @param {RunEvent} event */
  #open({ path, at }) {
    const known = this.parts.get(path);
    if (known) return known;
    const parent = this.#nearest(path);
    /** @type {Part} */
    const part = {
      path,
      name: path.slice(path.lastIndexOf("/") + 1),
      isAgent: false,
      parent,
      children: [],
      began: this.worked(at),
      readyAt: this.worked(at),
      earlierNames: [],
      tasks: [],
      items: null,
      system: "",
      moments: [],
      draft: { text: "", reasoning: "" },
      usage: NOTHING,
      lastSpent: NOTHING,
    };
    (parent?.children ?? this.tops).push(part);
    this.parts.set(path, part);
    if (isRound(part)) this.milestones.push({ kind: "round", part, at, text: "" });
    return part;
  }

  /** @param {string} path @returns {Part | undefined} */
  #nearest(path) {
    const cut = path.lastIndexOf("/");
    return this.parts.get(path) ?? (cut < 0 ? undefined : this.#nearest(path.slice(0, cut)));
  }
}
