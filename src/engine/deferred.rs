//! What a batch needs of the engine for its deferred requests.

use std::{sync::Arc, time::Duration};

use super::{request::RunRequest, shared::Engine, snapshot::RunSnapshot};
use crate::{
    bind::{BoundWorkflow, EntryPoint},
    journal::{Journal, RunIndexEntry, RunState},
    model::Model,
    services::deferred::{self, Outbox, Stored},
    types::{Error, Result, RunId, Scope},
};

impl Engine {
    pub fn deferred(&self, batch: &str) -> Stored {
        Stored::new(self.kv().clone(), batch)
    }

    /// An outbox that collects from the providers of `models`.
    pub fn outbox(&self, batch: &str, models: &[Model]) -> Outbox {
        Outbox::new(
            self.deferred(batch),
            self.system().clone(),
            self.0.common.spender.clone(),
            models,
        )
    }

    /// The steps of a workflow's request, with their models.
    pub fn bind_steps(&self, request: &RunRequest) -> Result<Arc<BoundWorkflow>> {
        let workflow = request.workflow().ok_or_else(|| Error::invalid("it has no workflow"))?;
        let default = (request.model_name.as_deref(), request.model_price);
        self.0.common.bind_context.bind(workflow.blueprint(), EntryPoint::Steps, default)
    }

    /// Those that a stored run would have if it were resumed.
    pub async fn models_of(&self, id: &RunId) -> Result<Vec<Model>> {
        let state = RunState::of(&self.store().read(id, 0, Some(&Scope::default())).await?);
        let Some(start) = state.start else { return Ok(Vec::new()) };
        let request = RunRequest::resume(id.as_str());
        let source = self.original_source(&request, id, &start).await?;
        Ok(self.bind(&request, &source, &start, &Default::default())?.workflow().models.clone())
    }

    /// Pays for the answers that have come to a run that is not to be started, and gives up the
    /// requests that it no longer waits for. A run that is gone has an empty state.
    pub async fn settle_deferred(
        &self,
        id: &RunId,
        outbox: Option<&Outbox>,
    ) -> Result<RunSnapshot> {
        let claim = self.claim_within(id, Duration::MAX).await?;
        let claim = claim.ok_or_else(|| Error::conflict(format!("run {id} is running now")))?;
        let journal = self.journal(id, claim);
        let known = journal.state(|it| it.last_seq);
        if let Some(stored) = self.deferred_of(&journal) {
            deferred::pay(&journal, &stored, outbox).await?;
            deferred::give_up_unwanted(&journal, &stored).await?;
        }
        let state = journal.state(Clone::clone);
        if let Some(RunIndexEntry { status, .. }) = RunIndexEntry::of(id, &state)
            && state.last_seq > known
        {
            self.sync_and_index(&journal, status).await?;
        }
        journal.release().await?;
        Ok(RunSnapshot::stopped(id.clone(), state))
    }

    /// `None` if the run has no deferred request.
    pub(super) fn deferred_of(&self, journal: &Journal) -> Option<Stored> {
        journal.state(|it| {
            let batch = it.start.as_ref()?.group.as_ref().filter(|_| !it.deferrals.is_empty())?;
            Some(self.deferred(batch))
        })
    }
}
