//! A worker: it follows the open orders and the size of the fleet, and has a shift for each order.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::{sync::Semaphore, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{
    Notes, archive,
    order::{ORDERS, Order},
    parcel::Parcel,
    shift,
};
use crate::{
    runtime::{Runtime, Workflow},
    store::{Keyed, Usher, jetstream::JetStream},
    telemetry,
    types::{Error, Result},
};

const LOOK_EVERY: Duration = Duration::from_millis(300);
const MEASURE_QUEUE_EVERY: Duration = Duration::from_secs(2);
const EXPIRE_EVERY: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub struct Worker {
    pub(super) runtime: Runtime,
    pub(super) store: JetStream,
    pub(super) allowed: Allowed,
    /// One for each row that may run at a time.
    pub(super) places: Arc<Semaphore>,
    pub(super) workdir: Arc<Path>,
    pub(super) notes: Notes,
}

/// The workflows that a worker runs.
#[derive(Clone)]
pub enum Allowed {
    Any,
    /// By their parcels' identities.
    Only(Arc<HashMap<String, Workflow>>),
}

struct Engagement {
    round: String,
    ending: CancellationToken,
    task: JoinHandle<()>,
}

impl Allowed {
    /// With no files, any workflow. Blocks.
    pub fn load(files: &[PathBuf]) -> Result<Self> {
        let load = |file| {
            let workflow = Workflow::load(file)?;
            Ok((Parcel::pack(&workflow)?.identity, workflow))
        };
        let known: HashMap<_, _> = files.iter().map(load).collect::<Result<_>>()?;
        Ok(if files.is_empty() { Self::Any } else { Self::Only(Arc::new(known)) })
    }

    /// A restricted worker runs its own copy, so nothing rests on what the parcel says of itself.
    pub(super) fn open(&self, parcel: &Parcel, skills: &Path) -> Result<Workflow> {
        match self {
            Self::Any => parcel.unpack(skills),
            Self::Only(known) => known.get(&parcel.identity).cloned().ok_or_else(|| {
                Error::invalid("the workflow differs, in its name or its content, from each that `--allow` names")
            }),
        }
    }
}

impl Worker {
    /// `runtime` must keep its journals in `store`.
    pub fn new(
        runtime: Runtime,
        store: JetStream,
        allowed: Allowed,
        concurrency: usize,
        workdir: &Path,
        notes: Notes,
    ) -> Self {
        let places = Arc::new(Semaphore::new(concurrency.min(Semaphore::MAX_PERMITS)));
        Self { runtime, store, allowed, places, workdir: workdir.into(), notes }
    }

    /// Works until `draining` is cancelled, and returns when every row has been handed back.
    pub async fn serve(&self, draining: &CancellationToken) -> Result<()> {
        self.store.members().join().await?;
        let mut shifts = HashMap::new();
        let work = async {
            // The others must have given up this worker's share of the rate limits first.
            tokio::time::sleep(LOOK_EVERY * 2).await;
            loop {
                let followed = self.follow_orders(&mut shifts, draining).await;
                self.pause(followed, LOOK_EVERY).await;
            }
        };
        let measure = async {
            loop {
                self.pause(measure(&self.store).await, MEASURE_QUEUE_EVERY).await;
            }
        };
        let expire = async {
            loop {
                self.pause(archive::expire(&self.store).await, EXPIRE_EVERY).await;
            }
        };
        draining.run_until_cancelled(async { tokio::join!(work, measure, expire) }).await;
        for shift in shifts.into_values() {
            let _ = shift.task.await;
        }
        Ok(())
    }

    async fn follow_orders(
        &self,
        shifts: &mut HashMap<String, Engagement>,
        draining: &CancellationToken,
    ) -> Result<()> {
        let workers = self.store.members().workers().await?.len();
        let usher: Arc<dyn Usher> = Arc::new(self.store.clone());
        self.runtime.share_limits(workers.try_into().unwrap_or(u32::MAX), &usher);
        let orders = self.runtime.keyed().list::<Order>(ORDERS, "").await?;
        for shift in shifts.values() {
            if orders.iter().all(|order| order.value.round != shift.round) {
                shift.ending.cancel();
            }
        }
        // A batch's next round waits for the last one's shift, as they share an account.
        shifts.retain(|_, shift| !shift.task.is_finished());
        for order in orders {
            shifts.entry(order.key).or_insert_with(|| self.engage(order.value, draining));
        }
        Ok(())
    }

    fn engage(&self, order: Order, draining: &CancellationToken) -> Engagement {
        let (round, ending, notes) =
            (order.round.clone(), draining.child_token(), self.notes.clone());
        let work = shift::work(self.clone(), order, ending.clone());
        let task = tokio::spawn(async move {
            if let Err(error) = work.await {
                notes(format!("warning: {error}"));
            }
        });
        Engagement { round, ending, task }
    }

    /// A worker outlasts any outage: it says what failed, and tries again.
    async fn pause(&self, outcome: Result<()>, time: Duration) {
        if let Err(error) = outcome {
            (self.notes)(format!("warning: {error}"));
            tokio::time::sleep(MEASURE_QUEUE_EVERY).await;
        }
        tokio::time::sleep(time).await;
    }
}

/// Sets the gauges of the fleet.
pub(super) async fn measure(store: &JetStream) -> Result<()> {
    let (keyed, mut queued): (&dyn Keyed, _) = (store, 0);
    for order in keyed.list::<Order>(ORDERS, "").await? {
        queued += order.value.queue(store).depth().await?.unwrap_or_default().waiting;
    }
    telemetry::fleet::count_queued(queued);
    telemetry::fleet::count_workers(store.members().workers().await?.len());
    Ok(())
}
