// What the server sends. Only the type checker reads this file.

export interface Usage {
  iterations: number;
  input_tokens: number;
  cached_tokens: number;
  output_tokens: number;
  cost_usd: number | null;
}

export interface Pending {
  id: string;
  kind: string;
  summary: string;
  run_id: string;
  schema?: Schema;
  due_at?: number | null;
  asked_at?: number | null;
  workflow?: string | null;
  inputs?: Record<string, unknown> | null;
  session?: string | null;
}

export interface Decisions {
  total: number;
  oldest: Pending[];
}

export interface Listing {
  id: string;
  name: string;
  status: string;
  /** Its session and inputs, in brief. */
  about: string;
  started_at: number;
  usage: Usage;
}

export interface Schema {
  type?: string | string[];
  description?: string;
  default?: unknown;
  enum?: unknown[];
  required?: string[];
  properties?: Record<string, Schema>;
}

export interface Workflow {
  name: string;
  description: string | null;
  inputs: Schema;
}

export interface Tally {
  rows: number;
  completed: number;
  failed: number;
  waiting: number;
  running: number;
  pending: number;
  usage: Usage;
}

export interface Batch extends Tally {
  id: string;
  out: string;
  started_at: number;
  workflow: string;
  status: string;
  error: string | null;
  cap_usd: number | null;
  is_behind: boolean;
  has_pending: boolean;
  deferred?: number;
  failures: Cause[];
  scores?: Record<string, Score>;
  arms?: (Tally & { arm: string; workflow: string; worked_ms: number; scores?: Record<string, Score> })[];
}

interface Cause {
  rows: number;
  first_row: number;
  error: string;
}

export interface Score {
  mean: number | null;
  low: number | null;
  high: number | null;
  rows: number;
  errors?: Cause;
}

export interface Row {
  row: number | null;
  key: string | null;
  status: string;
  run_id: string | null;
  run_status: string | null;
  is_on_fleet: boolean;
  is_due: boolean;
  is_deferred: boolean;
  arm: string | null;
  output: unknown;
  error: string | null;
  scores: Record<string, number>;
  score_errors: Record<string, string>;
  usage: Usage;
  worked_ms: number;
}

export interface Overview {
  runs: Listing[];
  decisions: number;
  workflows: Workflow[];
}

export interface WorkflowTotals {
  /** How many have each status. */
  runs: Record<string, number>;
  rows: Record<string, number>;
  usage: Usage;
  ended_usage: Usage;
  /** By the day since 1970. */
  days: Record<string, Usage>;
}

export interface Totals {
  workflows: Record<string, WorkflowTotals>;
  queued: number;
}

export interface Graph {
  steps: { name: string; note: string }[];
  edges: { from: string; to: string; is_written: boolean }[];
}

export interface Run {
  run_id: string;
  workflow: string;
  status: string;
  queued: boolean;
  session: string | null;
  batch: string | null;
  started_at: number;
  updated_at: number;
  inputs: Record<string, unknown>;
  output: unknown;
  error: string | null;
  usage: Usage;
  caps: { iterations: number; tokens: number | null; cost_usd: number | null; seconds: number | null };
  worked_ms: number;
  cut_off: Usage;
  doubts: Doubt[];
  pending: Pending[];
  is_looked_after: boolean;
  is_resumable_here: boolean;
  is_deferred: boolean;
  is_deliberate: boolean;
  is_stopped_from_outside: boolean;
  graph: Graph | null;
}

export interface Doubt {
  path: string;
  call: number;
  tool: string | null;
  arguments: unknown;
}

interface Ending {
  status: string;
  output: unknown;
  error: string | null;
  reused?: boolean;
}

export type RunEvent = { at: number; path: string } & (
  | { type: "run_started" | "run_resumed" }
  | ({ type: "run_stopped" | "step_ended" | "agent_ended" } & Ending)
  | { type: "step_started"; items: number | null }
  | { type: "agent_started" | "handed_off"; agent: string; system: string }
  | { type: "prompted" | "told" | "text_delta" | "reasoning_delta"; text: string }
  | { type: "not_reused"; reason: string }
  | { type: "isolated"; copy: string }
  | { type: "merged"; files: string[] }
  | { type: "replied"; model: string; text: string; reasoning: string }
  | { type: "tool_called"; call: number; tool: string; arguments: unknown }
  | { type: "tool_progress"; call: number; tool: string; text: string }
  | { type: "tool_ended"; call: number; tool: string; result: string; is_error: boolean }
  | { type: "spent"; model: string; usage: Usage }
  | { type: "request_failed"; model: string; error: string }
  | { type: "compressed"; removed: number; summary: string }
  | { type: "state_written"; key: string; value: unknown; version: number }
  | { type: "asked"; pending: Pending }
  | { type: "decided"; id: string; decision: string; text?: string }
  | { type: "warning"; message: string }
);

export interface Call {
  number: number;
  tool: string;
  arguments: unknown;
  began: number;
  progress?: string;
  end?: { at: number; result: string; isError: boolean };
}

export interface Turn {
  kind: "turn";
  number: number;
  model: string;
  text: string;
  reasoning: string;
  /** From when its request could be made. */
  took: number;
  usage: Usage;
  calls: Call[];
}

export type Moment = Turn | { kind: "prompt" | "note" | "error"; text: string };

/** A step, an item of one, or an agent. */
export interface Part {
  path: string;
  name: string;
  isAgent: boolean;
  parent?: Part;
  children: Part[];
  began: number;
  /** When its next request could be made. */
  readyAt: number;
  /** The agents that handed it off. */
  earlierNames: string[];
  /** Those that it gave to subagents, and the one that it was given. */
  tasks: Task[];
  task?: Task;
  end?: Ending & { at: number };
  items: number | null;
  system: string;
  moments: Moment[];
  /** The reply that is arriving. */
  draft: { text: string; reasoning: string };
  /** With that of the parts below it. */
  usage: Usage;
  /** What the next reply cost. */
  lastSpent: Usage;
}

/** A write of a shared value or a file, or one that was refused as a conflict. */
export interface Change {
  at: number;
  by?: Part;
  version: number | null;
  value: unknown;
}

interface Task {
  agent: string;
  goal: string;
  /** Among its agent's, from 1. */
  number: number;
  place: number;
  isTaken: boolean;
}

/** Its times are the clock's. */
export interface Milestone {
  kind: "round" | "wait" | "handoff";
  part?: Part;
  at: number;
  text: string;
  end?: { at: number; outcome: string; isAnswered: boolean };
}

export interface AccountLine {
  name: string;
  times: number;
  ms: number;
  tokens: number;
  cost_usd: number | null;
}

/** What the address says, and a signal for when it changes. */
export interface Place {
  id: string;
  query: URLSearchParams;
  left: AbortSignal;
}

/** What fills the main area. */
export interface Page {
  element: HTMLElement;
  update?(overview: Overview): void;
}
