//! The one path by which any run starts, new or resumed.

use std::{sync::Arc, time::Duration};

use tokio::sync::broadcast;

use super::{
    admin::no_such_run,
    handle::{LiveRun, RunHandle},
    prepare::{canonical_workdir, difference},
    request::{EventMode, ResumePolicy, RunRequest, Source},
    revise::{UnsafeCall, UnsettledRevision},
    shared::Engine,
    workflow::LoadedWorkflow,
};
use crate::{
    actors::{Launch, Work},
    journal::{Journal, RunState, SharedState, StoredIndexEntry, Write},
    services::{
        control::{CANCELLATIONS, Control},
        deferred, past,
        reuse::SourceRun,
    },
    store::Claim,
    telemetry::audit,
    tool::{HiddenKeys, RunProcesses, Workspace},
    types::{
        Ending, Entry, Error, ErrorKind, Limits, Record, Result, RunId, Scope, SharedBudget, Sleep,
        Start, Status, StopCause,
    },
};

/// A reader that falls further behind than this catches up from the journal.
const EVENT_BACKLOG: usize = 512;

/// A run that this process has claimed, and has yet to start.
pub(super) struct ClaimedRun {
    pub id: RunId,
    pub claim: Claim,
    pub state: RunState,
    /// What the request would record, unless it only resumes.
    wanted: Option<Start>,
}

/// A run that may be spawned.
pub(super) struct ValidatedRun {
    pub start: Arc<Start>,
    pub work: Work,
    /// `None` if it stays stopped.
    pub first_record: Option<Record>,
    pub source: Option<Box<SourceRun>>,
    /// From the run that it replaces as a batch's row.
    pub inherited: Vec<UnsafeCall>,
}

impl Engine {
    /// Claims the run and spawns it. If its id is known, the request's [`ResumePolicy`] says what
    /// happens. An error means that nothing ran; a conflict, that the run has a live owner.
    pub async fn start(&self, request: &RunRequest, events: EventMode) -> Result<RunHandle> {
        let mut claimed = self.claim(request).await?;
        if request.accepts_changes {
            let id = claimed.id.clone();
            claimed = match Box::pin(self.accept_changes(claimed, request)).await? {
                Some(revised) => revised,
                None => return Box::pin(self.notify(id, request)).await,
            };
        }
        let is_attended = request.resume_policy == ResumePolicy::Retry && request.batch.is_none();
        let ignored_edit = match claimed.state.start.is_some() && is_attended {
            true => Box::pin(self.ignored_edit(request, &claimed.id, &claimed.state)).await,
            false => None,
        };
        Ok(RunHandle { ignored_edit, ..self.start_claimed(claimed, request, events).await? })
    }

    /// `None` if the run must first wait for a person.
    async fn accept_changes(
        &self,
        run: ClaimedRun,
        request: &RunRequest,
    ) -> Result<Option<ClaimedRun>> {
        let ClaimedRun { id, claim, state, wanted } = &run;
        let is_over = state.ending.as_ref().is_some_and(|it| it.status.is_final());
        let edit = async {
            if let Some((stored, wanted)) = state.start.as_ref().zip(wanted.as_ref()) {
                // The edit may have renamed the workflow, or changed which inputs it has.
                let mut inputs = stored.inputs.clone();
                inputs.extend(wanted.inputs.clone().into_iter().filter(|(name, _)| {
                    request.inputs.contains_key(name) && stored.inputs.contains_key(name)
                }));
                check_is_same_run(
                    id,
                    stored,
                    &Start { inputs, name: stored.name.clone(), ..wanted.clone() },
                )?;
            }
            if is_over { Ok(None) } else { self.edit_of(request, id, state, &claim.entries).await }
        };
        let edit = match edit.await {
            Ok(Some(edit)) => edit,
            Ok(None) if state.start.is_some() => {
                return Ok(Some(ClaimedRun { wanted: None, ..run }));
            }
            Ok(None) => return Ok(Some(run)),
            Err(error) => return run.claim.log.release().await.and(Err(error)),
        };
        if !self.revise(&run.id, run.claim, edit, request).await? {
            return Ok(None);
        }
        self.claim(&RunRequest::resume(run.id.as_str())).await.map(Some)
    }

    pub(super) async fn claim(&self, request: &RunRequest) -> Result<ClaimedRun> {
        let id = self.run_id(request)?;
        let wanted = match request.source {
            Source::Stored { .. } => None,
            _ => Some(self.start_record(request)?),
        };
        let claim = self.store().claim(&id).await?.ok_or_else(|| {
            Error::conflict(format!("run {id} is running now, in this process or another"))
        })?;
        let state = RunState::of(&claim.entries);
        if state.start.is_some() {
            RunProcesses::new(self.home(), &id).end_abandoned().await?;
        }
        Ok(ClaimedRun { id, claim, state, wanted })
    }

    pub(super) async fn start_claimed(
        &self,
        ClaimedRun { id, claim, state, wanted }: ClaimedRun,
        request: &RunRequest,
        events: EventMode,
    ) -> Result<RunHandle> {
        let validated = match (&state.start, wanted) {
            (None, None) => return Err(no_such_run(&id)),
            (None, Some(start)) => self.validate_new(request, &id, start).await,
            (Some(stored), wanted) => {
                if let Some(Err(error)) = wanted.map(|it| check_is_same_run(&id, stored, &it)) {
                    claim.log.release().await?;
                    return Err(error);
                }
                let limits = request.limits.or(state.limits);
                // Its batch has yet to learn how the row ended, and so must not retry it now.
                let is_still_ending = request.batch.is_some() && state.owes_for_its_end();
                if is_still_ending || request.resume_policy.keeps_ending(&state, &limits) {
                    // A crash may have come between the run's last record and its index entry.
                    if let Some(entry) = StoredIndexEntry::of(&id, &state) {
                        entry.save(&**self.kv()).await?;
                    }
                    if state.notifications.were_ever_due()
                        || request.resume_policy == ResumePolicy::OnlyNotify
                    {
                        return Box::pin(self.notify_claimed(id, &state, claim, request)).await;
                    }
                    claim.log.release().await?;
                    return Ok(RunHandle::ended(self, id));
                }
                match request.outbox.is_none() && !state.deferrals.is_empty() {
                    true => Err(Error::invalid(format!(
                        "run {id} has deferred requests, which only its batch can collect. Start \
                         that batch again"
                    ))),
                    false => {
                        self.validate_resume(request, &id, &claim, stored.clone(), limits).await
                    }
                }
            }
        };
        let live = match validated {
            Ok(run) => self.spawn_run(&id, claim, run, request, events).await?,
            Err(error)
                if error.kind() == ErrorKind::Invalid
                    && request.resume_policy == ResumePolicy::Continue =>
            {
                let run = ClaimedRun { id, claim, state, wanted: None };
                return Box::pin(self.fail_claimed(run, request, Ending::failed(error))).await;
            }
            Err(error) => {
                // A dropped claim is released only later, and the caller may try again at once.
                claim.log.release().await?;
                return Err(error);
            }
        };
        if live.is_none() {
            return Box::pin(self.notify(id, request)).await;
        }
        Ok(RunHandle { engine: self.clone(), id, live, ignored_edit: None })
    }

    pub(super) fn run_id(&self, request: &RunRequest) -> Result<RunId> {
        match &request.id {
            Some(id) => RunId::parse(id),
            None => RunId::parse(&format!("{:012x}", self.system().random() >> 80)),
        }
    }

    async fn validate_new(
        &self,
        request: &RunRequest,
        id: &RunId,
        mut start: Start,
    ) -> Result<ValidatedRun> {
        self.attach(request, &mut start).await?;
        let work = self.bind(request, &request.source, &start, &start.limits)?;
        start.has_hooks = work.workflow().has_model_hooks();
        if let Some(workflow) = request.workflow().filter(|_| !request.resume_policy.relocates()) {
            self.store_workflow(workflow).await?;
        }
        let (mut source, mut inherited) = (None, Vec::new());
        if let Some(file) = request.workflow().filter(|_| start.reuses.is_some()) {
            Box::pin(self.resolve_reuse(id, &mut start, file.definition())).await?;
            (source, inherited) = Box::pin(self.read_reused(&start, &[], file)).await?;
        }
        let start = Arc::new(start);
        Ok(ValidatedRun {
            start: start.clone(),
            work,
            first_record: Some(Record::RunStarted(start)),
            source,
            inherited,
        })
    }

    pub(super) async fn validate_resume(
        &self,
        request: &RunRequest,
        id: &RunId,
        claim: &Claim,
        mut start: Arc<Start>,
        limits: Limits,
    ) -> Result<ValidatedRun> {
        if request.history.is_empty() && lacks_its_history(&start, claim) {
            return Err(Error::invalid(format!(
                "run {id} continues a history that it has not stored yet. Only the server or the \
                 program that began it can resume it"
            )));
        }
        let source = if request.resume_policy.relocates() {
            Arc::make_mut(&mut start).workdir = canonical_workdir(request)?;
            request.source.clone()
        } else if matches!(request.source, Source::Stored { .. }) && met_a_shared_budget(claim) {
            // Not from a server's catalogue, whose amounts are those that it started with.
            self.original_source(&RunRequest::resume(id.as_str()), id, &start).await?
        } else {
            self.original_source(request, id, &start).await?
        };
        let work = self.bind(request, &source, &start, &limits)?;
        if !start.workdir.is_dir() && work.workflow().definition.needs_workdir() {
            let workdir = start.workdir.display();
            return Err(Error::invalid(format!("the run's work directory {workdir} is gone")));
        }
        let (source, inherited) = match &source {
            Source::Workflow(file) if start.reuses.is_some() => {
                Box::pin(self.read_reused(&start, &claim.entries, file)).await?
            }
            _ => (None, Vec::new()),
        };
        let first_record = Some(Record::RunResumed { limits });
        Ok(ValidatedRun { start, work, first_record, source, inherited })
    }

    /// The steps that a run may copy, and the calls that it inherits. `own` are its entries so far.
    async fn read_reused(
        &self,
        start: &Start,
        own: &[Entry],
        now: &LoadedWorkflow,
    ) -> Result<(Option<Box<SourceRun>>, Vec<UnsafeCall>)> {
        let Some(reuse) = start.reuses.as_deref() else { return Ok((None, Vec::new())) };
        let entries = self.store().read(&reuse.run, 0, None).await?;
        let source = self.source_run(&reuse.run, &entries, start, now).await?;
        Ok((Some(source), self.inherited_calls(start, own, entries, now).await?))
    }

    /// `None` if it has stopped at once, to wait for a person to settle a call that it inherits.
    pub(super) async fn spawn_run(
        &self,
        id: &RunId,
        claim: Claim,
        ValidatedRun { start, work, first_record, source, inherited }: ValidatedRun,
        request: &RunRequest,
        events: EventMode,
    ) -> Result<Option<LiveRun>> {
        let session = match start.session.as_ref().filter(|_| first_record.is_some()) {
            Some(session) => self.claim_within(&past::claim_name(session), Duration::MAX).await?,
            None => None,
        };
        let (control, is_resumed) = (Control::default(), !claim.entries.is_empty());
        if is_resumed && self.kv().get_raw(CANCELLATIONS, id.as_str()).await?.is_some() {
            control.halt(Ending::new(Status::Cancelled));
        }
        if self.is_draining() {
            control.drain();
        }
        let (sender, updates) =
            (events == EventMode::Live).then(|| broadcast::channel(EVENT_BACKLOG)).unzip();
        let state = SharedState::replay(&claim.entries);
        let journal = Arc::new(Journal::new(
            id.clone(),
            self.store().clone(),
            self.system().clone(),
            claim,
            sender,
        ));
        if let Some(first_record) = first_record {
            let root = Scope::default();
            audit::charged_unsettled(&journal);
            journal.append(&root, vec![first_record]);
            if let Some(outbox) = &request.outbox {
                Box::pin(deferred::pay(&journal, &outbox.stored, Some(outbox))).await?;
            }
            for (key, value) in &request.state {
                // On a resume the key has a value already, which stays.
                let write =
                    Write { key, value: value.clone(), replaces: 0, id: "first", by: &root };
                let _ = state.put(write, &journal);
            }
            self.sync_and_index(&journal, Status::Running).await?;
        }
        if !inherited.is_empty() && !control.is_halted() {
            let revision = UnsettledRevision {
                start: start.clone(),
                changed: Vec::new(),
                restarted: Vec::new(),
                calls: inherited,
            };
            if !Box::pin(self.record_revision(&journal, revision, request)).await? {
                return journal.release().await.map(|()| None);
            }
        }
        let workspace = Arc::new(Workspace {
            workdir: start.workdir.clone(),
            home: self.home().into(),
            keys: HiddenKeys::new(work.workflow().keys.clone()),
            values: request.values.or(&self.0.common.values),
            kv: self.kv().clone(),
            file_writes: Default::default(),
            original: None,
        });
        let began_at = journal.state(|state| state.last_seq);
        let workflow = work.workflow().clone();
        // A program that gives a stored budget again gives it its new amount.
        let is_replaced = |old: &&SharedBudget| {
            request.shared_budgets.iter().any(|it| (&it.name, it.per) == (&old.name, old.per))
        };
        let shared_budgets = start
            .shared
            .iter()
            .filter(|it| !is_replaced(it))
            .chain(&request.shared_budgets)
            .cloned()
            .collect();
        let launch = Launch {
            spender: self.0.common.spender.clone(),
            shared_budgets,
            id: id.clone(),
            start,
            is_resumed,
            journal: journal.clone(),
            state,
            workspace,
            shared_cap: request.shared_cap.clone(),
            outbox: request.outbox.clone(),
            interceptor: request.interceptor.clone(),
            replay: request.replay.clone(),
            work,
            source,
            sleep: if request.resume_policy == ResumePolicy::Retry {
                request.sleep
            } else {
                Sleep::Never
            },
            bind_context: Arc::downgrade(&self.0.common.bind_context),
            session: session.map(|claim| claim.log),
        };
        let finished = self.0.orchestrator.launch(launch, control.clone()).await?;
        Ok(Some(LiveRun {
            control,
            workflow,
            finished,
            updates,
            journal: Arc::downgrade(&journal),
            began_at,
        }))
    }

    pub(super) async fn sync_and_index(&self, journal: &Journal, status: Status) -> Result<()> {
        if let Some(mut stored) = journal.state(|state| StoredIndexEntry::of(journal.run(), state))
        {
            stored.entry.status = status;
            tokio::try_join!(biased; stored.save(&**self.kv()), journal.sync())?;
        }
        Ok(())
    }
}

fn check_is_same_run(id: &RunId, stored: &Start, wanted: &Start) -> Result<()> {
    // A batch compares its rows itself, and lets their workflow be renamed or extended.
    if wanted.group.is_some() && wanted.group == stored.group {
        return Ok(());
    }
    difference(stored, wanted).map_or(Ok(()), |difference| {
        Err(Error::invalid(format!(
            "run {id} already exists, {difference}. Give this one an id of its own"
        )))
    })
}

fn met_a_shared_budget(claim: &Claim) -> bool {
    claim.entries.iter().flat_map(|entry| &entry.records).any(|record| match record {
        Record::RunStopped(ending) => ending.stop_cause == Some(StopCause::SharedBudget),
        _ => false,
    })
}

/// A run stores the history that it was given only when its conversation opens.
fn lacks_its_history(start: &Start, claim: &Claim) -> bool {
    let mut records = claim.entries.iter().flat_map(|entry| &entry.records);
    start.turn.as_ref().is_some_and(|turn| turn.history.is_some())
        && !records.any(|record| matches!(record, Record::Opened(_)))
}
