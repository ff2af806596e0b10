//! The time that a run and its steps have worked, by a clock that cannot jump.
//!
//! A stopwatch stands still while something within its scope waits, and nothing there works.

use std::{
    collections::HashMap,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    journal::Journal,
    system::instant,
    types::{Record, Scope},
};

/// Agents are asked to sum up when this share of the time is gone.
const CLOSING_SHARE: f64 = 0.9;

pub struct TimeBudget {
    limit: Option<Duration>,
    /// Counts across resumes.
    run: Arc<Stopwatch>,
    /// Those of the steps and items that have a `timeout`.
    steps: Mutex<HashMap<Scope, Arc<Stopwatch>>>,
}

/// What a part of the run is doing.
#[derive(Clone, Copy)]
pub enum Activity {
    /// Getting a reply, or making a call.
    Working,
    /// In the midst of such work, leaving it to subagents.
    Delegating,
    /// In the midst of such work, waiting for others' holds.
    WaitingForBudget,
    /// Waiting in place, for a person or a timer.
    Waiting,
}

/// The activity lasts until this is dropped.
#[must_use]
pub struct ActivityGuard(Activity, Vec<Arc<Stopwatch>>);

struct Stopwatch {
    state: Mutex<Reading>,
    restarted: Notify,
}

struct Reading {
    counted: Duration,
    /// `None` while it stands still.
    since: Option<Instant>,
    working: i32,
    waiting: i32,
}

impl TimeBudget {
    pub fn new(journal: &Journal) -> Self {
        let (limit, worked) = journal.state(|it| (it.limits.time, it.worked()));
        Self { limit, run: Stopwatch::start(worked), steps: Mutex::default() }
    }

    pub fn limit(&self) -> Option<Duration> {
        self.limit
    }

    pub fn worked(&self) -> Duration {
        self.run.read()
    }

    /// Waits until the run has worked this long in all.
    pub async fn until_worked(&self, time: Duration) {
        self.run.until(time).await;
    }

    pub fn is_closing_time(&self) -> bool {
        self.limit.is_some_and(|limit| self.worked() >= limit.mul_f64(CLOSING_SHARE))
    }

    pub fn record(&self) -> Record {
        Record::Worked { ms: self.worked().as_millis().try_into().unwrap_or(u64::MAX) }
    }

    /// Ends when `scope` has worked for `limit` from now.
    pub fn timer(
        self: &Arc<Self>,
        scope: Scope,
        limit: Duration,
    ) -> impl Future<Output = ()> + use<> {
        let stopwatch = Stopwatch::start(Duration::ZERO);
        self.steps.lock().insert(scope.clone(), stopwatch.clone());
        let timer = Timer { budget: self.clone(), scope, stopwatch };
        async move {
            let timer = timer;
            timer.stopwatch.until(limit).await;
        }
    }

    pub fn begin(&self, scope: &Scope, activity: Activity) -> ActivityGuard {
        let mut stopwatches = Vec::from_iter(self.limit.map(|_| self.run.clone()));
        let steps = self.steps.lock();
        if !steps.is_empty() {
            stopwatches.extend(scope.ancestors().filter_map(|it| steps.get(&it).cloned()));
        }
        stopwatches.iter().for_each(|stopwatch| stopwatch.count(activity, 1));
        ActivityGuard(activity, stopwatches)
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        self.1.iter().for_each(|stopwatch| stopwatch.count(self.0, -1));
    }
}

struct Timer {
    budget: Arc<TimeBudget>,
    scope: Scope,
    stopwatch: Arc<Stopwatch>,
}

impl Drop for Timer {
    fn drop(&mut self) {
        let mut steps = self.budget.steps.lock();
        if steps.get(&self.scope).is_some_and(|newest| Arc::ptr_eq(newest, &self.stopwatch)) {
            steps.remove(&self.scope);
        }
    }
}

impl Stopwatch {
    fn start(counted: Duration) -> Arc<Self> {
        let state = Mutex::new(Reading { counted, since: Some(instant()), working: 0, waiting: 0 });
        Arc::new(Self { state, restarted: Notify::new() })
    }

    fn read(&self) -> Duration {
        self.state.lock().time()
    }

    fn count(&self, activity: Activity, change: i32) {
        let (working, waiting) = match activity {
            Activity::Working => (1, 0),
            Activity::Delegating => (-1, 0),
            Activity::WaitingForBudget => (-1, 1),
            Activity::Waiting => (0, 1),
        };
        let mut state = self.state.lock();
        state.working += working * change;
        state.waiting += waiting * change;
        let is_running = state.working > 0 || state.waiting == 0;
        if is_running != state.since.is_some() {
            (state.counted, state.since) = (state.time(), is_running.then(instant));
            self.restarted.notify_waiters();
        }
    }

    async fn until(&self, time: Duration) {
        loop {
            let mut restarted = pin!(self.restarted.notified());
            restarted.as_mut().enable();
            let (left, is_running) = {
                let state = self.state.lock();
                (time.saturating_sub(state.time()), state.since.is_some())
            };
            match is_running {
                _ if left.is_zero() => return,
                true => tokio::time::sleep(left).await,
                false => restarted.await,
            }
        }
    }
}

impl Reading {
    fn time(&self) -> Duration {
        self.counted + self.since.map_or(Duration::ZERO, |since| instant() - since)
    }
}
