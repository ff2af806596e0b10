//! What all the actors of one run share.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::{Control, desk::Desk, provider::Providers, run::RunMessage, treasury::Treasury};
use crate::{
    state::SharedState,
    store::{Journal, Store},
    tool::{Lender, Workspace},
    types::{Ending, Error, Limits, Obstacle, RunId, Scope, Start, digest},
};

/// Agents are asked to sum up when this share of the time is gone.
const CLOSING_TIME: f64 = 0.9;

pub struct RunContext {
    pub id: RunId,
    pub start: Arc<Start>,
    pub limits: Limits,
    pub attempt: u32,
    pub journal: Arc<Journal>,
    pub state: SharedState,
    pub treasury: Treasury,
    pub desk: Desk,
    pub workspace: Arc<Workspace>,
    pub providers: Providers,
    pub store: Arc<dyn Store>,
    pub control: Control,
    pub actor: ActorRef<RunMessage>,
    pub clock: Clock,
    /// Why the run paused, if not for a person.
    pub pause: OnceLock<Ending>,
    pub tenancies: Tenancies,
    /// The tickets of the attempts that hold a `once` key and are under way in this process.
    pub once_tickets: Mutex<HashSet<String>>,
    pub lender: Lender,
    pub stand_in: Option<Arc<dyn super::StandIn>>,
    pub span: tracing::Span,
}

/// The work cannot go on for now, and has recorded no ending. Starting it again takes it up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Paused;

impl RunContext {
    /// Waits for the journal to be durable, and stops the run if it cannot be.
    pub async fn sync(&self) -> Result<(), Paused> {
        self.journal.sync().await.map_err(|error| self.fail(error))
    }

    /// Stops the run, because its store failed.
    pub fn fail(&self, error: Error) -> Paused {
        self.control.halt(Ending::failed(error).because_of(Obstacle::Storage));
        Paused
    }

    /// A name for something at `scope` that is the same after a crash, and in no other run.
    pub fn key(&self, scope: &Scope, what: &str) -> String {
        digest([&self.start.nonce, scope.as_str(), what])
    }
}

/// The run's time, across resumes.
pub struct Clock {
    pub limit: Option<Duration>,
    pub used_before: Duration,
    pub since: Instant,
}

impl Clock {
    pub fn left(&self) -> Option<Duration> {
        self.limit.map(|limit| limit.saturating_sub(self.used_before + self.since.elapsed()))
    }

    pub fn is_closing_time(&self) -> bool {
        self.limit
            .zip(self.left())
            .is_some_and(|(limit, left)| left <= limit.mul_f64(1.0 - CLOSING_TIME))
    }
}

/// Killing an actor takes a moment. These make its successor, and the run's end, wait for that.
#[derive(Default)]
pub struct Tenancies {
    scopes: Mutex<HashMap<Scope, Arc<tokio::sync::Mutex<()>>>>,
    tenants: TaskTracker,
}

/// Held by a conversation and by each of its workers.
pub struct Tenancy {
    _scope: OwnedMutexGuard<()>,
    _run: TaskTrackerToken,
}

impl Tenancies {
    pub async fn enter(&self, scope: &Scope) -> Arc<Tenancy> {
        let lock = self.scopes.lock().entry(scope.clone()).or_default().clone();
        Arc::new(Tenancy { _run: self.tenants.token(), _scope: lock.lock_owned().await })
    }

    pub async fn vacated(&self) {
        self.tenants.close();
        self.tenants.wait().await;
    }
}
