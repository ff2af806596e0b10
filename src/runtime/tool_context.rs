//! What a function written in Rust can do in the run that calls it.

use std::{
    path::Path,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering},
    },
};

use futures_util::future::BoxFuture;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Agent, Shared, ToolError, outcome::parse_output};
use crate::{
    tool::{Assignment, CallContext, Cause, Failure},
    types::{Error, Result},
    workflow::Shape,
};

/// A call's view of its run: subagents, shared state, and when to stop. Clones are cheap.
#[derive(Clone)]
pub struct ToolContext(Arc<Loan>);

struct Loan {
    call: CallContext,
    writes: AtomicU32,
    /// A subagent waits for a person, so the call is to be put aside.
    paused: Notify,
    ended: CancellationToken,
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
        let assignments = self.assign(tasks, schema_of::<T>());
        async { self.collect(assignments?).await }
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

    /// The newest value of a key of the shared state; `None` if it is absent.
    pub fn state<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        read(key, &self.0.call.host.read_state(key).value)
    }

    /// Replaces a value of the shared state with what `change` makes of it, and returns that.
    ///
    /// If another agent writes in between, `change` is called again, so no update is lost. If this
    /// call runs again after a crash, the updates that it had made are not made a second time.
    pub fn update_state<T>(&self, key: &str, mut change: impl FnMut(Option<T>) -> T) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let (host, nth) = (&self.0.call.host, self.0.writes.fetch_add(1, Ordering::Relaxed));
        let mut current = host.read_state(key);
        loop {
            let value =
                serde_json::to_value(change(read(key, &current.value)?)).map_err(Error::invalid)?;
            match host.write_state(key, value, current.version, nth) {
                Ok(written) => return read(key, &written.value),
                Err(newer) => current = newer,
            }
        }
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

    /// The run's work directory.
    pub fn workdir(&self) -> &Path {
        &self.0.call.workspace.workdir
    }

    /// Whether the call is over. A call is stopped by dropping its future, so only threads and
    /// tasks that it started need to ask.
    pub fn is_cancelled(&self) -> bool {
        self.0.ended.is_cancelled()
    }

    /// Waits until the call is over.
    pub async fn cancelled(&self) {
        self.0.ended.cancelled().await;
    }

    /// Runs `body` with a context for this call.
    pub(super) async fn lend(
        call: &CallContext,
        body: impl FnOnce(Self) -> BoxFuture<'static, Result<String, ToolError>>,
    ) -> Result<String, ToolError> {
        let (writes, paused, ended) = Default::default();
        let loan = Arc::new(Loan { call: call.clone(), writes, paused, ended });
        let _ended = loan.ended.drop_guard_ref();
        tokio::select! {
            biased;
            outcome = body(Self(loan.clone())) => outcome,
            () = loan.paused.notified() => Err(ToolError(Failure::new(Cause::Waiting, "a subagent waits"))),
        }
    }

    async fn collect<T: DeserializeOwned>(
        &self,
        assignments: Vec<Assignment>,
    ) -> Result<Vec<Result<T>>> {
        let names: Vec<String> =
            assignments.iter().map(|task| format!("the agent `{}`", task.agent)).collect();
        let endings = match self.0.call.host.delegate(assignments).await {
            Ok(endings) => endings,
            Err(failure) if failure.cause == Cause::Waiting => {
                self.0.paused.notify_one();
                std::future::pending().await
            }
            Err(failure) => return Err(Error::failed(failure.message)),
        };
        let answers = names.iter().zip(endings);
        Ok(answers
            .map(|(who, it)| parse_output(who, it.status, &it.output, it.error.as_deref()))
            .collect())
    }

    fn assign<'a, G: Into<String>>(
        &self,
        tasks: impl IntoIterator<Item = (&'a Agent, G)>,
        schema: Option<Value>,
    ) -> Result<Vec<Assignment>> {
        let lender = Weak::upgrade(self.0.call.host.lender())
            .and_then(|lender| lender.downcast::<Shared>().ok());
        let runtime = lender.ok_or_else(|| Error::failed("the runtime has been dropped"))?;
        let output = schema.map(Shape::from_schema).transpose().map_err(Error::invalid)?;
        let assign = |(agent, goal): (&Agent, G)| {
            let team = Some(agent.team(&runtime, None)? as _);
            Ok(Assignment {
                team,
                agent: agent.name().into(),
                goal: goal.into(),
                output: output.clone(),
            })
        };
        tasks.into_iter().map(assign).collect()
    }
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
