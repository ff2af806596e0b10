//! The notifications of a run that is not at work: those that a kill left owed, and those for a stop
//! that is recorded without starting the run.

use std::sync::Arc;

use super::{
    handle::RunHandle,
    prepare::canonical_workdir,
    request::{EventMode, RunRequest, Source},
    shared::Engine,
    start::{ClaimedRun, ValidatedRun},
    workflow::LoadedWorkflow,
};
use crate::{
    actors::Work,
    bind::EntryPoint,
    journal::RunState,
    services::notify::{self, NOTIFYING},
    store::Claim,
    telemetry,
    types::{
        CallResult, CallStatus, Ending, Error, ErrorKind, Record, Result, RunId, Scope, Start,
    },
};

impl Engine {
    /// Fails a run that cannot be started, and tells of that.
    pub(super) async fn fail_claimed(
        &self,
        ClaimedRun { id, claim, state, .. }: ClaimedRun,
        request: &RunRequest,
        ending: Ending,
    ) -> Result<RunHandle> {
        let stop = self.stop_records(&id, &state, request, ending).await?;
        self.end_claimed(&id, claim, stop).await?;
        self.notify(id, request).await
    }

    /// The entry that stops a run which is not at work. [`Self::notify`] makes what it owes.
    pub(super) async fn stop_records(
        &self,
        id: &RunId,
        state: &RunState,
        request: &RunRequest,
        ending: Ending,
    ) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        if let Some(start) = state.start.as_ref().filter(|_| request.replay.is_none())
            && let Ok(workflow) = self.workflow_to_notify(request, id, start).await
            && let Some(due) = notify::due(workflow.definition(), id, state, &ending)
        {
            if start.group.is_none() {
                self.kv().put(NOTIFYING, id.as_str(), &start.name).await?;
            }
            // Or the time until the notifications are made would count as work.
            records = vec![Record::Worked { ms: state.worked().as_millis() as u64 }, due];
        }
        records.push(Record::RunStopped(Box::new(ending)));
        Ok(records)
    }

    /// Makes what a stopped run owes, unless someone else has claimed it, and so will.
    pub(super) async fn notify(&self, id: RunId, request: &RunRequest) -> Result<RunHandle> {
        match self.store().claim(&id).await? {
            Some(claim) => {
                self.notify_claimed(id, &RunState::of(&claim.entries), claim, request).await
            }
            None => Ok(RunHandle::ended(self, id)),
        }
    }

    /// The run keeps its ending. One that has none makes its notifications when it is resumed.
    pub(super) async fn notify_claimed(
        &self,
        id: RunId,
        state: &RunState,
        claim: Claim,
        request: &RunRequest,
    ) -> Result<RunHandle> {
        let owes = state.notifications.are_owed();
        let Some(start) = state.start.clone().filter(|_| owes && state.ending.is_some()) else {
            if !owes && self.kv().lists_runs() {
                self.kv().remove(NOTIFYING, id.as_str()).await?;
            }
            return claim.log.release().await.map(|()| RunHandle::ended(self, id));
        };
        let live = match self.bind_notifications(request, &id, start.clone()).await {
            Ok(run) => self.spawn_run(&id, claim, run, request, EventMode::JournalOnly).await?,
            Err(error) if error.kind() == ErrorKind::Invalid => {
                self.give_up_notifying(&id, &start, claim, &error).await.map(|()| None)?
            }
            Err(error) => return claim.log.release().await.and(Err(error)),
        };
        Ok(RunHandle { live, ..RunHandle::ended(self, id) })
    }

    /// It needs no model, and so no model's key.
    async fn bind_notifications(
        &self,
        request: &RunRequest,
        id: &RunId,
        mut start: Arc<Start>,
    ) -> Result<ValidatedRun> {
        let workflow = self.workflow_to_notify(request, id, &start).await?;
        if request.resume_policy.relocates() {
            Arc::make_mut(&mut start).workdir = canonical_workdir(request)?;
        }
        let bound = self.0.common.bind_context.bind(
            workflow.blueprint(),
            EntryPoint::Notifications,
            (None, None),
        )?;
        Ok(ValidatedRun {
            start,
            work: Work::Notifications(bound),
            first_record: None,
            source: None,
            inherited: Vec::new(),
        })
    }

    async fn workflow_to_notify(
        &self,
        request: &RunRequest,
        id: &RunId,
        start: &Start,
    ) -> Result<LoadedWorkflow> {
        let source = match request.resume_policy.relocates() {
            true => request.source.clone(),
            false => self.original_source(request, id, start).await?,
        };
        match source {
            Source::Workflow(workflow) | Source::Agent(workflow) => Ok(workflow),
            _ => Err(Error::invalid("the run has no workflow")),
        }
    }

    /// A tool that cannot be set up fails its notifications, as one that cannot be reached does.
    async fn give_up_notifying(
        &self,
        id: &RunId,
        start: &Start,
        claim: Claim,
        why: &Error,
    ) -> Result<()> {
        let journal = self.journal(id, claim);
        let result = CallResult::error(CallStatus::Failed, why.to_string());
        let owed = journal.state(|it| it.notifications.clone());
        for (number, notification) in owed.owed() {
            let tool = notification.tool.clone();
            telemetry::runs::notified(id, &start.name, &tool, &result);
            let ended = Record::CallEnded { call: 0, tool, result: Box::new(result.clone()) };
            journal.append(&Scope::of_notification(number), vec![ended]);
        }
        journal.sync().await?;
        self.kv().remove(NOTIFYING, id.as_str()).await?;
        journal.release().await
    }
}
