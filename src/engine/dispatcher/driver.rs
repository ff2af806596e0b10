//! Driving each run until it ends or waits, and stopping them all.

use std::{pin::pin, time::Duration};

use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::slots::{Slot, Slots};
use crate::{
    engine::{
        handle::RunHandle,
        request::{EventMode, ResumePolicy, RunRequest},
        shared::Engine,
        snapshot::RunSnapshot,
        suspects::{SuspectTurn, Verdict},
        watch::RunWatch,
    },
    services::control::Control,
    types::{Ending, ErrorKind, PendingKind, Result, Status},
};

/// A claim that someone took only to look at a run is over this soon.
const BRIEF_CLAIM: Duration = Duration::from_millis(200);

/// It stops in three stages, each of which includes those before it: closed, drained, interrupted.
#[derive(Clone)]
pub struct Dispatcher {
    engine: Engine,
    slots: Slots,
    claim_timeout: Duration,
    tasks: TaskTracker,
    closed: CancellationToken,
    drained: CancellationToken,
    interrupted: CancellationToken,
}

/// A run, and its turn if it is a suspect.
type Started<'a> = (RunHandle, Option<SuspectTurn<'a>>);

/// Interrupts a run whose driver is dropped.
struct InterruptOnDrop(Control);

impl Dispatcher {
    /// Dispatchers that share `slots` take turns at them. Cancelling `stop` interrupts this one.
    pub fn new(engine: Engine, slots: Slots, stop: &CancellationToken) -> Self {
        let interrupted = stop.child_token();
        let drained = interrupted.child_token();
        let (closed, tasks) = (drained.child_token(), TaskTracker::new());
        Self { engine, slots, claim_timeout: BRIEF_CLAIM, tasks, closed, drained, interrupted }
    }

    /// Waits for a run's other owner however long that takes, rather than report a conflict.
    pub fn waiting_for_owners(self) -> Self {
        Self { claim_timeout: Duration::MAX, ..self }
    }

    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    /// Spawns work that has its slot already. [`Self::idle`] waits for it.
    pub fn spawn(&self, slot: Slot, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(async move {
            work.await;
            drop(slot);
        });
    }

    /// Spawns `work` once a slot is free and the session's earlier runs have left theirs, unless
    /// the slot is dropped or the dispatcher is closed before that.
    pub fn enqueue<F: Future<Output = ()> + Send + 'static>(
        &self,
        session: Option<String>,
        work: impl FnOnce() -> F + Send + 'static,
    ) -> Slot {
        let ((slot, granted), closed) = (self.slots.request(session), self.closed.clone());
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = closed.cancelled() => {}
                // Boxed, so that a queued run holds next to no memory.
                granted = granted => if granted.is_ok() {
                    Box::pin(work()).await;
                }
            }
        });
        slot
    }

    /// Works on a run until it ends, is stopped, or waits for something that has not happened.
    /// After a timer, however short, it is for the caller to wake the run, so that others get a turn.
    /// `None` if the dispatcher was stopped before the run started. `request` must have an id.
    ///
    /// `on_start` is called each time that the run is started. Dropping this interrupts the run.
    pub async fn drive(
        &self,
        request: &RunRequest,
        events: EventMode,
        mut on_start: impl FnMut(&mut RunHandle) + Send,
    ) -> Result<Option<RunSnapshot>> {
        let mut last = None;
        while let Some(stopped) = self.drive_once(request, events, &mut on_start).await? {
            let stopped = last.insert(stopped);
            if self.has_ended_timer(stopped) || !self.can_go_on(request, stopped).await? {
                break;
            }
        }
        Ok(last)
    }

    /// Like [`Self::drive`], until the run first stops.
    pub async fn drive_once(
        &self,
        request: &RunRequest,
        events: EventMode,
        on_start: impl FnOnce(&mut RunHandle) + Send,
    ) -> Result<Option<RunSnapshot>> {
        let Some((mut run, turn)) = Box::pin(self.start(request, events)).await? else {
            return Ok(None);
        };
        on_start(&mut run);
        match turn {
            Some(turn) => Box::pin(turn.cover(self.supervise(run))).await.map(Some),
            None => self.supervise(run).await.map(Some),
        }
    }

    /// Whether the run has stopped to wait for something that has happened by now.
    pub async fn can_go_on(&self, request: &RunRequest, stopped: &RunSnapshot) -> Result<bool> {
        Ok(stopped.status() == Status::Waiting
            && request.resume_policy != ResumePolicy::OnlyNotify
            && !self.engine.ended_waits(&stopped.state).await?.is_empty())
    }

    /// No more runs leave the queue. Those at work go on.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// Requests and calls under way may end, and each run is interrupted before its next request.
    pub fn drain(&self) {
        self.drained.cancel();
    }

    /// Interrupts every run at once.
    pub fn interrupt(&self) {
        self.interrupted.cancel();
    }

    pub fn closed(&self) -> &CancellationToken {
        &self.closed
    }

    pub fn drained(&self) -> &CancellationToken {
        &self.drained
    }

    pub fn interrupted(&self) -> &CancellationToken {
        &self.interrupted
    }

    /// Waits until all that was spawned or enqueued has ended.
    pub async fn idle(&self) {
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// Closes, lets the working runs go on for `grace`, and then interrupts them.
    pub async fn stop(&self, grace: Duration) {
        self.close();
        let _ = timeout(grace, self.idle()).await;
        self.interrupt();
        self.idle().await;
    }

    fn has_ended_timer(&self, stopped: &RunSnapshot) -> bool {
        let now = self.engine.system().now();
        stopped.state.pending.values().any(|(_, pending)| {
            pending.kind == PendingKind::Timer && pending.due_at.is_some_and(|at| at <= now)
        })
    }

    async fn start(&self, request: &RunRequest, events: EventMode) -> Result<Option<Started<'_>>> {
        let (mut watch, mut deadline) = (None, None);
        while !self.drained.is_cancelled() {
            // A start can wait for its session without bound.
            let started = self.interrupted.run_until_cancelled(self.try_start(request, events));
            let conflict = match started.await.transpose() {
                Err(error) if error.kind() == ErrorKind::Conflict => error,
                started => return started.map(Option::flatten),
            };
            let id = self.engine.run_id(request)?;
            let watch = watch.get_or_insert_with(|| RunWatch::new(self.engine.store(), &id));
            let deadline = deadline.get_or_insert_with(|| Box::pin(sleep(self.claim_timeout)));
            tokio::select! {
                biased;
                () = self.drained.cancelled() => {}
                () = deadline => return Err(conflict),
                released = watch.released() => released?,
            }
        }
        Ok(None)
    }

    /// `None` if the dispatcher was drained while the run waited for its turn as a suspect.
    async fn try_start(
        &self,
        request: &RunRequest,
        events: EventMode,
    ) -> Result<Option<Started<'_>>> {
        let engine = &self.engine;
        let claimed = engine.claim(request).await?;
        let verdict = engine.0.suspects.judge(&**engine.kv(), &claimed.id, &claimed.state);
        let verdict = self.drained.run_until_cancelled(verdict).await.transpose()?;
        let turn = match verdict {
            None => return Ok(None),
            Some(Verdict::Run) => None,
            Some(Verdict::RunAlone(turn)) => Some(turn),
            Some(Verdict::SetAside(why)) => {
                tracing::warn!(run_id = %claimed.id, "{why}");
                let run = Box::pin(engine.fail_claimed(claimed, request, Ending::failed(why)));
                return Ok(Some((run.await?, None)));
            }
        };
        Ok(Some((engine.start_claimed(claimed, request, events).await?, turn)))
    }

    async fn supervise(&self, run: RunHandle) -> Result<RunSnapshot> {
        let guard = InterruptOnDrop(run.control());
        let mut stopped = pin!(run.stopped());
        if let Some(stopped) = self.drained.run_until_cancelled(&mut stopped).await {
            return stopped;
        }
        guard.0.drain();
        if let Some(stopped) = self.interrupted.run_until_cancelled(&mut stopped).await {
            return stopped;
        }
        drop(guard);
        stopped.await
    }
}

impl Drop for InterruptOnDrop {
    fn drop(&mut self) {
        // Nothing happens to a run that has stopped.
        self.0.halt(Ending::new(Status::Interrupted));
    }
}
