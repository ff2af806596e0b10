//! What the submitting command and the workers tell each other. All of it is stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::{
    runtime::Gist,
    store::{
        Keyed, Space,
        jetstream::{JetStream, Member, Queue},
    },
    types::{Error, Result, RunId},
};

/// The batches that are open, by id.
pub const ORDERS: Space = Space("order");
/// Each worker's [`Stance`] on an order.
pub const STANCES: Space = Space("stance");
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// A batch that workers should work on. When it goes or changes, they hand its rows back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub batch: String,
    /// New each time that the command starts, and the name of that start's queue.
    pub round: String,
    /// The workflow's name, for the operator.
    pub name: String,
    /// The keys of its workflows: the batch's own, and then any canary.
    pub parcels: Vec<String>,
    pub model: Option<String>,
    pub is_capped: bool,
    pub retries_failed: bool,
}

/// One row to run.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub run: RunId,
    /// Which of the order's parcels runs it.
    pub workflow: usize,
    pub inputs: Map<String, Value>,
}

/// How a row stopped.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub round: String,
    pub gist: Gist,
}

#[derive(Serialize, Deserialize)]
pub struct Stance {
    pub worker: Member,
    /// Why it takes none of the rows. Without this, it may be running some.
    pub refusal: Option<String>,
}

impl Order {
    pub fn queue(&self, store: &JetStream) -> Queue {
        store.queue(&self.round)
    }

    pub fn stance_key(&self, worker: &Member) -> String {
        format!("{}/{worker}", self.round)
    }

    /// The order comes first and goes last, so that a crash leaves no queue that nothing names.
    pub async fn post(&self, store: &JetStream) -> Result<()> {
        (store as &dyn Keyed).put(ORDERS, &self.batch, self).await?;
        self.queue(store).create().await
    }

    pub async fn withdraw(&self, store: &JetStream) -> Result<()> {
        let keyed: &dyn Keyed = store;
        self.queue(store).destroy().await?;
        let posted = keyed.get::<Self>(ORDERS, &self.batch).await?;
        if let Some(posted) = posted.filter(|posted| posted.value == *self) {
            keyed.swap_raw(ORDERS, &self.batch, Some(posted.revision), None).await?;
        }
        // A live worker takes its own stance down, when it has put its rows down.
        let live = store.members().workers().await?;
        for stance in keyed.list::<Stance>(STANCES, &format!("{}/", self.round)).await? {
            if !live.contains(&stance.value.worker) {
                keyed.remove(STANCES, &stance.key).await?;
            }
        }
        Ok(())
    }

    /// The stances of those among `workers` that have taken one.
    pub async fn stances(&self, keyed: &dyn Keyed, workers: &[Member]) -> Result<Vec<Stance>> {
        let stances = keyed.list::<Stance>(STANCES, &format!("{}/", self.round)).await?;
        Ok(stances
            .into_iter()
            .map(|it| it.value)
            .filter(|it| workers.contains(&it.worker))
            .collect())
    }

    /// Waits until no live worker has a row of an order that was withdrawn.
    pub async fn until_left(&self, store: &JetStream) -> Result<()> {
        while !self.stances(store, &store.members().workers().await?).await?.is_empty() {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(())
    }
}

/// Takes down a batch's order, if it has one, and returns it.
pub async fn withdraw(store: &JetStream, batch: &str) -> Result<Option<Order>> {
    let Some(order) = (store as &dyn Keyed).get::<Order>(ORDERS, batch).await? else {
        return Ok(None);
    };
    order.value.withdraw(store).await?;
    Ok(Some(order.value))
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(message).map_err(Error::storage)
}

pub fn decode<T: DeserializeOwned>(message: &[u8]) -> Result<T> {
    serde_json::from_slice(message)
        .map_err(|why| Error::storage(format!("a message in JetStream is damaged: {why}")))
}
