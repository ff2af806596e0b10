//! The stored list of the runs that a server has accepted and not yet seen finish.

use serde::{Deserialize, Serialize};

use crate::{
    runtime::Message,
    store::{Keyed, Space},
    types::{Error, Result, RunId},
};

const TICKETS: Space = Space("served");
/// Apart from the tickets, which are listed often.
const HISTORIES: Space = Space("served-history");
const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    version: u32,
    pub run: RunId,
    /// Any server that offers a workflow of this name takes the run up.
    pub workflow: String,
    pub session: Option<String>,
    /// Microseconds since 1970, to keep a session's order across a restart.
    accepted_at: i64,
}

impl Ticket {
    pub fn new(run: RunId, workflow: &str, session: Option<String>) -> Self {
        let accepted_at = jiff::Timestamp::now().as_microsecond();
        Self { version: VERSION, run, workflow: workflow.into(), session, accepted_at }
    }
}

/// `history` is what the run's conversation continues; the journal has it only once that opens.
pub async fn add(keyed: &dyn Keyed, ticket: &Ticket, history: &[Message]) -> Result<()> {
    if !history.is_empty() {
        keyed.put(HISTORIES, ticket.run.as_str(), &history).await?;
    }
    keyed.swap(TICKETS, ticket.run.as_str(), None, ticket).await.map(drop)
}

pub async fn remove(keyed: &dyn Keyed, run: &RunId) -> Result<()> {
    let (history, ticket) =
        (keyed.remove(HISTORIES, run.as_str()), keyed.remove(TICKETS, run.as_str()));
    tokio::try_join!(biased; history, ticket).map(drop)
}

pub async fn find(keyed: &dyn Keyed, run: &RunId) -> Result<Option<Ticket>> {
    Ok(keyed.get(TICKETS, run.as_str()).await?.map(|stored| stored.value))
}

pub async fn history(keyed: &dyn Keyed, run: &RunId) -> Result<Vec<Message>> {
    Ok(keyed.get(HISTORIES, run.as_str()).await?.map(|stored| stored.value).unwrap_or_default())
}

/// Oldest first.
pub async fn all(keyed: &dyn Keyed) -> Result<Vec<Ticket>> {
    let stored = keyed.list::<Ticket>(TICKETS, "").await?;
    let mut tickets: Vec<Ticket> = stored.into_iter().map(|stored| stored.value).collect();
    if let Some(Ticket { run, .. }) = tickets.iter().find(|ticket| ticket.version > VERSION) {
        return Err(Error::storage(format!(
            "a newer version of Petasos accepted run {run}. Upgrade this one"
        )));
    }
    tickets.sort_by_key(|ticket| ticket.accepted_at);
    Ok(tickets)
}
