//! The engine's parts: its store, its actors, its clock.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use dashmap::DashSet;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{suspects::Suspects, watch::RunWatch, workflow::LoadedWorkflow};
use crate::{
    actors::Orchestrator,
    bind::{BindContext, Defaults},
    journal::Journal,
    model::{Hooks, Model},
    services::shared_budget::Spender,
    store::{Claim, DistributedSemaphore, KvStore, Namespace, Store},
    system::System,
    tool::ProgramValues,
    types::{Ending, Error, Result, RunId, Status},
    workflow::Snapshot,
};

/// Each workflow that a run began with, by its digest.
const WORKFLOWS: Namespace = Namespace("workflow");

/// Clones share one set of actors. Dropping the last one stops every run, as a crash would.
#[derive(Clone)]
pub struct Engine(pub(super) Arc<Shared>);

pub struct EngineConfig {
    pub store: Arc<dyn Store>,
    /// Holds `config.yaml`, and is off limits to tools. It need not exist.
    pub home: PathBuf,
    /// Replaces every other default model.
    pub model: Option<Model>,
    pub hooks: Hooks,
    pub system: System,
    pub values: ProgramValues,
}

/// What engines on different stores have in common.
#[derive(Clone)]
pub(super) struct Common {
    pub bind_context: Arc<BindContext>,
    /// Has no agents or steps. Plain prompts and code jobs are bound through it.
    pub empty_workflow: LoadedWorkflow,
    pub spender: Arc<Spender>,
    pub values: ProgramValues,
    system: System,
}

pub(super) struct Shared {
    pub common: Common,
    pub orchestrator: Orchestrator,
    pub suspects: Suspects,
    /// The stored workflow that was last read, by its digest: a batch's rows all reuse the same.
    pub restored: Mutex<Option<(String, LoadedWorkflow)>>,
    store: Arc<dyn Store>,
    kv: Arc<dyn KvStore>,
    /// The digests of the workflows that are known to be in the store.
    stored_workflows: DashSet<String>,
    /// Cancelled, and replaced, by each shutdown.
    shutdown: Mutex<CancellationToken>,
    /// Each drain that is under way holds it, so that dropping one ends it.
    drain: Mutex<Weak<()>>,
}

impl Engine {
    /// Touches no file and blocks no thread, so it works in a simulation with paused time.
    pub async fn new(config: EngineConfig) -> Result<Self> {
        let EngineConfig { store, home, model, hooks, system, values } = config;
        let orchestrator = Orchestrator::start(store.clone(), system.clone()).await?;
        let common = Common {
            bind_context: Arc::new(BindContext::new(home, model, hooks)),
            empty_workflow: LoadedWorkflow::new(Arc::default(), Default::default()),
            spender: Arc::new(Spender::new(store.clone(), system.clone())),
            values,
            system,
        };
        Ok(Self::of(common, orchestrator, store))
    }

    /// An engine with this one's models, tools, rate limits and shared budgets, whose runs are in
    /// `store`. Drop it when they have stopped: a shutdown would end the shared MCP servers.
    pub async fn on_store(&self, store: Arc<dyn Store>) -> Result<Self> {
        let orchestrator = self.0.orchestrator.beside(store.clone()).await?;
        Ok(Self::of(self.0.common.clone(), orchestrator, store))
    }

    fn of(common: Common, orchestrator: Orchestrator, store: Arc<dyn Store>) -> Self {
        Self(Arc::new(Shared {
            common,
            orchestrator,
            suspects: Suspects::default(),
            restored: Mutex::default(),
            kv: store.kv(),
            store,
            stored_workflows: DashSet::new(),
            shutdown: Mutex::default(),
            drain: Mutex::default(),
        }))
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    pub fn kv(&self) -> &Arc<dyn KvStore> {
        &self.0.kv
    }

    pub fn system(&self) -> &System {
        &self.0.common.system
    }

    /// The time that was `age` ago, in milliseconds since 1970. Without an age it is 0.
    pub fn time_ago(&self, age: Option<Duration>) -> u64 {
        let age = age.and_then(|age| u64::try_from(age.as_millis()).ok());
        age.map_or(0, |age| self.system().now().saturating_sub(age))
    }

    pub fn home(&self) -> &Path {
        &self.0.common.bind_context.home
    }

    pub fn has_model_hooks(&self) -> bool {
        self.0.common.bind_context.has_model_hooks()
    }

    pub fn defaults(&self, model_name: Option<&str>) -> Defaults {
        self.0.common.bind_context.defaults(model_name)
    }

    /// Has `model` answer for each declared model that would send `name`.
    #[cfg(all(test, unix))]
    pub fn stand_in(&self, name: &str, model: Model) {
        self.0.common.bind_context.stand_ins.lock().insert(name.into(), model);
    }

    /// Splits every configured rate limit among this many workers.
    pub fn share_limits(&self, workers: u32, semaphore: &Arc<dyn DistributedSemaphore>) {
        self.0.orchestrator.providers().share_limits(workers, semaphore);
    }

    /// Interrupts every run, so that each can be resumed, and ends the MCP servers.
    pub async fn shutdown(&self) {
        std::mem::take(&mut *self.0.shutdown.lock()).cancel();
        let runs = self.0.orchestrator.live();
        runs.iter().for_each(|run| run.halt(Ending::new(Status::Interrupted)));
        for run in runs {
            run.stopped().await;
        }
        self.0.common.bind_context.tool_factory.shutdown().await;
    }

    /// Lets the requests and calls under way end, for up to `grace`, and then shuts down.
    pub async fn drain(&self, grace: Duration) {
        let _draining = {
            let mut drain = self.0.drain.lock();
            let held = drain.upgrade().unwrap_or_default();
            *drain = Arc::downgrade(&held);
            held
        };
        let all_stopped = async {
            while let runs @ [_, ..] = &self.0.orchestrator.live()[..] {
                runs.iter().for_each(|run| run.drain());
                for run in runs {
                    run.stopped().await;
                }
            }
        };
        let _ = tokio::time::timeout(grace, all_stopped).await;
        self.shutdown().await;
    }

    pub fn is_draining(&self) -> bool {
        self.0.drain.lock().strong_count() > 0
    }

    /// Cancelled when the next [`Self::shutdown`] begins.
    pub fn shutdown_signal(&self) -> CancellationToken {
        self.0.shutdown.lock().child_token()
    }

    pub async fn stored_workflow(&self, digest: &str) -> Result<Snapshot> {
        let stored = self.kv().get::<Snapshot>(WORKFLOWS, digest).await?;
        stored
            .map(|stored| stored.value)
            .ok_or_else(|| Error::storage(format!("the store lacks the workflow {digest}")))
    }

    pub(super) async fn has_workflow(&self, digest: &str) -> Result<bool> {
        Ok(self.kv().get::<Snapshot>(WORKFLOWS, digest).await?.is_some())
    }

    pub async fn store_workflow(&self, workflow: &LoadedWorkflow) -> Result<()> {
        if !self.0.stored_workflows.contains(workflow.digest()) {
            // Only if it is absent, which spares most commands a sync.
            self.kv().swap(WORKFLOWS, workflow.digest(), None, workflow.snapshot()).await?;
            self.0.stored_workflows.insert(workflow.digest().into());
        }
        Ok(())
    }

    /// The journal of a claimed run that nobody follows live.
    pub(super) fn journal(&self, id: &RunId, claim: Claim) -> Journal {
        Journal::new(id.clone(), self.store().clone(), self.system().clone(), claim, None)
    }

    /// Claims a run, waiting up to `timeout` for its owner to release it. `None` on a time-out.
    pub(super) async fn claim_within(
        &self,
        id: &RunId,
        timeout: Duration,
    ) -> Result<Option<Claim>> {
        let mut watch = RunWatch::new(self.store(), id);
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        loop {
            if !self.store().is_claimed(id).await?
                && let Some(claim) = self.store().claim(id).await?
            {
                return Ok(Some(claim));
            }
            tokio::select! {
                biased;
                () = &mut deadline => return Ok(None),
                () = watch.changed() => {}
            }
        }
    }
}
