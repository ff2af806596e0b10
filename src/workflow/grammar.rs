//! Every key of the language with its type and meaning. The loader accepts exactly these keys, and
//! the JSON Schema for editors is generated from them.

use Type::{
    Any, Boolean, Choice, Count, Duration, Either, Fields, Many, Named, Number, Section, Shape,
    Text,
};

use crate::types::ModelConfig;

pub struct Key {
    pub name: &'static str,
    pub holds: Type,
    pub about: &'static str,
}

pub enum Type {
    Any,
    Text,
    Boolean,
    Count,
    Number,
    Duration,
    Choice(&'static [&'static str]),
    /// A map of typed fields.
    Fields,
    /// A map of typed fields, a type's word, or a list of either.
    Shape,
    Section(&'static [Key]),
    /// A map from the user's own names.
    Named(&'static Type),
    /// One, or a list.
    Many(&'static Type),
    Either(&'static [Type]),
}

impl AsRef<str> for Key {
    fn as_ref(&self) -> &str {
        self.name
    }
}

const fn key(name: &'static str, holds: Type, about: &'static str) -> Key {
    Key { name, holds, about }
}

const EFFECT: Type = Choice(&["read_only", "idempotent", "unsafe"]);
const CONDITION: Type = Either(&[Text, Boolean]);

pub const WORKFLOW: &[Key] = &[
    key("name", Text, "The workflow's name. By default, the file's stem."),
    key("description", Text, "What the workflow does."),
    key("inputs", Fields, "The values that a run is given."),
    key("budget", Section(BUDGET), "The caps of a whole run."),
    MODELS,
    key("agents", Named(&Section(AGENT)), "Roles that steps and other agents can call on."),
    key("tools", Named(&Section(TOOL)), "Tools of your own, and settings of other tools."),
    key("mcp_servers", Named(&Section(MCP_SERVER)), "Servers whose tools agents may list."),
    key("state", Named(&Any), "The first values of the shared state."),
    key("steps", Named(&Section(STEP)), "The work. Each step starts when its needs have ended."),
    key("output", Any, "The run's output: a template, or a map of them."),
    key("on_failure", Any, "A fixed reply that becomes the output of a failed run."),
];

pub const CONFIG: &[Key] = &[MODELS];

const MODELS: Key =
    key("models", Named(&Either(&[Text, Section(MODEL)])), "Each is `provider/name` or a map.");

pub const BUDGET: &[Key] = &[
    key("iterations", Count, "Model replies. By default 90, plus 10 for each `for_each` item."),
    key("tokens", Count, "Input and output tokens together."),
    key("cost_usd", Number, "Dollars. Every model in use needs a `price`."),
    key("time", Duration, "Time at work, not counting waits for a person."),
    key("depth", Count, "Levels of delegation. By default 3."),
    key("warn", Boolean, "Whether agents are told that iterations are running out."),
];

pub const MODEL: &[Key] = &[
    key("model", Text, "The name that is sent to the provider."),
    key("provider", Choice(&ModelConfig::PROVIDERS), "Supplies the URL, mode and variables."),
    key("base_url", Text, "Where the API is."),
    key(
        "api_mode",
        Choice(&["chat_completions", "codex_responses", "anthropic_messages", "bedrock_converse"]),
        "The protocol.",
    ),
    key("api_key", Many(&Text), "A key or a list of keys, best as \"${VARIABLE}\"."),
    key("api_key_command", Many(&Text), "An argv that prints a key."),
    key("fallback", Many(&Text), "Other models, in order."),
    key("context_window", Count, "In tokens. By default 128000."),
    key("max_tokens", Count, "The most that one reply may hold."),
    key("temperature", Number, "Sent only if set."),
    key("reasoning_effort", Text, "Sent only if set."),
    key("headers", Named(&Text), "Extra HTTP headers."),
    key("extra_body", Named(&Any), "Extra fields of each request."),
    key("price", Section(PRICE), "Dollars for a million tokens."),
    key("rate_limit", Section(RATE_LIMIT), "Shared by all who use this model."),
    key("retries", Count, "For one request. By default 3."),
    key("timeout", Duration, "For one request. By default 10m."),
    key("idle_timeout", Duration, "The longest silence in a reply. By default 2m."),
    key("tool_calling", Choice(&["native", "text"]), "`text` if it has no function calling."),
];

pub const PRICE: &[Key] = &[
    key("input", Number, "For input tokens."),
    key("output", Number, "For output tokens."),
    key("cached_input", Number, "For input read from the provider's cache."),
    key("cache_write", Number, "For input written to the provider's cache."),
];

pub const RATE_LIMIT: &[Key] = &[
    key("rpm", Number, "Requests a minute."),
    key("tpm", Count, "Tokens a minute."),
    key("concurrency", Count, "Requests at once."),
];

pub const AGENT: &[Key] = &[
    key("description", Text, "What agents that may delegate to it are told."),
    key("instructions", Text, "The system prompt: a template over `inputs`."),
    key("model", Text, "A name under `models`, or `provider/name`."),
    key("tools", Many(&Text), "Tools by name; an MCP server's as `server.tool` or `server.*`."),
    key("delegates", Many(&Text), "Agents to which it may hand tasks."),
    key("max_iterations", Count, "The most replies in one conversation."),
    key("temperature", Number, "Overrides the model's."),
    key("context", Section(CONTEXT), "How a long history shrinks."),
    key("skills", Many(&Text), "Folders of skills, relative to this file."),
    key("memory", CONDITION, "`true`, or a template that names whose memory it is."),
    key("planning", Boolean, "Whether it plans first and keeps a list of what is left."),
    key("require_tool", Boolean, "Whether an answer before any successful call is sent back."),
    key("loop_guard", Boolean, "`false` lets it repeat the same call, as when polling."),
];

pub const CONTEXT: &[Key] = &[
    key("strategy", Choice(&["summary", "sliding_window"]), "By default `summary`."),
    key("threshold", Number, "The share of the window at which it shrinks. By default 0.5."),
    key("keep_tokens", Count, "How much of the newest history is kept whole."),
    key("window", Count, "Turns that a sliding window keeps, or after which to summarise."),
    key("pin", Many(&Text), "Regular expressions whose matches always survive."),
    key("model", Text, "The summariser. By default the agent's own model."),
];

pub const TOOL: &[Key] = &[
    key("description", Text, "What the model is told."),
    key("args", Fields, "Its arguments."),
    key("run", Many(&Text), "An argv of templates, or a line for the shell with none."),
    key("http", Section(HTTP), "A request to make."),
    key("env", Named(&Text), "Variables for its command."),
    key("returns", Shape, "The type of its result."),
    key("summarize", Text, "A model that condenses a long result."),
    key("rate_limit", Section(RATE_LIMIT), "How often it may be called."),
    key("effect", EFFECT, "Whether it may run again after a crash. By default `unsafe`: never."),
    key("once", Text, "A template for a key under which it runs at most once, in any run."),
    key("once_for", Duration, "When a `once` key expires."),
    key("no_effect_exits", Many(&Count), "Exit statuses which mean that nothing happened."),
    key("approve_if", CONDITION, "When a person must approve the call."),
    key("timeout", Duration, "For one call. By default 60s."),
    key("retries", Count, "For transient failures. By default 3."),
    key("allow", Many(&Text), "For `http_request`: the hosts that it may reach."),
    key("writable", Many(&Text), "For `terminal`: more paths where it may write."),
];

pub const HTTP: &[Key] = &[
    key("method", Text, "By default GET, or POST if there is a body."),
    key("url", Text, "A template; its values are percent-encoded."),
    key("headers", Named(&Text), "Templates."),
    key("body", Any, "A template, or a map of them that is sent as JSON."),
];

pub const MCP_SERVER: &[Key] = &[
    key("command", Text, "A program that speaks MCP on standard input and output."),
    key("args", Many(&Text), "Its arguments."),
    key("env", Named(&Text), "Its variables."),
    key("url", Text, "A server that speaks MCP over HTTP."),
    key("headers", Named(&Text), "Sent with each request to `url`."),
    key("timeout", Duration, "For one call."),
    key("connect_timeout", Duration, "For starting and listing its tools."),
    key("trust_hints", Boolean, "Whether tools that it marks read-only need no approval."),
];

pub const STEP: &[Key] = &[
    key("prompt", Text, "Starts a conversation with this template."),
    key("run", Many(&Text), "Runs an argv of templates, or a line for the shell with none."),
    key("approve", Text, "Asks a person this question."),
    key("uses", Text, "Runs another workflow file, relative to this one."),
    key("agent", Text, "Who answers the `prompt`."),
    key("output", Shape, "The type of the answer, or of the command's JSON."),
    key("check", Many(&Section(CHECK)), "What the answer must pass."),
    key("attach", Many(&Text), "Text, PDF and image files for the `prompt`."),
    key("stdin", Text, "A template for the command's standard input."),
    key("env", Named(&Text), "Variables for the command."),
    key("effect", EFFECT, "Whether the command may run again after a crash."),
    key("with", Named(&Any), "The inputs of the workflow that it `uses`."),
    key("needs", Many(&Text), "Steps that end first, besides those that its templates name."),
    key("if", CONDITION, "An expression; if it is false the step is skipped."),
    key("for_each", Many(&Any), "An expression for a list; the step runs for each `item`."),
    key("concurrency", Count, "Items at once. By default 8."),
    key("timeout", Duration, "After this the step fails."),
    key("continue_on_error", Boolean, "Whether the run goes on if it fails."),
];

pub const CHECK: &[Key] = &[
    key("run", Many(&Text), "A command that reads the answer and passes it by exiting with 0."),
    key("agent", Text, "Who judges the answer."),
    key("prompt", Text, "What the judge is asked."),
    key("retries", Count, "How often the answer may be reworked. By default 2."),
];
