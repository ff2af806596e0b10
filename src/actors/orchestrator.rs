//! The root of the tree. It supervises the providers and the runs, and passes on requests to
//! cancel that other processes left in the store.

use std::{sync::Arc, time::Duration};

use dashmap::DashMap;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::oneshot;

use super::{
    Control, Finished, Launch,
    provider::Providers,
    run::{RunActor, Setting},
};
use crate::{
    store::{Space, Store},
    types::{Ending, Error, Result, RunId, Status},
};

/// Holds the id of each run that someone wants cancelled.
pub const CANCELLATIONS: Space = Space("cancel");
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(super) type LiveRuns = Arc<DashMap<RunId, Control>>;

/// Dropping it stops every run at once, as a crash would.
pub struct Orchestrator {
    actor: ActorRef<Tick>,
    providers: Providers,
    store: Arc<dyn Store>,
    live: LiveRuns,
}

impl Orchestrator {
    pub async fn start(store: Arc<dyn Store>) -> Result<Self> {
        let live = LiveRuns::default();
        let root = Root { store: store.clone(), live: live.clone() };
        let (actor, _) = Actor::spawn(None, root, ()).await.map_err(Error::failed)?;
        let providers = Providers::start(actor.get_cell()).await?;
        Ok(Self { actor, providers, store, live })
    }

    pub async fn launch(
        &self,
        launch: Launch,
        control: Control,
    ) -> Result<oneshot::Receiver<Finished>> {
        let (finished, receiver) = oneshot::channel();
        let setting = Setting {
            providers: self.providers.clone(),
            store: self.store.clone(),
            live: self.live.clone(),
            control,
            finished,
        };
        self.actor
            .spawn_linked(None, RunActor, Box::new((launch, setting)))
            .await
            .map_err(Error::failed)?;
        Ok(receiver)
    }

    pub fn providers(&self) -> &Providers {
        &self.providers
    }

    /// The runs that this process is working on.
    pub fn live(&self) -> Vec<Control> {
        self.live.iter().map(|run| run.value().clone()).collect()
    }

    pub fn control(&self, run: &RunId) -> Option<Control> {
        self.live.get(run).map(|control| control.clone())
    }
}

impl Drop for Orchestrator {
    fn drop(&mut self) {
        self.actor.kill();
    }
}

struct Root {
    store: Arc<dyn Store>,
    live: LiveRuns,
}

struct Tick;

impl Actor for Root {
    type Msg = Tick;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Tick>, (): ()) -> Result<(), ActorProcessingErr> {
        myself.send_after(LOOK_EVERY, || Tick);
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Tick>,
        _: Tick,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if !self.live.is_empty() {
            // A store that cannot be read stops the runs by itself, with a better message.
            let requests =
                self.store.keyed().list::<RunId>(CANCELLATIONS, "").await.unwrap_or_default();
            for control in requests.iter().filter_map(|request| self.live.get(&request.value)) {
                control.halt(Ending::new(Status::Cancelled));
            }
        }
        myself.send_after(LOOK_EVERY, || Tick);
        Ok(())
    }

    /// One run's end, however it came, is no reason to stop the others.
    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Tick>,
        event: SupervisionEvent,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(_, why) = event {
            tracing::error!(%why, "a run's supervisor failed; the run can be resumed");
        }
        Ok(())
    }
}
