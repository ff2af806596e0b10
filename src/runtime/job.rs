//! What to run, and with what.

use std::{path::PathBuf, sync::Arc};

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use super::{
    Agent, Budget, Message, Tool, ToolContext, ToolError, Workflow, tool_context::schema_of,
};
use crate::{
    actors::{SharedCap, StandIn},
    types::Effect,
};

/// A piece of work for a [`Runtime`](crate::Runtime): one run.
///
/// Make one with [`Agent::task`], [`Workflow::job`], [`Workflow::ask`] or a function here.
///
/// ```
/// use petasos::{Agent, Budget, Message};
///
/// let job = Agent::new("support")
///     .task("And what about the blue one?")
///     .history([Message::user("Is the red one in stock?"), Message::assistant("It is.")])
///     .id("ticket-4711")
///     .budget(Budget::new().iterations(12));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Job {
    pub(crate) subject: Subject,
    pub(crate) id: Option<String>,
    pub(crate) inputs: Map<String, Value>,
    pub(crate) state: Map<String, Value>,
    pub(crate) history: Vec<Message>,
    pub(crate) output: Option<Value>,
    pub(crate) budget: Budget,
    pub(crate) session: Option<String>,
    pub(crate) workdir: Option<PathBuf>,
    /// In place of the default model, as `--model` gives it.
    pub(crate) model_name: Option<String>,
    /// The batch that it is a row of.
    pub(crate) group: Option<String>,
    pub(crate) shared_cap: Option<Arc<dyn SharedCap>>,
    pub(crate) footing: Footing,
    pub(crate) stand_in: Option<Arc<dyn StandIn>>,
}

/// What a run that is taken up goes on with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Footing {
    /// The workflow and the work directory that it began with.
    Original,
    /// The job's own, since it may have begun on another machine. If it has failed, it stays so.
    Given,
    /// Likewise, but a failure is tried again.
    Retrying,
}

impl Footing {
    pub(super) fn keeps_failure(self) -> bool {
        self == Self::Given
    }
}

#[derive(Clone)]
pub(crate) enum Subject {
    Steps(Workflow),
    /// With no agent, the workflow's default model.
    Ask {
        workflow: Workflow,
        agent: Option<String>,
        prompt: String,
    },
    Agent {
        agent: Agent,
        prompt: String,
    },
    Prompt(String),
    Code(Tool),
    /// Whatever the stored run was.
    Stored,
}

impl Job {
    /// One prompt to the default model, with no instructions or tools.
    pub fn prompt(prompt: impl Into<String>) -> Self {
        Self::of(Subject::Prompt(prompt.into()))
    }

    /// A run that a function leads: it delegates through its [`ToolContext`], and all its children
    /// share the run's budget and state. What it returns is the run's output.
    ///
    /// After a crash or a wait for a person, the function runs again from its start. Each
    /// delegation that had begun then answers from the journal, and no state update is made twice.
    /// So keep other side effects in tools.
    pub fn code<T, F>(
        name: impl Into<String>,
        lead: impl Fn(ToolContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        T: Serialize,
        F: Future<Output = Result<T, ToolError>> + Send + 'static,
    {
        let tool =
            Tool::with_schema(name, "", json!({"type": "object"}), move |_: Value, context| {
                let work = lead(context);
                async move { Ok(serde_json::to_string(&work.await?)?) }
            });
        Self::of(Subject::Code(tool.effect(Effect::Idempotent).timeout(std::time::Duration::MAX)))
    }

    /// Takes up a stored run: killed, interrupted, waiting, failed or, with a larger
    /// [`budget`](Job::budget), exhausted.
    ///
    /// A run that has agents or tools written in Rust cannot be rebuilt from the store. Run its own
    /// job again instead, with the same [`id`](Job::id).
    pub fn resume(run_id: impl Into<String>) -> Self {
        Self::of(Subject::Stored).id(run_id)
    }

    /// Names the run. The same id again continues that run, or returns its stored outcome; with
    /// other inputs or another history it is an error. Without one, the id is random.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Sets one of a workflow's inputs.
    pub fn input(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.inputs.insert(name.into(), value.into());
        self
    }

    /// Gives a key of the shared state its first value.
    pub fn state(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.state.insert(key.into(), value.into());
        self
    }

    /// The conversation before the prompt. It is mended where a provider would refuse it.
    pub fn history(self, messages: impl IntoIterator<Item = Message>) -> Self {
        Self { history: messages.into_iter().collect(), ..self }
    }

    /// Makes an agent's answer JSON that fits `T`, to be read with
    /// [`Outcome::parse`](crate::Outcome::parse). One that does not fit goes back to the model.
    pub fn output<T: JsonSchema + DeserializeOwned>(self) -> Self {
        Self { output: schema_of::<T>(), ..self }
    }

    /// Overrides the parts of the budget that `budget` sets.
    pub fn budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    /// Continues the history that this session's last run left. A session's runs go one at a time.
    pub fn session(self, id: impl Into<String>) -> Self {
        Self { session: Some(id.into()), ..self }
    }

    /// Where commands run, and what file tools are confined to. The default is the current
    /// directory. A run keeps the one that it began with.
    pub fn workdir(self, folder: impl Into<PathBuf>) -> Self {
        Self { workdir: Some(folder.into()), ..self }
    }

    pub(crate) fn of(subject: Subject) -> Self {
        let (id, inputs, state, history, output, budget) = Default::default();
        let (session, workdir, model_name, group, shared_cap) = Default::default();
        Self {
            subject,
            id,
            inputs,
            state,
            history,
            output,
            budget,
            session,
            workdir,
            model_name,
            group,
            shared_cap,
            footing: Footing::Original,
            stand_in: None,
        }
    }
}
