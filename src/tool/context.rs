//! What a tool can see of the run that calls it.

use std::{
    any::Any,
    path::PathBuf,
    sync::{Arc, Weak},
    time::Instant,
};

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::Failure;
use crate::{
    state::Versioned,
    store::{Keyed, Peers},
    types::{Decision, Ending, Message, Result, RunId, Scope, Secret, Seen},
    workflow::{Shape, Variables},
};

/// Where a run works. The same for all of its calls.
pub struct Workspace {
    /// Canonical.
    pub workdir: PathBuf,
    /// Canonical. File tools never enter it.
    pub home: PathBuf,
    /// Variables that commands do not inherit, because they hold a model's key or a token.
    pub hidden_variables: Vec<String>,
    /// The models' keys. Commands inherit no variable that holds one, whatever its name.
    pub secrets: Vec<Secret>,
    pub keyed: Arc<dyn Keyed>,
}

#[derive(Clone)]
pub struct CallContext {
    pub workspace: Arc<Workspace>,
    pub run: RunId,
    /// The calling conversation or step.
    pub scope: Scope,
    /// `inputs`, and for a step all that its templates see. The tool adds `args`.
    pub variables: Variables,
    /// The same whenever this call runs, and different for every other call.
    pub idempotency_key: String,
    pub seen: Arc<Seen>,
    pub host: Arc<dyn Host>,
}

/// Whatever launched the run. It lies above this layer, and only its own tools look inside.
pub type Lender = Weak<dyn Any + Send + Sync>;

/// A task for a subagent.
pub struct Assignment {
    /// The agent's `Team`, which lies above this layer. `None` is the caller's own.
    pub team: Option<Arc<dyn Any + Send + Sync>>,
    pub agent: String,
    pub goal: String,
    pub output: Option<Shape>,
}

/// The services of the run that need its actors.
pub trait Host: Send + Sync {
    /// Every message of a conversation in any stored run, uncompressed. Empty if it was pruned.
    fn transcript<'a>(
        &'a self,
        run: &'a RunId,
        scope: &'a Scope,
    ) -> BoxFuture<'a, Result<Vec<Message>>>;

    fn lender(&self) -> &Lender;

    fn peers(&self) -> &Peers;

    /// Fails if the run is no longer this process's, as it may not be after a wait.
    fn confirm_claim(&self) -> BoxFuture<'_, Result<(), Failure>>;

    /// When the call last came back from its subagents; now, if it is waiting for some.
    fn last_delegated(&self) -> Option<Instant>;

    fn read_state(&self, key: &str) -> Versioned;

    /// Replaces version `replaces`, or returns what is there instead. `nth` counts this call's
    /// writes, so that none is made twice if the call runs again.
    fn write_state(
        &self,
        key: &str,
        value: Value,
        replaces: u64,
        nth: u32,
    ) -> Result<Versioned, Versioned>;

    /// Fails with `Cause::Waiting` until a person has decided.
    fn ask<'a>(&'a self, question: &'a str) -> BoxFuture<'a, Result<Decision, Failure>>;

    /// Runs subagents together, and gives their endings in order.
    fn delegate(&self, assignments: Vec<Assignment>)
    -> BoxFuture<'_, Result<Vec<Ending>, Failure>>;
}
