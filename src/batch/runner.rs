//! Where rows are run. All else about a batch is the same on one machine and in a fleet.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio_util::sync::CancellationToken;

use super::cap::Cap;
use crate::{
    actors::SharedCap,
    runtime::{Audience, Job, Outcome, Runtime},
    types::{ErrorKind, Event, Money, Result},
};

const LOOK_FOR_RELEASE_EVERY: Duration = Duration::from_millis(250);

pub trait Runner: Send + Sync {
    /// The runtime whose store has the rows' journals and decisions.
    fn journals(&self) -> &Runtime;

    /// How many rows to have in flight, given their mean size.
    fn window(&self, asked: usize, _row_bytes: u64) -> usize {
        asked
    }

    /// Names the place where a batch's journals are; `None` for the home. A row can be taken up
    /// only where it began.
    fn site<'a>(&'a self, _batch: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        std::future::ready(Ok(None)).boxed()
    }

    /// Waits until nothing that an earlier start left running can spend any more.
    fn halt<'a>(&'a self, _batch: &'a str) -> BoxFuture<'a, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }

    /// Called once, before any row and before anything is written. An error refuses the batch.
    fn begin(&self, terms: Terms) -> BoxFuture<'_, Result<()>>;

    /// Runs one row, or takes it up if its id is known, until it ends, waits or `stop` is
    /// cancelled. `None` if it was stopped with nothing to tell. An error stops the batch.
    fn run(&self, row: Job, stop: CancellationToken) -> BoxFuture<'_, Result<Option<Outcome>>>;
}

pub struct Terms {
    /// For each workflow, its rows' job without an id or inputs. Its `group` is the batch's id.
    pub jobs: Vec<Job>,
    pub cap: Option<Money>,
    /// By all the rows so far, as their journals tell it.
    pub spent: Money,
    pub retries_failed: bool,
    /// The id of the batch that wrote to this output before, if this one starts afresh.
    pub replaces: Option<String>,
}

type Listener = Box<dyn Fn(&Event) + Send + Sync>;

/// Runs rows in this process.
pub struct Local {
    runtime: Runtime,
    cap: OnceLock<Arc<dyn SharedCap>>,
    listener: Option<Listener>,
    has_ended_a_row: AtomicBool,
}

impl Local {
    /// `listener` hears the first rows, which are those that wait while a model is downloaded.
    pub fn new(runtime: Runtime, listener: Option<Listener>) -> Self {
        Self { runtime, cap: OnceLock::new(), listener, has_ended_a_row: false.into() }
    }

    async fn run_once(&self, row: Job, stop: &CancellationToken) -> Result<Outcome> {
        let listener =
            self.listener.as_ref().filter(|_| !self.has_ended_a_row.load(Ordering::Relaxed));
        let audience = if listener.is_some() { Audience::Live } else { Audience::None };
        let mut run = Box::pin(self.runtime.launch(row, audience)).await?;
        let events = listener.map(|listener| (listener, run.events()));
        let listen = async {
            let Some((listener, mut events)) = events else { return };
            while let Some(event) = events.next().await {
                listener(&event);
            }
            self.has_ended_a_row.store(true, Ordering::Relaxed);
        };
        tokio::join!(run.outcome_or_interrupt(stop.cancelled()), listen).0
    }
}

impl Runner for Local {
    fn journals(&self) -> &Runtime {
        &self.runtime
    }

    fn begin(&self, Terms { jobs, cap, spent, .. }: Terms) -> BoxFuture<'_, Result<()>> {
        let shared_cap = cap.map(|cap| self.cap.get_or_init(|| Arc::new(Cap::new(cap - spent))));
        let check = |job| self.runtime.check(&Job { shared_cap: shared_cap.cloned(), ..job });
        std::future::ready(jobs.into_iter().try_for_each(check)).boxed()
    }

    fn run(&self, row: Job, stop: CancellationToken) -> BoxFuture<'_, Result<Option<Outcome>>> {
        let row = Job { shared_cap: self.cap.get().cloned(), ..row };
        async move {
            while !stop.is_cancelled() {
                match self.run_once(row.clone(), &stop).await {
                    // Someone has resumed this row by itself.
                    Err(error) if error.kind() == ErrorKind::Conflict => {
                        tokio::time::sleep(LOOK_FOR_RELEASE_EVERY).await;
                    }
                    outcome => return outcome.map(Some),
                }
            }
            Ok(None)
        }
        .boxed()
    }
}
