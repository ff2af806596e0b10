//! Looking after stored runs, whichever process made them: reading, deciding and cancelling.

use std::time::Duration;

use serde_json::Value;

use super::{
    events::{self, EventStream},
    shared::Engine,
    snapshot::RunSnapshot,
};
use crate::{
    isolation::RunCopies,
    journal::{RunState, StoredIndexEntry},
    services::{control::CANCELLATIONS, deferred, past},
    store::{Claim, Store, inbox, signals::Signal},
    tool::{RunProcesses, blocking},
    types::{
        Decision, Ending, Entry, Error, Message, Pending, Record, Result, RunId, Scope, Status,
    },
};

/// How long `cancel` waits for another process to comply. Its request stands after that.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

impl Engine {
    /// Where a run stands now, with a turn's history.
    pub async fn snapshot(&self, id: &RunId) -> Result<RunSnapshot> {
        let (mut snapshot, entries) = self.read_run(id).await?;
        if snapshot.is_turn() {
            snapshot.messages = history(&**self.store(), &entries).await?;
        }
        Ok(snapshot)
    }

    /// Like [`Self::snapshot`], but spares replaying the history.
    pub async fn snapshot_without_history(&self, id: &RunId) -> Result<RunSnapshot> {
        Ok(self.read_run(id).await?.0)
    }

    /// A run's events from its start, following it for as long as some process works on it.
    pub async fn events(&self, id: RunId) -> Result<EventStream> {
        self.entries(&id).await?;
        Ok(events::follow(self.store().clone(), id, None))
    }

    /// Records a decision, and returns what it settles.
    pub async fn decide(&self, pending_id: &str, decision: &Decision) -> Result<Vec<Pending>> {
        inbox::decide(&**self.kv(), pending_id, decision, self.system().now()).await
    }

    /// Stores a signal, and returns the waits that it reaches now.
    pub async fn signal(&self, name: &str, data: Value) -> Result<Vec<Pending>> {
        inbox::signal(&**self.kv(), &Signal::new(name, data, self.system().now())?).await
    }

    /// The ids of the run's waits that are over, though it has yet to record that.
    pub async fn ended_waits(&self, state: &RunState) -> Result<Vec<String>> {
        let mut ended = Vec::new();
        for (asker, pending) in state.pending.values() {
            let is_abandoned = asker.ancestors().any(|it| state.steering.awaits_end(&it));
            if is_abandoned
                || inbox::outcome(&**self.kv(), pending, self.system().now()).await?.is_some()
            {
                ended.push(pending.id.clone());
            }
        }
        Ok(ended)
    }

    /// Ends a run for good, whichever process holds it. It is an error if the run has completed.
    pub async fn cancel(&self, id: &RunId) -> Result<()> {
        let state = RunState::of(&self.entries(id).await?);
        // Its owner may keep it for a long while yet.
        if state.notifications.are_owed()
            && state.ending.is_some_and(|it| it.status == Status::Completed)
        {
            return Err(has_completed(id));
        }
        self.kv().put(CANCELLATIONS, id.as_str(), id).await?;
        if let Some(control) = self.0.orchestrator.control(id) {
            control.halt(Ending::new(Status::Cancelled));
            control.stopped().await;
        }
        match self.claim_within(id, CANCEL_TIMEOUT).await? {
            Some(claim) => {
                let stop = Record::RunStopped(Box::new(Ending::new(Status::Cancelled)));
                self.end_claimed(id, claim, vec![stop]).await
            }
            None => Ok(()),
        }
    }

    /// All that a run has stored. It is an error if there is nothing.
    pub async fn entries(&self, id: &RunId) -> Result<Vec<Entry>> {
        let entries = self.store().read(id, 0, None).await?;
        if entries.is_empty() { Err(no_such_run(id)) } else { Ok(entries) }
    }

    /// Records the end of a run that nobody works on, unless it has ended for good.
    pub(super) async fn end_claimed(
        &self,
        id: &RunId,
        claim: Claim,
        stop: Vec<Record>,
    ) -> Result<()> {
        let kv = &**self.kv();
        RunProcesses::new(self.home(), id).end_abandoned().await?;
        let journal = self.journal(id, claim);
        let before = journal.state(Clone::clone);
        if !before.copies.is_empty() {
            let copies = RunCopies::new(self.home(), id);
            blocking(move || copies.finish_merges()).await.map_err(Error::failed)?;
        }
        let status = before.ending.map(|ending| ending.status);
        if !status.is_some_and(Status::is_final) {
            journal.append(&Scope::default(), stop);
        }
        if let Some(stored) = self.deferred_of(&journal) {
            deferred::give_up_unwanted(&journal, &stored).await?;
        }
        for (_, pending) in before.pending.values() {
            inbox::withdraw(kv, pending).await?;
        }
        if let Some(indexed) = journal.state(|state| StoredIndexEntry::of(id, state)) {
            indexed.save(kv).await?;
        }
        journal.release().await?;
        kv.remove(CANCELLATIONS, id.as_str()).await?;
        match status {
            Some(Status::Completed) => Err(has_completed(id)),
            _ => Ok(()),
        }
    }

    async fn read_run(&self, id: &RunId) -> Result<(RunSnapshot, Vec<Entry>)> {
        // Asked first: all that an unclaimed run has written is then there to read.
        let is_claimed = self.store().is_claimed(id).await?;
        let entries = self.entries(id).await?;
        let snapshot = RunSnapshot::stopped(id.clone(), RunState::of(&entries));
        Ok((RunSnapshot { is_claimed, ..snapshot }, entries))
    }
}

pub fn no_such_run(id: &RunId) -> Error {
    Error::not_found(format!("there is no run {:?}", id.as_str()))
}

fn has_completed(id: &RunId) -> Error {
    Error::conflict(format!("run {id} has already completed"))
}

/// The history of a run that is one conversation.
async fn history(store: &dyn Store, entries: &[Entry]) -> Result<Vec<Message>> {
    let opens = |entry: &&Entry| matches!(entry.records.first(), Some(Record::Opened(_)));
    let Some(first) = entries.iter().find(opens) else { return Ok(Vec::new()) };
    let own = entries.iter().filter(|entry| entry.scope == first.scope);
    let records: Vec<_> = own.flat_map(|entry| &entry.records).collect();
    Ok(past::replay(store, records).await?.past().messages)
}
