//! The public face. No type of a dependency shows here, but for serde's and schemars'.

mod agent;
mod budget;
#[cfg(test)]
mod crash_tests;
pub(crate) mod debug;
mod events;
#[cfg(feature = "nats")]
mod fleet;
mod job;
mod launch;
mod message;
mod outcome;
mod oversight;
mod prepare;
#[cfg(feature = "server")]
pub(crate) mod queued;
pub(crate) mod replay;
mod run;
mod teams;
mod tool;
mod tool_context;
mod workflow;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub use agent::{Agent, Compression};
pub use budget::Budget;
use dashmap::DashSet;
pub use events::Events;
pub use job::Job;
pub(crate) use job::Subject;
pub(crate) use launch::Audience;
pub use message::{Message, Role};
pub use outcome::{Outcome, StepOutcome};
pub use oversight::RunSummary;
use parking_lot::Mutex;
pub use run::Run;
use tokio_util::sync::CancellationToken;
pub use tool::{Tool, ToolError};
pub use tool_context::ToolContext;
pub use workflow::Workflow;
#[cfg(feature = "nats")]
pub(crate) use {fleet::Gist, job::Footing};

use self::teams::Teams;
use crate::{
    actors::Orchestrator,
    model::Model,
    store::{Keyed, Sqlite, Store},
    tool::Workshop,
    types::{Ending, Error, Result, Status},
};

const HOME_VARIABLE: &str = "PETASOS_HOME";

/// Runs jobs, and keeps their journals in its home. Clones share one set of actors.
///
/// It needs a Tokio runtime. Dropping the last clone, and the last [`Run`], stops whatever is still
/// running as a crash would; [`Runtime::shutdown`] does it in good order.
///
/// ```
/// # #[tokio::main] async fn main() -> petasos::Result<()> {
/// # let home = tempfile::tempdir().unwrap();
/// use petasos::{Runtime, testing};
///
/// let model = testing::replies(["Paris."]);
/// let runtime = Runtime::builder().home(home.path()).model(model).build().await?;
/// assert_eq!(runtime.chat("What is the capital of France?").await?, "Paris.");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

struct Shared {
    orchestrator: Orchestrator,
    store: Arc<dyn Store>,
    keyed: Arc<dyn Keyed>,
    workshop: Workshop,
    home: PathBuf,
    model: Option<Model>,
    /// For prompts to the default model.
    plain: Teams,
    /// The digests of the workflows that are known to be in the store.
    stored_workflows: DashSet<String>,
    /// Cancelled, and replaced, by each shutdown.
    shutdown: Mutex<CancellationToken>,
}

/// The settings of a [`Runtime`].
#[derive(Clone, Default)]
#[must_use]
pub struct RuntimeBuilder {
    home: Option<PathBuf>,
    model: Option<Model>,
    store: Option<Arc<dyn Store>>,
}

impl Runtime {
    /// A runtime in the usual home: `PETASOS_HOME`, else `~/.petasos`.
    pub async fn new() -> Result<Self> {
        Self::builder().build().await
    }

    /// A runtime with other settings.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// The default model's answer to one prompt.
    pub async fn chat(&self, prompt: impl Into<String>) -> Result<String> {
        self.run(Job::prompt(prompt)).await?.parse()
    }

    /// Runs a job until it ends or waits for a person.
    ///
    /// An error means that nothing ran. How the run itself went is the outcome's
    /// [`status`](Outcome::status). If this future is dropped, the run goes on.
    pub async fn run(&self, job: Job) -> Result<Outcome> {
        Box::pin(self.launch(job, launch::Audience::None)).await?.outcome().await
    }

    /// Starts a job, and returns a handle to watch it, stop it or wait for it.
    pub async fn start(&self, job: Job) -> Result<Run> {
        Box::pin(self.launch(job, launch::Audience::Live)).await
    }

    /// Takes up a run where it stopped: short for running [`Job::resume`].
    pub async fn resume(&self, run_id: impl Into<String>) -> Result<Outcome> {
        self.run(Job::resume(run_id)).await
    }

    /// Interrupts every run, so that each can be resumed, and ends the MCP servers.
    pub async fn shutdown(&self) {
        std::mem::take(&mut *self.0.shutdown.lock()).cancel();
        let runs = self.0.orchestrator.live();
        runs.iter().for_each(|run| run.halt(Ending::new(Status::Interrupted)));
        for run in runs {
            run.stopped().await;
        }
        self.0.workshop.shutdown().await;
    }

    /// The folder that holds the journals.
    pub fn home(&self) -> &Path {
        &self.0.home
    }

    pub(crate) fn defaults(&self, model_name: Option<&str>) -> crate::team::Defaults {
        self.0.defaults(model_name)
    }

    /// Cancelled when the next [`Self::shutdown`] begins.
    pub(crate) fn shutdown_signal(&self) -> CancellationToken {
        self.0.shutdown.lock().child_token()
    }

    pub(crate) fn keyed(&self) -> &Arc<dyn Keyed> {
        &self.0.keyed
    }

    pub(crate) fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }
}

impl RuntimeBuilder {
    /// The folder for the journals and `config.yaml`. It is created if need be.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// The default model, in place of any that a workflow, `PETASOS_MODEL` or `config.yaml` names.
    pub fn model(self, model: impl Into<Model>) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    /// Keeps the journals in `folder`, and only `config.yaml` in the home.
    pub(crate) fn journals_in(self, folder: &Path) -> Result<Self> {
        Ok(Self { store: Some(Arc::new(Sqlite::open(folder)?)), ..self })
    }

    /// Opens the home. It fails if the store there is damaged or from a newer version.
    pub async fn build(self) -> Result<Runtime> {
        let home = self.home.map_or_else(usual_home, Ok)?;
        let open = move || {
            let store = match self.store {
                Some(store) => store,
                None => Arc::new(Sqlite::open(&home)?),
            };
            Ok((store, home.canonicalize().unwrap_or(home)))
        };
        let (store, home) = tokio::task::spawn_blocking(open).await.map_err(Error::storage)??;
        Ok(Runtime(Arc::new(Shared {
            orchestrator: Orchestrator::start(store.clone()).await?,
            keyed: store.keyed(),
            store,
            workshop: Workshop::new(),
            home,
            model: self.model,
            plain: Teams::default(),
            stored_workflows: DashSet::new(),
            shutdown: Mutex::default(),
        })))
    }
}

fn usual_home() -> Result<PathBuf> {
    let named = std::env::var_os(HOME_VARIABLE).filter(|home| !home.is_empty()).map(PathBuf::from);
    named
        .or_else(|| Some(std::env::home_dir()?.join(".petasos")))
        .ok_or_else(|| Error::invalid(format!("there is no home directory: set {HOME_VARIABLE}")))
}
