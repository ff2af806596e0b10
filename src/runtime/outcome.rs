//! Where a run stands, as a program and `--json` see it.

use std::{borrow::Cow, collections::BTreeMap, time::Duration};

use indexmap::IndexMap;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::Message;
use crate::{
    store::{Calls, Progress},
    types::{Ending, Error, Obstacle, Pending, Result, RunId, Scope, Status, Usage},
};

/// A run's result, or its state so far. It serialises as the object that `--json` prints.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    run_id: RunId,
    status: Status,
    output: Value,
    error: Option<String>,
    usage: Usage,
    steps: IndexMap<String, StepOutcome>,
    state: IndexMap<String, StateValue>,
    pending: Vec<Pending>,
    #[serde(skip)]
    pub(super) messages: Vec<Message>,
    #[serde(skip)]
    errors: Vec<String>,
    #[serde(skip)]
    pub(crate) obstacle: Option<Obstacle>,
    #[serde(skip)]
    pub(crate) effort: Effort,
}

/// What a batch sums up of its rows.
#[derive(Clone, Debug)]
pub(crate) struct Effort {
    pub worked: Duration,
    pub tools: BTreeMap<String, Calls>,
}

/// How one step of a workflow went.
#[derive(Clone, Debug, Serialize)]
pub struct StepOutcome {
    status: Status,
    output: Value,
    error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
struct StateValue {
    value: std::sync::Arc<Value>,
    version: u64,
}

impl Outcome {
    /// `unfinished` is the status of a run that has recorded no ending.
    pub(super) fn new(
        run_id: RunId,
        mut progress: Progress,
        unfinished: Status,
        messages: Vec<Message>,
    ) -> Self {
        let Ending { status, output, error, obstacle } =
            progress.ending.take().unwrap_or(Ending::new(unfinished));
        let effort =
            Effort { worked: progress.worked(), tools: std::mem::take(&mut progress.tools) };
        let names = progress.start.as_ref().map(|start| start.steps.clone()).unwrap_or_default();
        let step = |name: String| {
            let scope = Scope::from(name.as_str());
            let ending = progress.steps.remove(&scope).unwrap_or(Ending::new(Status::Pending));
            let is_asking = progress.pending.values().any(|(asker, _)| scope.contains(asker));
            let status = match (ending.status, status) {
                (Status::Running, _) if is_asking => Status::Waiting,
                (Status::Running, Status::Failed) => Status::Interrupted,
                (Status::Running, of_run) => of_run,
                (ended, _) => ended,
            };
            (name, StepOutcome { status, output: ending.output, error: ending.error })
        };
        let steps = names.into_iter().map(step).collect();
        let state = progress
            .state
            .into_iter()
            .map(|(key, (value, version))| (key, StateValue { value, version }));
        let pending = progress.pending.into_values().map(|(_, pending)| pending).collect();
        let (usage, errors, state) = (progress.usage, progress.errors, state.collect());
        Self {
            run_id,
            status,
            output,
            error,
            usage,
            steps,
            state,
            pending,
            messages,
            errors,
            obstacle,
            effort,
        }
    }

    /// The run's id.
    pub fn run_id(&self) -> &str {
        self.run_id.as_str()
    }

    /// How it ended, or where it stands.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Its output. An exhausted run's is the agent's closing summary, and a failed one's is the
    /// workflow's `on_failure`. Null if it has none.
    pub fn output(&self) -> &Value {
        &self.output
    }

    /// Its output as the command prints it: text as it is, null as nothing, the rest as JSON.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.output {
            Value::String(text) => text.into(),
            Value::Null => "".into(),
            other => other.to_string().into(),
        }
    }

    /// Its output as a `T`, or an error that says why the run did not complete.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        parse_output(&format!("run {}", self.run_id), self.status, &self.output, self.error())
    }

    /// Why it failed or is exhausted.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// The first hundred failed requests, failed calls and warnings, even if the run got over them.
    pub fn errors(&self) -> &[String] {
        &self.errors
    }

    /// What the whole tree of agents used. Its iterations are the turns that models took.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// For a job with a prompt, the agent's history, fit to continue with
    /// [`Job::history`](crate::Job::history). Empty for other jobs.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// A workflow's steps, in the file's order.
    pub fn steps(&self) -> impl Iterator<Item = (&str, &StepOutcome)> {
        self.steps.iter().map(|(name, step)| (name.as_str(), step))
    }

    /// The step of this name.
    pub fn step(&self, name: &str) -> Option<&StepOutcome> {
        self.steps.get(name)
    }

    /// The newest value of a key of the shared state.
    pub fn state(&self, key: &str) -> Option<&Value> {
        self.state.get(key).map(|state| &*state.value)
    }

    /// The decisions that it waits for.
    pub fn pending(&self) -> &[Pending] {
        &self.pending
    }
}

impl StepOutcome {
    /// How it ended, or where it stands.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Its output; null if it failed, was skipped or has not ended.
    pub fn output(&self) -> &Value {
        &self.output
    }

    /// Why it failed or is exhausted.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

pub(super) fn parse_output<T: DeserializeOwned>(
    who: &str,
    status: Status,
    output: &Value,
    error: Option<&str>,
) -> Result<T> {
    if status != Status::Completed {
        let cause = error.map(|error| format!(": {error}")).unwrap_or_default();
        let verb = if status == Status::Failed { "" } else { "is " };
        return Err(Error::failed(format!("{who} {verb}{status}{cause}")));
    }
    T::deserialize(output)
        .map_err(|why| Error::failed(format!("the output of {who} has another type: {why}")))
}
