//! What can cut a run short, and how its end is recorded.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;

use super::{
    control::{CANCELLATIONS, Control},
    notify::Notifier,
    run_budget::RunBudget,
    scope_locks::ScopeLocks,
    steering,
    time_budget::TimeBudget,
    waits::Waits,
};
use crate::{
    journal::{Journal, RunState, StoredIndexEntry},
    store::{KvStore, Log},
    types::{Ending, Record, Result, Scope, Status, StopCause, Suspend},
};

/// A Rust tool that blocks its thread cannot be stopped, and must not keep the run from ending.
const LONGEST_WAIT_FOR_ACTORS: Duration = Duration::from_secs(2);
/// A kill loses count of at most one such part of a budget of time.
const TICKS_IN_A_BUDGET: u32 = 100;
const SHORTEST_TICK: Duration = Duration::from_millis(100);

pub struct Lifecycle {
    pub journal: Arc<Journal>,
    pub kv: Arc<dyn KvStore>,
    pub control: Control,
    pub budget: Arc<RunBudget>,
    pub time: Arc<TimeBudget>,
    pub waits: Arc<Waits>,
    pub locks: Arc<ScopeLocks>,
    pub notifier: Option<Arc<Notifier>>,
    /// The claim on its session, whose next run need not wait for this one's notifications.
    pub session: Mutex<Option<Box<dyn Log>>>,
}

impl Lifecycle {
    /// Keeps the time and takes in decisions, until the run is halted.
    pub async fn until_halted(&self, on_decision: impl Fn()) {
        let announce = async {
            let mut cursor = Default::default();
            loop {
                tokio::select! {
                    biased;
                    () = self.waits.decided_after(cursor) => {}
                    // A run that sleeps has to stop.
                    () = self.control.drain_begun() => {}
                }
                cursor = self.waits.cursor();
                on_decision();
            }
        };
        let steering = steering::keep_taking(&self.journal, &*self.kv, &self.control, &self.waits);
        tokio::select! {
            biased;
            () = self.control.halted() => {}
            ending = self.time_is_up() => self.control.halt(ending),
            Err(error) = self.waits.keep_collecting() => self.control.halt(Suspend::Storage(error).ending()),
            Err(error) = steering => self.control.halt(Suspend::Storage(error).ending()),
            () = announce => {}
        }
    }

    /// Records the end once the run's actors have gone, makes its notifications, and gives up the claim.
    pub async fn stop(&self, ending: Ending) -> RunState {
        let _ = tokio::time::timeout(LONGEST_WAIT_FOR_ACTORS, self.locks.all_released()).await;
        if let Some(joined) = self.budget.joined() {
            joined.flush().await;
        }
        let fallback = (ending.status == Status::Failed).then(|| ending.output.clone());
        self.state_after(self.record(ending).await, fallback.unwrap_or_default())
    }

    /// For a run that had stopped already: makes what it owes, and gives up the claim.
    pub async fn only_notify(&self) -> RunState {
        if let Some(notifier) = &self.notifier {
            self.notify(notifier).await;
        }
        self.state_after(self.release().await, Value::Null)
    }

    /// What the journal lacks has not happened, whatever this process saw.
    fn state_after(&self, stored: Result<()>, output_on_failure: Value) -> RunState {
        let mut state = self.journal.state(Clone::clone);
        if let Err(error) = stored {
            let failure = Ending::failed(error).because_of(StopCause::Storage);
            state.ending = Some(Ending { output: output_on_failure, ..failure });
        }
        state
    }

    async fn time_is_up(&self) -> Ending {
        let Some(limit) = self.time.limit() else { return std::future::pending().await };
        let tick = (limit / TICKS_IN_A_BUDGET).max(SHORTEST_TICK);
        while self.time.worked() < limit {
            self.journal.append(&Scope::default(), vec![self.time.record()]);
            let next = limit.min(self.time.worked().saturating_add(tick));
            Box::pin(self.time.until_worked(next)).await;
        }
        Ending::exhausted((), format!("the budget of {limit:?} of time is spent"))
    }

    async fn record(&self, ending: Ending) -> Result<()> {
        let (journal, kv, status) = (&self.journal, &*self.kv, ending.status);
        let due = match &self.notifier {
            Some(notifier) => Box::pin(notifier.before_stop(&ending)).await,
            None => None,
        };
        let stopped = [Some(self.time.record()), due, Some(Record::RunStopped(Box::new(ending)))];
        journal.append(&Scope::default(), stopped.into_iter().flatten().collect());
        // The list of runs, the pending decisions and a request to cancel only point at the journal,
        // so failing to tidy them changes nothing about the run.
        let _ = self.waits.withdraw_settled().await;
        if status == Status::Cancelled {
            let _ = kv.remove(CANCELLATIONS, journal.run().as_str()).await;
        }
        if let Some(notifier) = &self.notifier {
            Box::pin(self.notify(notifier)).await;
        }
        self.release().await
    }

    /// Whoever is told must find the run stopped.
    async fn notify(&self, notifier: &Notifier) {
        if self.journal.state(|it| it.notifications.are_owed()) {
            let _ = tokio::join!(biased; self.list(), notifier.sync());
            drop(self.session.lock().take());
            self.control.end_recorded().set();
        }
        notifier.finish().await;
        if let Some(joined) = self.budget.joined() {
            joined.flush().await;
        }
    }

    async fn list(&self) {
        let journal = &self.journal;
        if let Some(entry) = journal.state(|state| StoredIndexEntry::of(journal.run(), state)) {
            let _ = entry.save(&*self.kv).await;
        }
    }

    async fn release(&self) -> Result<()> {
        let release = async { self.journal.release().await };
        tokio::join!(biased; self.list(), release).1
    }
}
