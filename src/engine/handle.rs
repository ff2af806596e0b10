//! The handle of a run that was started: waiting for it, stopping it, following it.

use std::sync::{Arc, Weak};

use tokio::sync::{broadcast, oneshot};

use super::{
    events::{self, EventSource, EventStream},
    shared::Engine,
    snapshot::RunSnapshot,
};
use crate::{
    actors::Finished,
    bind::BoundWorkflow,
    journal::Journal,
    model::Model,
    services::control::Control,
    types::{Ending, Error, LiveUpdate, Result, RunId, Status},
};

/// Dropping it leaves the run going.
pub struct RunHandle {
    pub(super) engine: Engine,
    pub(super) id: RunId,
    /// `None` if the run had already ended.
    pub(super) live: Option<LiveRun>,
    pub(super) ignored_edit: Option<Box<str>>,
}

pub(super) struct LiveRun {
    pub control: Control,
    pub workflow: Arc<BoundWorkflow>,
    pub finished: oneshot::Receiver<Box<Finished>>,
    pub updates: Option<broadcast::Receiver<LiveUpdate>>,
    pub journal: Weak<Journal>,
    /// The number of the entry with which this process started or resumed the run.
    pub began_at: u64,
}

impl RunHandle {
    /// Of a run that is not at work.
    pub(super) fn ended(engine: &Engine, id: RunId) -> Self {
        Self { engine: engine.clone(), id, live: None, ignored_edit: None }
    }

    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// A warning, if the run goes by an older file than there is now.
    pub fn ignored_edit(&self) -> Option<&str> {
        self.ignored_edit.as_deref()
    }

    /// Every model that it may call. Empty if it had already ended.
    pub fn models(&self) -> &[Model] {
        self.live.as_ref().map_or(&[], |live| &live.workflow.models)
    }

    /// All of the run's events, until it stops.
    pub fn events(&mut self) -> EventStream {
        let updates = self.live.as_mut().and_then(|live| live.updates.as_mut());
        let updates = updates.map(|updates| {
            let fresh = updates.resubscribe();
            std::mem::replace(updates, fresh)
        });
        events::follow(self.engine.store().clone(), self.id.clone(), updates)
    }

    /// For readers who come later; `None` if the run had already ended. From now on the run
    /// buffers no events while nobody follows it, and [`Self::events`] reads only the journal.
    pub fn take_event_source(&mut self) -> Option<EventSource> {
        let live = self.live.as_mut()?;
        live.updates = None;
        let store = self.engine.store().clone();
        Some(EventSource {
            store,
            journal: live.journal.clone(),
            began_at: live.began_at,
            control: live.control.clone(),
        })
    }

    /// Ends the run for good, at once.
    pub fn cancel(&self) {
        self.control().halt(Ending::new(Status::Cancelled));
    }

    /// Stops the run at once, so that it can be resumed.
    pub fn interrupt(&self) {
        self.control().halt(Ending::new(Status::Interrupted));
    }

    /// Outlives the handle. It does nothing if the run had already ended.
    pub fn control(&self) -> Control {
        self.live.as_ref().map(|live| live.control.clone()).unwrap_or_default()
    }

    /// Waits until the run ends or waits.
    pub async fn stopped(self) -> Result<RunSnapshot> {
        let Self { engine, id, live, .. } = self;
        // What is boxed here would otherwise take room in the caller for the whole run.
        let Some(LiveRun { finished, .. }) = live else {
            return Box::pin(engine.snapshot(&id)).await;
        };
        let lost = |_| Error::failed(format!("run {id} lost its supervisor; resume it"));
        let finished = finished.await.map_err(lost)?;
        Box::pin(snapshot_of(&engine, id, *finished)).await
    }
}

async fn snapshot_of(engine: &Engine, id: RunId, finished: Finished) -> Result<RunSnapshot> {
    let mut snapshot = RunSnapshot::stopped(id, finished.state);
    snapshot.messages = match finished.messages {
        None if snapshot.is_turn() => {
            engine.snapshot(&snapshot.id).await.map(|it| it.messages).unwrap_or_default()
        }
        messages => messages.unwrap_or_default(),
    };
    Ok(snapshot)
}
