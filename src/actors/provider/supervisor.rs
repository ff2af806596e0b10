//! Starts a provider's actor when its model is first used, and again if it panics.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use dashmap::DashMap;
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::{Route, actor::ProviderActor, leg::Leg, state::Provider};
use crate::{
    model::{Model, Resolved},
    store::{Peers, Usher},
    telemetry,
    types::{Error, Result},
};

/// An actor that keeps failing is restarted no more often than this.
const RESTART_INTERVAL: Duration = Duration::from_millis(100);

/// The way to every model. Clones share the same providers.
#[derive(Clone)]
pub struct Providers {
    supervisor: ActorRef<Arc<Provider>>,
    by_identity: Arc<DashMap<Arc<str>, Arc<Provider>>>,
    peers: Arc<Peers>,
}

impl Providers {
    pub async fn start(supervisor: ActorCell) -> Result<Self> {
        telemetry::describe();
        let (supervisor, _) = Actor::spawn_linked(None, Supervisor, (), supervisor)
            .await
            .map_err(|cause| Error::failed(format!("cannot start the providers: {cause}")))?;
        Ok(Self { supervisor, by_identity: Arc::default(), peers: Arc::default() })
    }

    /// Configured rate limits are divided among this many workers.
    pub fn share_limits(&self, workers: u32, usher: &Arc<dyn Usher>) {
        if self.peers.update(workers, usher) {
            self.by_identity.iter().for_each(|provider| provider.split_limits());
        }
    }

    pub fn peers(&self) -> &Peers {
        &self.peers
    }

    /// Begins one request, at the first healthy model of `model`'s chain.
    pub async fn route(&self, model: &Model) -> Result<Route> {
        let leg = |model: Model| {
            let resolved = Arc::clone(model.resolved()?);
            Ok(Leg::new(model, self.provider(&resolved)?, resolved))
        };
        let legs = model.chain().into_iter().map(leg).collect::<Result<_>>()?;
        Route::new(legs)
    }

    pub(super) fn provider(&self, model: &Arc<Resolved>) -> Result<Arc<Provider>> {
        if let Some(known) = self.by_identity.get(&model.identity) {
            return Ok(Arc::clone(&known));
        }
        let entry =
            self.by_identity.entry(Arc::clone(&model.identity)).or_try_insert_with(|| {
                let provider = Arc::new(Provider::new(model, self.peers.clone()));
                provider.split_limits();
                let sent = self.supervisor.cast(Arc::clone(&provider));
                sent.map(|()| provider).map_err(|_| Error::failed("the runtime has shut down"))
            })?;
        Ok(Arc::clone(&entry))
    }
}

struct Supervisor;

/// Each live actor's provider, and when it started.
type Children = HashMap<ActorId, (Arc<Provider>, Instant)>;

impl Actor for Supervisor {
    /// A provider that needs an actor.
    type Msg = Arc<Provider>;
    type State = Children;
    type Arguments = ();

    async fn pre_start(
        &self,
        _: ActorRef<Self::Msg>,
        (): (),
    ) -> Result<Children, ActorProcessingErr> {
        Ok(Children::new())
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        provider: Arc<Provider>,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        let actor = ProviderActor(Arc::clone(&provider));
        let (child, _) = Actor::spawn_linked(None, actor, (), myself.get_cell()).await?;
        children.insert(child.get_id(), (provider, Instant::now()));
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Self::Msg>,
        event: SupervisionEvent,
        children: &mut Children,
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(child, cause) = event
            && let Some((provider, started)) = children.remove(&child.get_id())
        {
            tracing::error!(%cause, "restarting a provider");
            telemetry::models::provider_restarted();
            myself.send_after(RESTART_INTERVAL.saturating_sub(started.elapsed()), move || provider);
        }
        Ok(())
    }
}
