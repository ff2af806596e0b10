//! The submitting side of a batch: it posts the order, queues rows and hands out their results.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore, oneshot};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Notes, archive,
    order::{self, Order, Ticket, encode},
    parcel::{PARCELS, Parcel},
    purse,
    round::{Round, Stop},
};
use crate::{
    batch::{
        DEFAULT_CONCURRENCY,
        runner::{Runner, Terms},
    },
    runtime::{Gist, Job, Outcome, Runtime, Workflow},
    store::jetstream::JetStream,
    types::{Ending, Error, ErrorKind, Obstacle, Result, RunId},
};

/// Rows that are queued or running, unless the user says otherwise or the rows are large.
pub const DEFAULT_WINDOW: usize = 10_000;
/// The rows in the window are in this process's memory.
const WINDOW_BYTES: u64 = 128 << 20;
const REQUESTS_AT_ONCE: usize = 64;
/// How long an interrupted command tries to learn how far a row has come.
const LAST_LOOK: Duration = Duration::from_millis(2_500);

pub struct Submission {
    /// On the fleet's store.
    runtime: Runtime,
    store: JetStream,
    notes: Notes,
    requests: Semaphore,
    /// The site that the batch's new rows were told.
    site: Mutex<String>,
    open: OnceCell<Open>,
    /// Cancelled if the workers are to go on without this command.
    detached: CancellationToken,
}

struct Open {
    round: Arc<Round>,
    /// The digests of the order's workflows.
    workflows: Vec<String>,
    _collector: AbortOnDropHandle<()>,
}

impl Submission {
    pub fn new(runtime: Runtime, store: JetStream, notes: Notes) -> Self {
        let (site, open, detached) = Default::default();
        let requests = Semaphore::new(REQUESTS_AT_ONCE);
        Self { runtime, store, notes, requests, site, open, detached }
    }

    /// From now on, stopping the batch leaves its queue to the workers. Returns the batch's id.
    pub fn detach(&self) -> Option<&str> {
        self.detached.cancel();
        self.open.get().map(|open| open.round.order.batch.as_str())
    }

    /// Takes the order down. With `keep`, every row has ended, and the batch expires after that.
    pub async fn close(&self, keep: Option<Duration>) -> Result<()> {
        let Some(Open { round, .. }) = self.open.get().filter(|_| !self.detached.is_cancelled())
        else {
            return Ok(());
        };
        round.order.withdraw(&self.store).await?;
        let Some(keep) = keep else { return Ok(()) };
        archive::finish(&self.store, &round.order.batch, keep).await?;
        archive::expire(&self.store).await
    }

    async fn post(&self, terms: Terms) -> Result<Open> {
        let first = terms.jobs.first().ok_or_else(|| Error::invalid("there is no workflow"))?;
        let (batch, keyed) = (first.group.clone().unwrap_or_default(), self.runtime.keyed());
        let workflows: Vec<Workflow> =
            terms.jobs.iter().filter_map(Job::workflow).cloned().collect();
        let parcels = self.pack(workflows.clone()).await?;
        if let Some(replaced) = &terms.replaces {
            self.halt(replaced).await?;
            archive::finish(&self.store, replaced, Duration::ZERO).await?;
        }
        let site = self.site.lock().clone();
        archive::reopen(&self.store, &batch, site).await?;
        order::withdraw(&self.store, &batch).await?;
        let mut keys = Vec::new();
        for parcel in parcels {
            keys.push(format!("{batch}/{}", parcel.identity));
            keyed.put(PARCELS, &keys[keys.len() - 1], &parcel).await?;
        }
        if let Some(cap) = terms.cap {
            purse::set_cap(&**keyed, &batch, cap, terms.spent).await?;
        }
        let order = Order {
            batch,
            round: format!("{:016x}", fastrand::u64(..)),
            name: workflows.first().map(|it| it.name().into()).unwrap_or_default(),
            parcels: keys,
            model: first.model_name.clone(),
            is_capped: terms.cap.is_some(),
            retries_failed: terms.retries_failed,
        };
        let results = self.store.results(&order.batch).await?;
        order.post(&self.store).await?;
        let round = Arc::new(Round::new(self.store.clone(), order, self.notes.clone()));
        let collector = tokio::spawn(round.clone().collect(results));
        let workflows = workflows.iter().map(|it| it.snapshot().1.clone()).collect();
        Ok(Open { round, workflows, _collector: AbortOnDropHandle::new(collector) })
    }

    async fn pack(&self, workflows: Vec<Workflow>) -> Result<Vec<Parcel>> {
        for workflow in workflows.iter().filter(|it| it.definition().has_written_secrets()) {
            (self.notes)(format!(
                "note: keys and headers that `{}` writes out are not sent to the workers. Write \
                 `${{VARIABLE}}`, and set it on each of them",
                workflow.name()
            ));
        }
        let pack = move || {
            workflows.iter().try_for_each(|it| crate::tool::check(it.definition()))?;
            workflows.iter().map(Parcel::pack).collect()
        };
        tokio::task::spawn_blocking(pack).await.map_err(Error::failed)?
    }

    async fn submit(&self, open: &Open, row: Job) -> Result<Option<Outcome>> {
        let digest = row.workflow().map(|workflow| &workflow.snapshot().1);
        let workflow = open.workflows.iter().position(|it| Some(it) == digest).unwrap_or_default();
        let run = RunId::parse(row.id.as_deref().unwrap_or_default())?;
        let ticket = encode(&Ticket { run: run.clone(), workflow, inputs: row.inputs })?;
        let (round, (answer, answered)) = (&open.round, oneshot::channel());
        round.expect(run.clone(), answer);
        let queue = async {
            loop {
                let turn = self.requests.acquire().await;
                if let Err(error) = round.order.queue(&self.store).push(&ticket).await {
                    return error;
                }
                drop(turn);
                round.lost_rows().await;
            }
        };
        tokio::select! {
            biased;
            Ok(outcome) = answered => Ok(Some(outcome)),
            stop = round.stopped() => self.last_look(&run, stop).await,
            error = round.closing.run_until_cancelled(queue).then(or_never) => Err(error),
        }
    }

    /// What the journal says of a row whose result had not come when the round stopped.
    async fn last_look(&self, run: &RunId, stop: Stop) -> Result<Option<Outcome>> {
        let cause = match &stop {
            Stop::Failed(error) if error.kind() == ErrorKind::Storage => return Err(error.clone()),
            Stop::Failed(error) => Some(Ending::failed(error).because_of(Obstacle::Storage)),
            Stop::Blocked(ending) => Some(ending.clone()),
            Stop::Interrupted => None,
        };
        let _turn = self.requests.acquire().await;
        match (self.runtime.outcome(run.as_str()).await, cause, stop) {
            (Ok(outcome), None, _) => Ok(Some(outcome)),
            (Ok(outcome), Some(cause), _) => {
                Ok(Some(Gist::of(&outcome)?.stopped_by(&cause).into_outcome()))
            }
            (Err(error), ..) if error.kind() != ErrorKind::NotFound => Err(error),
            (_, _, Stop::Failed(error)) => Err(error),
            _ => Ok(None),
        }
    }
}

impl Runner for Submission {
    fn journals(&self) -> &Runtime {
        &self.runtime
    }

    fn window(&self, asked: usize, row_bytes: u64) -> usize {
        let fitting = usize::try_from(WINDOW_BYTES / row_bytes.max(1)).unwrap_or(usize::MAX);
        asked.min(fitting.max(DEFAULT_CONCURRENCY))
    }

    fn site<'a>(&'a self, batch: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        async move {
            let site = archive::site(&self.store, batch).await?;
            self.site.lock().clone_from(&site);
            Ok(Some(site))
        }
        .boxed()
    }

    fn halt<'a>(&'a self, batch: &'a str) -> BoxFuture<'a, Result<()>> {
        async move {
            match order::withdraw(&self.store, batch).await? {
                Some(order) => order.until_left(&self.store).await,
                None => Ok(()),
            }
        }
        .boxed()
    }

    fn begin(&self, terms: Terms) -> BoxFuture<'_, Result<()>> {
        async move { self.open.get_or_try_init(|| self.post(terms)).await.map(drop) }.boxed()
    }

    fn run(&self, row: Job, stop: CancellationToken) -> BoxFuture<'_, Result<Option<Outcome>>> {
        async move {
            let open = self.open.get().ok_or_else(|| Error::failed("the batch has not begun"))?;
            let give_up = async {
                stop.cancelled().await;
                if !self.detached.is_cancelled() {
                    open.round.stop(Stop::Interrupted);
                    tokio::time::sleep(LAST_LOOK).await;
                }
            };
            tokio::select! {
                biased;
                () = give_up => Ok(None),
                outcome = self.submit(open, row) => outcome,
            }
        }
        .boxed()
    }
}

async fn or_never<T>(value: Option<T>) -> T {
    match value {
        Some(value) => value,
        None => std::future::pending().await,
    }
}
