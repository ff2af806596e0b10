//! A workflow after it has been read and checked: every name in it refers to something.

use std::{collections::HashSet, path::PathBuf, sync::Arc, time::Duration};

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{
    Action, BuiltIn, Check, Expression, Judge, NotifyRule, Schema, Step, Steps, Template, Trigger,
    ValueTemplate, Variables,
    snapshot::Origin,
    yaml::{Diagnostic, Diagnostics},
};
use crate::types::{
    AgentSettings, Effect, Error, Limits, ModelConfig, Money, Period, RateLimit, Result, Secret,
    SharedBudget,
};

/// Looks up an environment variable.
pub type Environment<'a> = &'a (dyn Fn(&str) -> Option<String> + Sync);

#[derive(Clone, Debug, Default)]
pub struct Definition {
    pub name: String,
    pub description: Option<String>,
    /// Absolute; `None` for a workflow that came from no file.
    pub path: Option<PathBuf>,
    pub inputs: Schema,
    pub budget: Limits,
    pub shared_budgets: Vec<SharedBudgetDef>,
    pub models: IndexMap<String, Deferred<ModelDef>>,
    pub agents: IndexMap<String, AgentDef>,
    /// Declared tools, and the tuning of built-in, MCP (`shop.get`, `shop.*`) and Rust tools.
    pub tools: IndexMap<String, ToolDef>,
    pub mcp_servers: IndexMap<String, Deferred<McpServerDef>>,
    pub state: Map<String, Value>,
    pub steps: Steps,
    /// The input that each turn of a conversation with the whole workflow fills.
    pub chat: Option<String>,
    pub output: Option<ValueTemplate>,
    pub on_failure: Option<Value>,
    /// These two count only in a run's outermost workflow.
    pub triggers: IndexMap<String, Trigger>,
    pub notify: Vec<NotifyRule>,
    /// What reading it and the files that it names warned of. Only the outermost workflow has them.
    pub read_warnings: Vec<Diagnostic>,
    /// What [`Self::snapshot`] stores.
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub struct SharedBudgetDef {
    /// A template over `inputs` and `run`, and its source.
    pub name: (Template, String),
    pub cost: Money,
    pub per: Period,
}

impl SharedBudgetDef {
    pub fn render(&self, variables: &Variables) -> Result<SharedBudget, String> {
        let Self { name: (template, written), cost, per } = self;
        let name = template.render(variables)?;
        if name.trim().is_empty() {
            return Err(format!("the name of the shared budget `{written}` is empty"));
        }
        Ok(SharedBudget { name, cost: *cost, per: *per, written: Some(written.clone()) })
    }
}

/// A block that may hold `${VAR}`, so that it is finished only when a run needs it.
#[derive(Clone)]
pub struct Deferred<T> {
    /// The variables that it names.
    pub variables: Vec<String>,
    /// Those of them that feed an `api_key`, or a model's `headers`.
    pub secret_variables: Vec<String>,
    finish: Arc<Finish<T>>,
}

type Finish<T> = dyn Fn(Environment<'_>, &Diagnostics) -> Option<T> + Send + Sync;

impl<T: Clone + Send + Sync + 'static> Deferred<T> {
    pub fn ready(value: T) -> Self {
        Self::new(Vec::new(), move |_, _| Some(value.clone()))
    }

    pub(super) fn new(
        variables: Vec<String>,
        finish: impl Fn(Environment<'_>, &Diagnostics) -> Option<T> + Send + Sync + 'static,
    ) -> Self {
        Self { variables, secret_variables: Vec::new(), finish: Arc::new(finish) }
    }

    /// Fails with the name and place of each variable that is not set.
    pub fn expand(&self, environment: Environment<'_>) -> Result<T> {
        let diagnostics = Diagnostics::default();
        let value = (self.finish)(environment, &diagnostics);
        diagnostics.finish(value)
    }

    /// The block with each variable's name in place of its value, which may be a secret.
    pub fn unexpanded(&self) -> Option<T> {
        (self.finish)(&|name| Some(format!("${{{name}}}")), &Diagnostics::default())
    }

    /// The block with no variable set, less the settings that cannot do without one.
    pub fn preview(&self) -> Option<T> {
        (self.finish)(&|_| None, &Diagnostics::default())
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
    pub handoffs: Vec<String>,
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
    pub args: Schema,
    /// `None` tunes a tool that is defined elsewhere.
    pub action: Option<ToolAction>,
    pub env: Option<Deferred<EnvBlock>>,
    pub returns: Option<Schema>,
    pub summarize: Option<ModelRef>,
    pub rate_limit: RateLimit,
    pub effect: Option<Effect>,
    pub once: Option<Template>,
    pub once_for: Option<Duration>,
    pub no_effect_exits: Vec<i32>,
    pub deny_if: Option<Expression>,
    pub approve_if: Option<Expression>,
    pub timeout: Option<Duration>,
    pub retries: Option<u32>,
    /// For each attempt that may have begun.
    pub price: Option<Money>,
    /// `web_search` only.
    pub search: Option<Deferred<SearchDef>>,
    /// `http_request` and `web_fetch` only.
    pub allow: Vec<String>,
    /// `terminal` only.
    pub writable: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct SearchDef {
    pub provider: SearchProvider,
    pub base_url: String,
    pub api_key: Option<Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchProvider {
    Searxng,
    Brave,
    Tavily,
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

/// The name of the agent that a step without an `agent` has.
pub const PLAIN_AGENT: &str = "assistant";

impl Definition {
    pub fn agent(&self, name: &str) -> Result<&AgentDef> {
        self.agents.get(name).ok_or_else(|| {
            let known: Vec<&str> = self.agents.keys().map(String::as_str).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            Error::invalid(format!("{} has no agent `{name}`; it has: {known}", self.name))
        })
    }

    /// Its steps and those of its groups, each group before its own.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        let mut left: Vec<_> = self.steps.iter().rev().collect();
        std::iter::from_fn(move || {
            let step = left.pop()?;
            if let Action::Group(steps) = &step.action {
                left.extend(steps.iter().rev());
            }
            Some(step)
        })
    }

    /// The workflow of each `uses` step.
    pub fn used(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.all_steps().filter_map(|step| match &step.action {
            Action::Uses { workflow, .. } => Some(workflow),
            _ => None,
        })
    }

    /// This workflow and all that it uses, each once however many steps lead to it.
    pub fn with_used(&self) -> Vec<&Self> {
        let (mut found, mut seen, mut done) = (vec![self], HashSet::new(), 0);
        while let Some(&definition) = found.get(done) {
            found.extend(
                definition.used().filter(|it| seen.insert(Arc::as_ptr(it))).map(|it| &**it),
            );
            done += 1;
        }
        found
    }

    /// Whether it or a workflow that it uses names a shared budget.
    pub fn shares_a_budget(&self) -> bool {
        self.with_used().iter().any(|file| !file.shared_budgets.is_empty())
    }

    /// Whether a step or a tool of its own runs a command or touches a file.
    pub fn needs_workdir(&self) -> bool {
        let is_local = |tool: &String| BuiltIn::named(tool).is_some_and(BuiltIn::needs_workdir);
        let is_command = |tool: &ToolDef| matches!(tool.action, Some(ToolAction::Run(_)));
        let runs_a_command = |check: &Check| matches!(check.judge, Judge::Command(_));
        let step_needs_it = |step: &Step| match &step.action {
            Action::Run(_) => true,
            Action::Prompt(it) => !it.attach.is_empty() || it.checks.iter().any(runs_a_command),
            Action::Tool(it) => is_local(&it.tool),
            _ => false,
        };
        self.with_used().into_iter().any(|file| {
            !file.mcp_servers.is_empty()
                || file.tools.values().any(is_command)
                || file.agents.values().flat_map(|agent| &agent.tools).any(is_local)
                || file.agents.values().any(|agent| agent.settings.isolate)
                || file.all_steps().any(step_needs_it)
        })
    }
}
