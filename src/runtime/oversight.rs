//! Looking after stored runs, whichever process made them: listing, deciding, cancelling, pruning.

use std::{
    collections::HashSet,
    time::{Duration, Instant, SystemTime},
};

use serde::Serialize;

use super::{Events, Message, Outcome, Runtime};
use crate::{
    actors::{CANCELLATIONS, once, session},
    agent::Machine,
    store::{Among, Claim, Journal, Listing, Progress, inbox, list_runs, now},
    tool::memory,
    types::{
        Decision, Ending, Entry, Error, Pending, PendingKind, Record, Result, RunId, Scope, Status,
        Usage,
    },
};

/// How long `cancel` waits for another process to comply. Its request stands after that.
const PATIENCE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(50);
const PAGE: usize = 500;

/// One line of the list of runs.
#[derive(Clone, Debug, Serialize)]
pub struct RunSummary {
    run_id: RunId,
    name: String,
    status: Status,
    /// Milliseconds since 1970.
    started_at: u64,
    updated_at: u64,
    usage: Usage,
}

impl RunSummary {
    /// The run's id.
    pub fn run_id(&self) -> &str {
        self.run_id.as_str()
    }

    /// The name of its workflow or agent.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it ended, or where it stands.
    pub fn status(&self) -> Status {
        self.status
    }

    /// When it first started.
    pub fn started_at(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.started_at)
    }

    /// What it had used when it last stopped or was resumed.
    pub fn usage(&self) -> Usage {
        self.usage
    }
}

impl Runtime {
    /// The newest runs, newest first, without the rows of batches.
    pub async fn runs(&self, limit: usize) -> Result<Vec<RunSummary>> {
        let mut runs = Vec::new();
        for listing in list_runs(&**self.keyed(), Among::Batch(None), "", limit).await? {
            let Listing { id, name, status, started_at, updated_at, usage, .. } =
                self.refreshed(listing).await;
            runs.push(RunSummary { run_id: id, name, status, started_at, updated_at, usage });
        }
        Ok(runs)
    }

    /// Where a run stands now. It neither waits for the run nor resumes it.
    pub async fn outcome(&self, run_id: &str) -> Result<Outcome> {
        let id = RunId::parse(run_id)?;
        let is_live = self.store().is_claimed(&id).await?;
        let entries = self.entries(&id).await?;
        let mut progress = Progress::of(&entries);
        if !is_live {
            progress.charge_holds();
        }
        let messages = if progress.start.as_ref().is_some_and(|it| it.turn.is_some()) {
            history(&entries)
        } else {
            Vec::new()
        };
        Ok(Outcome::new(
            id,
            progress,
            if is_live { Status::Running } else { Status::Interrupted },
            messages,
        ))
    }

    /// A run's events from its start, following it for as long as some process works on it.
    pub async fn events(&self, run_id: &str) -> Result<Events> {
        let id = RunId::parse(run_id)?;
        self.entries(&id).await?;
        Ok(Events::new(self.store().clone(), id, 0, None))
    }

    /// Every decision that a run waits for.
    pub async fn pending(&self) -> Result<Vec<Pending>> {
        inbox::undecided(&**self.keyed()).await
    }

    /// Records a decision, and returns what it settles. A run that is at work picks it up; one
    /// that is waiting needs [`resume`](Runtime::resume).
    pub async fn decide(&self, pending_id: &str, decision: Decision) -> Result<Vec<Pending>> {
        inbox::decide(&**self.keyed(), pending_id, &decision).await
    }

    /// Ends a run for good, whichever process holds it. It is an error if the run has completed.
    pub async fn cancel(&self, run_id: &str) -> Result<()> {
        let id = RunId::parse(run_id)?;
        self.entries(&id).await?;
        self.keyed().put(CANCELLATIONS, id.as_str(), &id).await?;
        if let Some(control) = self.0.orchestrator.control(&id) {
            control.halt(Ending::new(Status::Cancelled));
            control.stopped().await;
        }
        let asked = Instant::now();
        while asked.elapsed() < PATIENCE {
            if !self.store().is_claimed(&id).await?
                && let Some(claim) = self.store().claim(&id).await?
            {
                return self.end_claimed(id, claim, Ending::new(Status::Cancelled)).await;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }

    /// Deletes the completed and cancelled runs that stopped more than `older_than` ago, and the
    /// `once` keys that have expired. Returns how many runs went.
    pub async fn prune(&self, older_than: Duration) -> Result<usize> {
        let keyed = &**self.keyed();
        let before = now().saturating_sub(older_than.as_millis().try_into().unwrap_or(u64::MAX));
        let (mut pruned, mut after, mut first_error) = (HashSet::new(), String::new(), None);
        loop {
            let page = list_runs(keyed, Among::All, &after, PAGE).await?;
            let Some(last) = page.last() else { break };
            after = last.key();
            let old = page.iter().filter(|listing| listing.updated_at <= before);
            let erased = old.map(|listing| async move {
                self.erase(listing, before).await.map(|gone| gone.then(|| listing.id.clone()))
            });
            // One damaged run must not keep all the others.
            for erased in futures_util::future::join_all(erased).await {
                match erased {
                    Ok(id) => pruned.extend(id),
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
        }
        session::forget_pruned(keyed, |run| pruned.contains(run)).await?;
        memory::forget_pruned(keyed, |run| pruned.contains(run)).await?;
        once::forget_expired(keyed).await?;
        first_error.map_or(Ok(pruned.len()), Err)
    }

    /// The list hears nothing of a run between its start and its stop, or of a kill.
    pub(crate) async fn refreshed(&self, listing: Listing) -> Listing {
        if listing.status != Status::Running {
            return listing;
        }
        match self.outcome(listing.id.as_str()).await {
            Ok(now) => Listing { status: now.status(), usage: now.usage(), ..listing },
            Err(_) => Listing { status: Status::Interrupted, ..listing },
        }
    }

    /// All that a run has stored. It is an error if there is nothing.
    pub(crate) async fn entries(&self, id: &RunId) -> Result<Vec<Entry>> {
        let entries = self.store().read(id, 0, None).await?;
        if entries.is_empty() {
            Err(Error::not_found(format!("there is no run {:?}", id.as_str())))
        } else {
            Ok(entries)
        }
    }

    /// Records the end of a run that nobody works on, unless it has ended for good.
    pub(super) async fn end_claimed(&self, id: RunId, claim: Claim, ending: Ending) -> Result<()> {
        let keyed = &**self.keyed();
        let journal = Journal::new(id.clone(), self.store().clone(), claim, None);
        let before = journal.progress(Clone::clone);
        let status = before.ending.map(|ending| ending.status);
        if !matches!(status, Some(Status::Completed | Status::Cancelled)) {
            journal.append(&Scope::default(), vec![Record::RunStopped(Box::new(ending))]);
        }
        for (_, pending) in before.pending.values() {
            inbox::withdraw(keyed, pending).await?;
        }
        if let Some(listing) = journal.progress(|progress| Listing::of(&id, progress)) {
            listing.save(keyed).await?;
        }
        journal.release().await?;
        keyed.remove(CANCELLATIONS, id.as_str()).await?;
        match status {
            Some(Status::Completed) => {
                Err(Error::conflict(format!("run {id} has already completed")))
            }
            _ => Ok(()),
        }
    }

    /// Deletes one run, if its journal agrees that it ended for good before `before`.
    async fn erase(&self, listing: &Listing, before: u64) -> Result<bool> {
        let keyed = &**self.keyed();
        let Some(Claim { log, entries }) = self.store().claim(&listing.id).await? else {
            return Ok(false);
        };
        let progress = Progress::of(&entries);
        let is_over = matches!(
            progress.ending.map(|it| it.status),
            Some(Status::Completed | Status::Cancelled)
        );
        let is_due = entries.is_empty() || (is_over && progress.updated_at <= before);
        if is_due {
            for record in entries.iter().flat_map(|entry| &entry.records) {
                // Other runs may still need the decision on a `once` key.
                if let Record::Asked(pending) = record
                    && pending.kind != PendingKind::UnknownOutcome
                {
                    inbox::forget(keyed, &pending.id).await?;
                }
            }
            self.store().erase(&listing.id).await?;
            tokio::try_join!(
                listing.remove(keyed),
                keyed.remove(CANCELLATIONS, listing.id.as_str())
            )?;
        }
        log.release().await?;
        Ok(is_due)
    }
}

/// The history of a run that is one conversation.
fn history(entries: &[Entry]) -> Vec<Message> {
    let opens = |entry: &&Entry| matches!(entry.records.first(), Some(Record::Opened(_)));
    let Some(first) = entries.iter().find(opens) else { return Vec::new() };
    let own = entries.iter().filter(|entry| entry.scope == first.scope);
    Machine::replay(own.flat_map(|entry| &entry.records))
        .past()
        .messages
        .into_iter()
        .map(Message)
        .collect()
}
