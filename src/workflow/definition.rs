//! A workflow after it has been read and checked: every name in it refers to something.

use std::{path::PathBuf, sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{Expression, Shape, Template, ValueTemplate, snapshot::Origin, yaml::Mistakes};
use crate::types::{AgentSettings, Effect, Limits, ModelConfig, RateLimit, Result, Secret};

/// Looks up an environment variable.
pub type Environment<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub name: String,
    pub description: Option<String>,
    /// Absolute; `None` for a workflow that came from no file.
    pub path: Option<PathBuf>,
    pub inputs: Shape,
    pub budget: Limits,
    pub models: IndexMap<String, Deferred<ModelDef>>,
    pub agents: IndexMap<String, AgentDef>,
    /// Declared tools, and the tuning of built-in, MCP (`shop.get`, `shop.*`) and Rust tools.
    pub tools: IndexMap<String, ToolDef>,
    pub mcp_servers: IndexMap<String, Deferred<McpServerDef>>,
    pub state: Map<String, Value>,
    /// In the file's order.
    pub steps: Vec<Step>,
    pub output: Option<ValueTemplate>,
    pub on_failure: Option<Value>,
    /// What [`Self::snapshot`] stores.
    pub origin: Origin,
}

/// A block that may hold `${VAR}`, so that it is finished only when a run needs it.
#[derive(Clone)]
pub struct Deferred<T> {
    /// The variables that it names.
    pub variables: Vec<String>,
    /// Those of them that feed a model's `api_key` or `headers`.
    pub secret_variables: Vec<String>,
    finish: Arc<Finish<T>>,
}

type Finish<T> = dyn Fn(Environment<'_>, &Mistakes) -> Option<T> + Send + Sync;

impl<T: Clone + Send + Sync + 'static> Deferred<T> {
    pub fn ready(value: T) -> Self {
        Self::new(Vec::new(), move |_, _| Some(value.clone()))
    }

    pub(super) fn new(
        variables: Vec<String>,
        finish: impl Fn(Environment<'_>, &Mistakes) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        Self { variables, secret_variables: Vec::new(), finish: Arc::new(finish) }
    }

    /// Fails with the name and place of each variable that is not set.
    pub fn expand(&self, environment: Environment<'_>) -> Result<T> {
        let mistakes = Mistakes::default();
        let value = (self.finish)(environment, &mistakes);
        mistakes.finish(value)
    }

    /// The block with no variable set, less the settings that cannot do without one.
    pub fn preview(&self) -> Option<T> {
        (self.finish)(&|_| None, &Mistakes::default())
    }
}

impl<T> std::fmt::Debug for Deferred<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Deferred").field("variables", &self.variables).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, Default)]
pub struct ModelDef {
    pub config: ModelConfig,
    pub fallback: Vec<ModelRef>,
}

/// A name under `models` (this workflow's or an including one's), else `provider/name`.
pub type ModelRef = String;

#[derive(Clone, Debug, Default)]
pub struct AgentDef {
    pub description: Option<String>,
    pub instructions: Option<Template>,
    pub model: Option<ModelRef>,
    /// The summariser.
    pub context_model: Option<ModelRef>,
    /// As written: `read_file`, `refund`, `shop.get_order`, `shop.*`.
    pub tools: Vec<String>,
    pub delegates: Vec<String>,
    /// Absolute.
    pub skills: Vec<PathBuf>,
    pub memory: Option<MemoryScope>,
    pub settings: AgentSettings,
}

#[derive(Clone, Debug)]
pub enum MemoryScope {
    /// One memory for this workflow and agent.
    Agent,
    /// A template over `inputs`.
    Named(Template),
}

/// `None` leaves a setting at the tool's own default.
#[derive(Clone, Debug, Default)]
pub struct ToolDef {
    pub description: Option<String>,
    pub args: Shape,
    /// `None` tunes a tool that is defined elsewhere.
    pub action: Option<ToolAction>,
    pub env: Option<Deferred<EnvBlock>>,
    pub returns: Option<Shape>,
    pub summarize: Option<ModelRef>,
    pub rate_limit: RateLimit,
    pub effect: Option<Effect>,
    pub once: Option<Template>,
    pub once_for: Option<Duration>,
    pub no_effect_exits: Vec<i32>,
    pub approve_if: Option<Expression>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    /// `http_request` only.
    pub allow: Vec<String>,
    /// `terminal` only.
    pub writable: Vec<PathBuf>,
}

/// An expanded variable's value is literal text in the template, never template source.
pub type EnvBlock = IndexMap<String, Template>;

#[derive(Clone, Debug)]
pub enum ToolAction {
    Run(CommandLine),
    Http(Deferred<HttpDef>),
}

#[derive(Clone, Debug)]
pub enum CommandLine {
    /// For the shell; holds no templates.
    Shell(String),
    /// Never empty.
    Argv(Vec<Template>),
}

#[derive(Clone, Debug)]
pub struct HttpDef {
    /// In capitals.
    pub method: String,
    /// Renders with each interpolated value percent-encoded.
    pub url: Template,
    pub headers: IndexMap<String, Template>,
    pub body: Option<HttpBody>,
}

#[derive(Clone, Debug)]
pub enum HttpBody {
    Text(Template),
    Json(ValueTemplate),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct McpServerDef {
    pub transport: McpTransport,
    pub timeout: Option<Duration>,
    pub connect_timeout: Option<Duration>,
    pub trust_hints: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum McpTransport {
    Stdio { command: String, args: Vec<String>, env: Vec<(String, Secret)> },
    Http { url: String, headers: Vec<(String, Secret)> },
}

#[derive(Clone, Debug)]
pub struct Step {
    pub name: String,
    pub action: Action,
    /// Positions in `steps` of the written `needs`.
    pub needs: Vec<usize>,
    /// Positions in `steps` of the steps that its templates name, its agents' tools' included.
    pub names: Vec<usize>,
    pub condition: Option<Expression>,
    pub for_each: Option<Expression>,
    pub concurrency: usize,
    pub timeout: Option<Duration>,
    pub continue_on_error: bool,
}

#[derive(Clone, Debug)]
pub enum Action {
    Prompt(PromptStep),
    Run(RunStep),
    Approve(Template),
    Uses { workflow: Arc<Definition>, with: IndexMap<String, ValueTemplate> },
}

#[derive(Clone, Debug)]
pub struct PromptStep {
    pub prompt: Template,
    pub agent: Option<String>,
    pub output: Option<Shape>,
    pub checks: Vec<Check>,
    /// Each renders to a path or a list of paths, relative to the work directory.
    pub attach: Vec<ValueTemplate>,
}

#[derive(Clone, Debug)]
pub struct RunStep {
    pub command: CommandLine,
    pub stdin: Option<Template>,
    pub env: Option<Deferred<EnvBlock>>,
    pub output: Option<Shape>,
    pub effect: Effect,
}

#[derive(Clone, Debug)]
pub struct Check {
    pub judge: Judge,
    pub retries: u32,
}

#[derive(Clone, Debug)]
pub enum Judge {
    Command(CommandLine),
    Agent { agent: Option<String>, prompt: Template },
}
