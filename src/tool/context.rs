//! What a tool can see of the run that calls it.

use std::{path::PathBuf, sync::Arc};

use futures_util::future::BoxFuture;

use crate::{
    store::Keyed,
    types::{Message, Result, RunId, Scope, Secret, Seen},
    workflow::Variables,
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

/// The services of the run that need its actors.
pub trait Host: Send + Sync {
    /// Every message of a conversation in any stored run, uncompressed. Empty if it was pruned.
    fn transcript<'a>(
        &'a self,
        run: &'a RunId,
        scope: &'a Scope,
    ) -> BoxFuture<'a, Result<Vec<Message>>>;
}
