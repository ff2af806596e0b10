//! The journal of a run that this process owns, shared by all of the run's actors.

use std::{
    collections::{HashMap, hash_map},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::broadcast;

use super::run_state::{Open, RunState};
use crate::{
    store::{Claim, Log, Store},
    system::System,
    types::{CallResult, Ending, Entry, Error, LiveUpdate, Record, Result, RunId, Scope, Status},
};

pub struct Journal {
    run: RunId,
    store: Arc<dyn Store>,
    log: Box<dyn Log>,
    system: System,
    subscribers: Option<broadcast::Sender<LiveUpdate>>,
    inner: Mutex<JournalState>,
}

struct JournalState {
    state: RunState,
    /// Each scope that has records. They are kept here from the claim until their first replay.
    scopes: HashMap<Scope, Option<Vec<Record>>>,
    /// The run has stopped. Only its notifications may write after that, and no straggler.
    is_sealed: bool,
}

impl Journal {
    pub fn new(
        run: RunId,
        store: Arc<dyn Store>,
        system: System,
        claim: Claim,
        subscribers: Option<broadcast::Sender<LiveUpdate>>,
    ) -> Self {
        let state = RunState::of(&claim.entries);
        let mut scopes: HashMap<_, Option<Vec<_>>> = HashMap::new();
        for entry in claim.entries {
            if let Some(record @ Record::Revised(revision)) = entry.records.last() {
                for step in &revision.restarted {
                    scopes
                        .entry(step.clone())
                        .or_default()
                        .get_or_insert_default()
                        .push(record.clone());
                }
            }
            scopes.entry(entry.scope).or_default().get_or_insert_default().extend(entry.records);
        }
        let inner = Mutex::new(JournalState { state, scopes, is_sealed: false });
        Self { run, store, log: claim.log, system, subscribers, inner }
    }

    pub fn run(&self) -> &RunId {
        &self.run
    }

    /// The clock and the randomness of the run.
    pub fn system(&self) -> &System {
        &self.system
    }

    /// A name for something at `scope` that is the same after a crash, and in no other run.
    pub fn key(&self, scope: &Scope, what: &str) -> String {
        self.state(|it| it.key(scope, what))
    }

    /// Appends records that are stored together or not at all. It does not wait for the disk.
    /// Returns the number of the newest entry.
    ///
    /// Invariant: whatever began gets an end. So an ending first drops all that is open below it.
    pub fn append(&self, scope: &Scope, records: Vec<Record>) -> u64 {
        let inner = &mut *self.inner.lock();
        if let Some((what, ending)) = records.last().and_then(final_ending) {
            let open = scope.descendants_in(&inner.state.open);
            self.drop_all(inner, open, || dropped_by(what, ending));
        }
        self.write(inner, scope, records);
        inner.state.last_seq
    }

    /// Appends an entry for each record that `decide` gives, with nothing appended meanwhile.
    pub fn append_decided(&self, decide: impl FnOnce(&RunState) -> Vec<(Scope, Record)>) {
        let inner = &mut *self.inner.lock();
        for (scope, record) in decide(&inner.state) {
            self.write(inner, &scope, vec![record]);
        }
    }

    /// The result of a call that its caller's step had made before an edit restarted it.
    pub fn past_result(
        &self,
        (caller, call): (&Scope, u32),
        tool: &str,
        is_same: impl Fn(&Value) -> bool,
    ) -> Option<CallResult> {
        let inner = &mut *self.inner.lock();
        let (past, result) = inner.state.revisions.answer((caller, call), tool, is_same)?;
        self.write(inner, caller, vec![Record::CallMatched { call, past }]);
        Some(result)
    }

    /// Has messages refused for a conversation whose end is about to be appended. Does nothing,
    /// and returns false, if it has one to read.
    pub fn begin_closing(&self, scope: &Scope) -> bool {
        let state = &mut self.inner.lock().state;
        let has_read_all = state.steering.unread(scope).is_empty();
        if let Some(open) = state.open.get_mut(scope).filter(|_| has_read_all) {
            *open = Open::Closing;
        }
        has_read_all
    }

    pub fn has_unread(&self, scope: &Scope) -> bool {
        self.state(|it| !it.steering.unread(scope).is_empty())
    }

    /// Ends whatever is open at or below `scope`, since its owner has given it up.
    pub fn drop_within(&self, scope: &Scope, why: &str) {
        let inner = &mut *self.inner.lock();
        let open = [vec![scope.clone()], scope.descendants_in(&inner.state.open)].concat();
        let ending = || Ending { error: Some(why.into()), ..Ending::new(Status::Interrupted) };
        self.drop_all(inner, open, ending);
    }

    fn drop_all(&self, inner: &mut JournalState, scopes: Vec<Scope>, ending: impl Fn() -> Ending) {
        for scope in scopes.iter().rev() {
            let record = match inner.state.open.get(scope) {
                Some(Open::Step) => Record::StepDropped(Box::new(ending())),
                Some(Open::Conversation | Open::Closing) => {
                    Record::ConversationDropped(Box::new(ending()))
                }
                None => continue,
            };
            self.write(inner, scope, vec![record]);
        }
    }

    fn write(&self, inner: &mut JournalState, scope: &Scope, records: Vec<Record>) {
        if (inner.is_sealed && !scope.is_of_a_notification()) || records.is_empty() {
            return;
        }
        inner.is_sealed |= matches!(records.last(), Some(Record::RunStopped(_)));
        let (seq, at) = (inner.state.last_seq + 1, self.system.now());
        let entry = Entry { seq, at, scope: scope.clone(), records };
        inner.state.apply(&entry);
        inner.scopes.insert(scope.clone(), None);
        self.log.append(&entry);
        self.announce(|| LiveUpdate::Entry(Arc::new(entry)));
    }

    /// Waits until all that was appended is durable. No effect may start unless this succeeds.
    pub async fn sync(&self) -> Result<()> {
        if self.is_sealed() { Err(has_stopped()) } else { self.log.sync().await }
    }

    /// Like [`Self::sync`], for work at `scope`, which may be a notification's.
    pub async fn sync_for(&self, scope: &Scope) -> Result<()> {
        let may_go_on = !self.is_sealed() || scope.is_of_a_notification();
        if may_go_on { self.log.sync().await } else { Err(has_stopped()) }
    }

    /// Makes the journal durable and lets another process take the run.
    pub async fn release(&self) -> Result<()> {
        self.log.release().await
    }

    /// All that `scope` has recorded, in this process and before it.
    pub async fn replay(&self, scope: &Scope) -> Result<Vec<Record>> {
        match self.inner.lock().scopes.entry(scope.clone()) {
            hash_map::Entry::Vacant(_) => return Ok(Vec::new()),
            hash_map::Entry::Occupied(mut loaded) => {
                if let Some(records) = loaded.get_mut().take() {
                    return Ok(records);
                }
            }
        }
        self.log.sync().await?;
        let entries = self.store.read(&self.run, 0, Some(scope)).await?;
        Ok(entries.into_iter().flat_map(|entry| entry.records).collect())
    }

    /// What each step and item had recorded when the run was claimed, children before their
    /// parents. Only the first call gets it.
    pub fn take_steps(&self) -> Vec<(Scope, Vec<Record>)> {
        let is_step =
            |records: &mut Vec<Record>| records.first().is_some_and(Record::starts_or_ends_a_step);
        let scopes = &mut self.inner.lock().scopes;
        let mut steps: Vec<_> = scopes
            .iter_mut()
            .filter_map(|(scope, it)| Some((scope.clone(), it.take_if(is_step)?)))
            .collect();
        steps.sort_unstable_by(|(first, _), (second, _)| second.cmp(first));
        steps
    }

    /// Whether the run has stopped, so that nothing more is stored.
    pub fn is_sealed(&self) -> bool {
        self.inner.lock().is_sealed
    }

    pub fn has_records(&self, scope: &Scope) -> bool {
        self.inner.lock().scopes.contains_key(scope)
    }

    pub fn state<T>(&self, read: impl FnOnce(&RunState) -> T) -> T {
        read(&self.inner.lock().state)
    }

    /// The number of the newest entry, and every update after it.
    pub fn subscribe(&self) -> Option<(u64, broadcast::Receiver<LiveUpdate>)> {
        let inner = self.inner.lock();
        Some((inner.state.last_seq, self.subscribers.as_ref()?.subscribe()))
    }

    /// Tells whoever watches the run. It never waits, and costs nothing when nobody does.
    pub fn announce(&self, update: impl FnOnce() -> LiveUpdate) {
        if let Some(subscribers) =
            self.subscribers.as_ref().filter(|subscribers| subscribers.receiver_count() > 0)
        {
            let _ = subscribers.send(update());
        }
    }
}

fn has_stopped() -> Error {
    Error::conflict("the run has stopped")
}

/// The ending in `record`, if nothing below it can go on, and what it is the end of.
fn final_ending(record: &Record) -> Option<(&'static str, &Ending)> {
    match record {
        Record::StepEnded(ending) => Some(("step", ending)),
        Record::Closed(ending) => Some(("agent", ending)),
        // A cause outside the run only suspends its work.
        Record::RunStopped(it) if it.status.is_finished() && it.stop_cause.is_none() => {
            Some(("run", it))
        }
        _ => None,
    }
}

fn dropped_by(what: &str, ending: &Ending) -> Ending {
    if ending.status == Status::Cancelled {
        return Ending::new(Status::Cancelled);
    }
    let cause = ending.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    Ending { error: Some(format!("its {what} ended{cause}")), ..Ending::new(Status::Interrupted) }
}
