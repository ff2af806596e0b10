//! What a function written in Rust can do in the run that calls it.

use std::{path::Path, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Agent, ToolError, outcome::parse_ending};
use crate::{
    tool::{CallContext, Failure, FunctionHost, SubagentTask},
    types::{Error, Result},
    workflow::Schema,
};

/// A call's view of its run: subagents, tools, waits, shared state, and when to stop.
/// Clones are cheap.
///
/// A function that runs again, after a crash or a wait, is given the values that it had, and its
/// subagents' answers in the order in which they came. If it then asks for something else, it is
/// stopped with an error before any effect. Once its call is over, every method that can fail does.
#[derive(Clone)]
pub struct ToolContext(pub(super) Arc<ToolContextInner>);

pub(super) struct ToolContextInner {
    pub(super) call: CallContext,
    pub(super) run: Arc<dyn FunctionHost>,
}

impl ToolContext {
    /// Runs a subagent for each task, all at once, and gives their answers in order. They draw on
    /// the run's budget and share its state.
    ///
    /// With `T` as `String` an answer is its text. Otherwise each subagent is asked for JSON that
    /// fits `T`. One that fails or runs out of budget gives an error in its place; the outer error
    /// means that none ran, for instance because the budget cannot fund them.
    pub fn delegate<'a, T: DeserializeOwned + JsonSchema>(
        &self,
        tasks: impl IntoIterator<Item = (&'a Agent, impl Into<String>)>,
    ) -> impl Future<Output = Result<Vec<Result<T>>>> + Send {
        // Not an `async fn`, whose future would hold the iterator and so often not be `Send`.
        let tasks = self.subagent_tasks(tasks, schema_of::<T>());
        async { self.collect(tasks?).await }
    }

    /// Runs one subagent, as [`delegate`](ToolContext::delegate) does.
    pub async fn ask<T: DeserializeOwned + JsonSchema>(
        &self,
        agent: &Agent,
        goal: impl Into<String>,
    ) -> Result<T> {
        let answer = self.delegate([(agent, goal.into())]).await?.pop();
        answer.unwrap_or_else(|| Err(Error::failed("the subagent did not run")))
    }

    /// The value of this type that [`Job::with`](crate::Job::with) or
    /// [`RuntimeBuilder::with`](crate::RuntimeBuilder::with) gave. It fails if neither did.
    pub fn get<T: Send + Sync + 'static>(&self) -> Result<&T> {
        self.0.call.workspace.values.get().ok_or_else(|| {
            let name = std::any::type_name::<T>();
            Error::not_found(format!("neither the job nor the runtime was given a `{name}`"))
        })
    }

    /// One of the job's inputs, or of the used workflow that makes this call. One that is absent is
    /// null, so read it as an `Option` if it may be.
    pub fn input<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        read_input(name, self.0.call.variables.inputs().get(name))
    }

    /// The newest value of a key of the shared state; `None` if it is absent.
    pub fn state<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        read(key, &*self.0.run.state(key)?)
    }

    /// Replaces a value of the shared state with what `change` makes of it, and returns that.
    ///
    /// If another agent writes in between, `change` is called again, so no update is lost. If this
    /// call runs again after a crash, the updates that it had made are not made a second time.
    pub fn update_state<T>(&self, key: &str, mut change: impl FnMut(Option<T>) -> T) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let mut change =
            |value: &Value| serde_json::to_value(change(read(key, value)?)).map_err(Error::invalid);
        read(key, &*self.0.run.update_state(key, &mut change)?)
    }

    /// Does `work` and journals its result, so that a function which runs again gets that result,
    /// and `work` is not done again. It is for a clock, a random number, a query or a write.
    ///
    /// Work that a crash cuts off is done again, so a write must be safe to repeat: give it a key
    /// made of [`idempotency_key`](ToolContext::idempotency_key) and `name`. A failure that the
    /// function passes on is tried again when the run is resumed; one that it handled stands.
    ///
    /// Steps of one name are told apart by their order. `work` cannot start or wait for anything
    /// through this context, use the shared state or have steps of its own.
    pub async fn step<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, ToolError>> + Send,
    ) -> Result<T> {
        let work = work.map(|result| {
            let value = result.map_err(|error| error.0.message)?;
            serde_json::to_value(value).map_err(|why| why.to_string())
        });
        T::deserialize(self.0.run.step(name, work.boxed()).await?).map_err(|why| {
            Error::failed(format!("the result of the step {name:?} has another type: {why}"))
        })
    }

    /// The same whenever this call runs, and different for every other. Pass it to services that
    /// take one.
    pub fn idempotency_key(&self) -> &str {
        &self.0.call.idempotency_key
    }

    /// The id of the run.
    pub fn run_id(&self) -> &str {
        self.0.call.run.as_str()
    }

    /// The run's work directory, or the copy of it that an isolated agent works in.
    pub fn workdir(&self) -> &Path {
        &self.0.call.workspace.workdir
    }

    /// Whether the call is over. A call is stopped by dropping its future, so only threads and
    /// tasks that it started need to ask.
    pub fn is_cancelled(&self) -> bool {
        self.0.run.ended().is_cancelled()
    }

    /// Waits until the call is over.
    pub async fn cancelled(&self) {
        self.0.run.ended().cancelled().await;
    }

    /// Runs `body` with a context that works only until this call is over.
    pub(super) async fn scoped(
        call: &CallContext,
        body: impl FnOnce(Self) -> BoxFuture<'static, Result<String, ToolError>>,
    ) -> Result<String, ToolError> {
        let run = call.host.function();
        let context = Self(Arc::new(ToolContextInner { call: call.clone(), run: run.clone() }));
        let mut work;
        // Dropped before `work`, so that a child can tell a stop from being given up.
        let _ended = run.ended().drop_guard_ref();
        work = body(context);
        let outcome = run.ended().run_until_cancelled(&mut work).await;
        match (outcome, run.divergence()) {
            (Some(outcome), None) => {
                run.finish(outcome.as_ref().err().map(ToolError::message));
                outcome
            }
            (_, divergence) => Err(ToolError(Failure::failed(divergence.unwrap_or_default()))),
        }
    }

    async fn collect<T: DeserializeOwned>(
        &self,
        tasks: Vec<SubagentTask>,
    ) -> Result<Vec<Result<T>>> {
        let names: Vec<String> =
            tasks.iter().map(|task| format!("the agent `{}`", task.agent)).collect();
        let endings = self.0.run.delegate(tasks).await?;
        Ok(names.iter().zip(&endings).map(|(who, ending)| parse_ending(who, ending)).collect())
    }

    fn subagent_tasks<'a, G: Into<String>>(
        &self,
        tasks: impl IntoIterator<Item = (&'a Agent, G)>,
        schema: Option<Value>,
    ) -> Result<Vec<SubagentTask>> {
        let output = schema.map(Schema::from_schema).transpose().map_err(Error::invalid)?;
        let task = |(agent, goal): (&Agent, G)| {
            let blueprint = Some(agent.lowered()?.blueprint().clone());
            Ok(SubagentTask {
                blueprint,
                agent: agent.name().into(),
                goal: goal.into(),
                output: output.clone(),
                continues: None,
            })
        };
        tasks.into_iter().map(task).collect()
    }
}

pub(super) fn read_input<T: DeserializeOwned>(name: &str, value: Option<&Value>) -> Result<T> {
    T::deserialize(value.unwrap_or(&Value::Null)).map_err(|why| match value {
        None => Error::not_found(format!("the job has no input {name:?}")),
        Some(_) => Error::invalid(format!("the input {name:?} has another type: {why}")),
    })
}

fn read<T: DeserializeOwned>(key: &str, value: &Value) -> Result<T> {
    T::deserialize(value)
        .map_err(|why| Error::invalid(format!("the state's {key:?} has another type: {why}")))
}

/// The schema of `T` in the form that providers take, or `None` for plain text.
pub(super) fn schema_of<T: JsonSchema>() -> Option<Value> {
    let settings = SchemaSettings::draft2020_12()
        .with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    Some(schema.to_value()).filter(|schema| *schema != serde_json::json!({"type": "string"}))
}
