//! One worker's work on one order: from unpacking it to handing its last row back.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tempfile::TempDir;
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    order::{Order, Report, STANCES, Stance, Ticket, decode, encode},
    parcel::{PARCELS, Parcel},
    purse::Teller,
    worker::Worker,
};
use crate::{
    runtime::{Audience, Budget, Footing, Gist, Job, Outcome, Workflow},
    store::jetstream::Delivery,
    types::{Ending, Error, ErrorKind, Obstacle, Result, Status},
};

const LOOK_FOR_ROWS_EVERY: Duration = Duration::from_millis(100);
const MOST_ROWS_AT_ONCE: usize = 64;
/// How long a row that cannot be taken up just now stays out of the queue.
const COME_BACK_AFTER: Duration = Duration::from_secs(1);

struct Shift {
    worker: Worker,
    order: Order,
    workflows: Vec<Workflow>,
    teller: Option<Arc<Teller>>,
    /// Cancelled when the rows are to be handed back.
    ending: CancellationToken,
    /// Cancelled when further rows would only fail as the last one did.
    blocked: CancellationToken,
    _skills: TempDir,
}

/// Works on `order` until `ending`, or says why it cannot and waits for that.
pub async fn work(worker: Worker, order: Order, ending: CancellationToken) -> Result<()> {
    let shift = match Shift::prepare(worker.clone(), order.clone(), ending.clone()).await {
        Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
        prepared => prepared,
    };
    take_stance(&worker, &order, shift.as_ref().err().map(Error::to_string)).await?;
    let served = match shift {
        Ok(shift) => Arc::new(shift).serve().await,
        Err(_) => {
            ending.cancelled().await;
            Ok(())
        }
    };
    let key = order.stance_key(&worker.store.members().me);
    // Others may be waiting for this, and would do so for as long as this worker lives.
    while worker.runtime.keyed().remove(STANCES, &key).await.is_err() {
        tokio::time::sleep(COME_BACK_AFTER).await;
    }
    served
}

async fn take_stance(worker: &Worker, order: &Order, refusal: Option<String>) -> Result<()> {
    let title = format!("batch {} of `{}`", order.batch, order.name);
    (worker.notes)(match &refusal {
        Some(why) => format!("Leaving {title} to other workers: {why}"),
        None => format!("Working on {title}."),
    });
    let stance = Stance { worker: worker.store.members().me.clone(), refusal };
    worker.runtime.keyed().put(STANCES, &order.stance_key(&stance.worker), &stance).await
}

impl Shift {
    async fn prepare(worker: Worker, order: Order, ending: CancellationToken) -> Result<Self> {
        let skills = tempfile::Builder::new().prefix("petasos-skills-").tempdir();
        let skills =
            skills.map_err(|why| Error::invalid(format!("it has no temporary folder: {why}")))?;
        let mut workflows = Vec::new();
        for key in &order.parcels {
            let parcel = worker.runtime.keyed().get::<Parcel>(PARCELS, key).await?;
            let parcel = parcel.ok_or_else(|| Error::invalid("its workflow has expired"))?.value;
            let (allowed, folder) =
                (worker.allowed.clone(), skills.path().join(workflows.len().to_string()));
            let open = tokio::task::spawn_blocking(move || allowed.open(&parcel, &folder));
            workflows.push(open.await.map_err(Error::invalid)??);
        }
        let teller = order
            .is_capped
            .then(|| Arc::new(Teller::new(worker.store.clone(), order.batch.clone())));
        let blocked = ending.child_token();
        let shift = Self { worker, order, workflows, teller, ending, blocked, _skills: skills };
        for workflow in &shift.workflows {
            shift.worker.runtime.check(&shift.job(workflow)).map_err(Error::invalid)?;
        }
        Ok(shift)
    }

    async fn serve(self: Arc<Self>) -> Result<()> {
        let (queue, rows) = (self.order.queue(&self.worker.store), TaskTracker::new());
        // The semaphore is fair, so the orders take turns at the places that come free.
        let places = &self.worker.places;
        while let Some(Ok(first)) =
            self.blocked.run_until_cancelled(places.clone().acquire_owned()).await
        {
            let more = std::iter::from_fn(|| places.clone().try_acquire_owned().ok());
            let free: Vec<_> = [first].into_iter().chain(more).take(MOST_ROWS_AT_ONCE).collect();
            let taken = queue.take(free.len()).await;
            let is_idle = taken.is_empty();
            for (delivery, place) in taken.into_iter().zip(free) {
                rows.spawn(self.clone().see_through(delivery, place));
            }
            if is_idle {
                self.blocked.run_until_cancelled(tokio::time::sleep(LOOK_FOR_ROWS_EVERY)).await;
            }
        }
        rows.close();
        rows.wait().await;
        self.ending.cancelled().await;
        match &self.teller {
            Some(teller) => teller.close().await,
            None => Ok(()),
        }
    }

    async fn see_through(self: Arc<Self>, delivery: Delivery, _place: OwnedSemaphorePermit) {
        let reported = tokio::select! {
            reported = self.run_and_report(&delivery).boxed() => reported,
            never = delivery.keep() => match never {},
        };
        match reported {
            Ok(Status::Interrupted) => delivery.give_back(Duration::ZERO).await,
            Ok(_) => delivery.finish().await,
            Err(error) => {
                tracing::info!(%error, "handing a row back");
                delivery.give_back(COME_BACK_AFTER).await;
            }
        }
    }

    async fn run_and_report(&self, delivery: &Delivery) -> Result<Status> {
        let body = delivery.body().await?.filter(|_| !self.blocked.is_cancelled());
        let Some(body) = body else { return Ok(Status::Interrupted) };
        let ticket: Ticket = decode(&body)?;
        let run = ticket.run.clone();
        let gist = match self.run(ticket).await {
            // It lost its claim or its server, so what it saw is not what the journal says.
            Ok(outcome) if outcome.obstacle == Some(Obstacle::Storage) => {
                return Err(Error::storage(outcome.error().unwrap_or_default()));
            }
            Ok(outcome) if outcome.status() == Status::Interrupted => {
                return Ok(Status::Interrupted);
            }
            // Another worker's key may be good. The batch stops once every worker has refused.
            Ok(outcome) if outcome.obstacle == Some(Obstacle::NoCredit) => {
                self.blocked.cancel();
                take_stance(&self.worker, &self.order, outcome.error().map(String::from)).await?;
                return Ok(Status::Interrupted);
            }
            Ok(outcome) => Gist::of(&outcome)?,
            Err(error) => match error.kind() {
                ErrorKind::Invalid => Gist::unstarted(run.clone(), Ending::failed(error)),
                ErrorKind::Storage => Gist::unstarted(
                    run.clone(),
                    Ending::failed(error).because_of(Obstacle::Storage),
                ),
                _ => return Err(error),
            },
        };
        let Ending { status, obstacle, .. } = gist.ending;
        let report = encode(&Report { round: self.order.round.clone(), gist })?;
        self.worker.store.report(&self.order.batch, &run, &report).await?;
        if obstacle.is_some() {
            self.blocked.cancel();
        }
        Ok(status)
    }

    async fn run(&self, Ticket { run, workflow, inputs }: Ticket) -> Result<Outcome> {
        let workflow = self.workflows.get(workflow);
        let job = self.job(workflow.ok_or_else(|| Error::invalid("the row names no workflow"))?);
        let runtime = &self.worker.runtime;
        let started =
            Box::pin(runtime.launch(Job { inputs, ..job }.id(run.as_str()), Audience::None))
                .await?;
        let wind_down = async {
            self.ending.cancelled().await;
            runtime.wind_down(&run);
            std::future::pending().await
        };
        tokio::select! {
            outcome = started.outcome() => outcome,
            never = wind_down => never,
        }
    }

    fn job(&self, workflow: &Workflow) -> Job {
        let Order { batch, model, retries_failed, .. } = &self.order;
        Job {
            group: Some(batch.clone()),
            model_name: model.clone(),
            budget: Budget(workflow.definition().budget),
            workdir: Some(self.worker.workdir.to_path_buf()),
            shared_cap: self.teller.clone().map(|teller| teller as _),
            footing: if *retries_failed { Footing::Retrying } else { Footing::Given },
            ..workflow.job()
        }
    }
}
