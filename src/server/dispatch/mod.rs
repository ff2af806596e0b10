//! Sees each accepted run through: queues it, sets it going, and wakes it after a decision or a
//! restart. A run that waits for a person holds no slot and no memory.

mod admit;
mod follow;
mod line;
mod sweep;
mod tickets;

use std::{collections::HashMap, sync::Arc, time::Duration};

pub use admit::{Order, Work};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{line::Line, tickets::Ticket};
use super::Catalog;
use crate::{
    runtime::{
        Events, Runtime,
        queued::{Survey, Tap},
    },
    types::{ErrorKind, Obstacle, Result, RunId, Status},
};

/// A claim that someone took only to look at a run is over this soon.
const CLAIM_AGAIN_AFTER: Duration = Duration::from_millis(25);
const CLAIM_TRIES: usize = 8;

#[derive(Clone, Copy)]
pub struct Capacity {
    /// Runs that work at once.
    pub working: usize,
    /// Further runs that are accepted, to wait for their turn.
    pub queued: usize,
}

#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    runtime: Runtime,
    catalog: Arc<Catalog>,
    capacity: Capacity,
    board: Mutex<Board>,
    tasks: TaskTracker,
    /// Nothing new starts.
    closing: CancellationToken,
    /// What still works is interrupted.
    halting: CancellationToken,
}

/// The runs that this server holds: those in the line.
struct Board {
    line: Line,
    held: HashMap<RunId, Held>,
    /// Requests that have been let in, and whose runs are not yet in the line.
    arriving: usize,
}

struct Held {
    /// Changes each time that the run is set going, and closes when it leaves the line.
    tap: watch::Sender<Option<Tap>>,
    audience: Option<oneshot::Sender<Events>>,
}

impl Dispatcher {
    pub async fn start(
        runtime: Runtime,
        catalog: Arc<Catalog>,
        capacity: Capacity,
    ) -> Result<Self> {
        let board = Board { line: Line::new(capacity.working), held: HashMap::new(), arriving: 0 };
        let (board, (tasks, closing, halting)) = (Mutex::new(board), Default::default());
        let shared = Shared { runtime, catalog, capacity, board, tasks, closing, halting };
        let dispatcher = Self(Arc::new(shared));
        dispatcher.recover().await?;
        tokio::spawn(dispatcher.clone().keep_sweeping());
        Ok(dispatcher)
    }

    /// Lets the working runs go on for `grace`, and then interrupts them.
    pub async fn stop(&self, grace: Duration) {
        self.0.closing.cancel();
        self.0.tasks.close();
        let _ = tokio::time::timeout(grace, self.0.tasks.wait()).await;
        self.0.halting.cancel();
        self.0.tasks.wait().await;
        self.0.board.lock().held.clear();
    }

    /// A run, shown as running if it is in this server's line.
    pub async fn survey(&self, id: &RunId) -> Result<Survey> {
        // Asked first: a run that has left the line has recorded how it stopped.
        let is_held = self.holds(id);
        let survey = self.0.runtime.survey(id).await?;
        let is_due = is_held || (!survey.status().is_finished() && self.holds(id));
        Ok(if is_due { survey.about_to_run() } else { survey })
    }

    pub fn holds(&self, id: &RunId) -> bool {
        self.0.board.lock().held.contains_key(id)
    }

    pub fn is_queued(&self, id: &RunId) -> bool {
        self.0.board.lock().line.is_queued(id)
    }

    pub fn load(&self) -> Capacity {
        let line = &self.0.board.lock().line;
        Capacity { working: line.working(), queued: line.queued() }
    }

    /// Waits until the run has left the line.
    pub async fn released(&self, id: &RunId) {
        if let Some(mut tap) = self.watch(id) {
            while tap.changed().await.is_ok() {}
        }
    }

    pub async fn cancel(&self, id: &RunId) -> Result<()> {
        self.0.runtime.cancel(id.as_str()).await?;
        let mut board = self.0.board.lock();
        if board.line.is_queued(id) {
            self.release(&mut board, id);
        }
        Ok(())
    }

    fn watch(&self, id: &RunId) -> Option<watch::Receiver<Option<Tap>>> {
        self.0.board.lock().held.get(id).map(|held| held.tap.subscribe())
    }

    fn hold(&self, ticket: Ticket, audience: Option<oneshot::Sender<Events>>) {
        let mut board = self.0.board.lock();
        if !self.0.closing.is_cancelled() && board.line.join(&ticket.run, ticket.session) {
            board.held.insert(ticket.run, Held { tap: watch::Sender::new(None), audience });
            self.start_due(&mut board);
        }
    }

    fn release(&self, board: &mut Board, id: &RunId) {
        board.line.leave(id);
        board.held.remove(id);
        self.start_due(board);
    }

    fn start_due(&self, board: &mut Board) {
        while !self.0.closing.is_cancelled()
            && let Some(id) = board.line.call_next()
        {
            let slot = Slot { dispatcher: self.clone(), id };
            self.0.tasks.spawn(async move {
                // The ticket stays, so a later sweep tries again.
                if let Err(error) = slot.dispatcher.drive(&slot.id).await {
                    tracing::warn!(run_id = %slot.id, %error, "cannot work on the run now");
                }
                drop(slot);
            });
        }
    }

    /// Works on a run until it has finished, or waits for a decision that has not been made.
    async fn drive(&self, id: &RunId) -> Result<()> {
        let runtime = &self.0.runtime;
        while let Some(run) = self.0.halting.run_until_cancelled(self.take_up(id)).await {
            let run = run?;
            let interrupt = run.interrupter();
            let mut ending = std::pin::pin!(run.outcome());
            let Some(outcome) = self.0.halting.run_until_cancelled(&mut ending).await else {
                interrupt();
                return ending.await.map(drop);
            };
            let outcome = outcome?;
            if outcome.status().is_finished() && outcome.obstacle != Some(Obstacle::Storage) {
                return tickets::remove(&**runtime.keyed(), id).await;
            }
            if outcome.status() != Status::Waiting || !runtime.survey(id).await?.has_news {
                break;
            }
        }
        Ok(())
    }

    async fn take_up(&self, id: &RunId) -> Result<crate::runtime::Run> {
        let Shared { runtime, catalog, board, .. } = &*self.0;
        let mut tries = 1..CLAIM_TRIES;
        let mut run = loop {
            let history = tickets::history(&**runtime.keyed(), id).await?;
            match runtime.take_up(id, catalog.loaded(), history).await {
                Err(error) if error.kind() == ErrorKind::Conflict && tries.next().is_some() => {
                    tokio::time::sleep(CLAIM_AGAIN_AFTER).await;
                }
                other => break other?,
            }
        };
        if let Some(held) = board.lock().held.get_mut(id) {
            if let Some(audience) = held.audience.take() {
                let _ = audience.send(run.events());
            }
            held.tap.send_replace(run.tap(runtime.store().clone()));
        }
        Ok(run)
    }
}

/// A working run's place in the line, which is given up however its task ends.
struct Slot {
    dispatcher: Dispatcher,
    id: RunId,
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.dispatcher.release(&mut self.dispatcher.0.board.lock(), &self.id);
    }
}
