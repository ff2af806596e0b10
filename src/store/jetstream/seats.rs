//! Seats that workers take in turns: one stored line for each name, whose first tickets are seated.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{JetStream, Member};
use crate::{
    store::{Keyed, Space, Usher},
    types::{Result, digest},
};

const LINES: Space = Space("line");
const LOOK_EVERY: Duration = Duration::from_millis(25);
const LOOKS_BETWEEN_ROLL_CALLS: u32 = 40;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Ticket {
    worker: Member,
    number: u64,
}

struct Place {
    store: JetStream,
    key: String,
    seats: usize,
    ticket: Ticket,
}

impl Usher for JetStream {
    fn seat(&self, name: &str, count: u32) -> BoxFuture<'static, DropGuard> {
        let ticket = Ticket { worker: self.members().me.clone(), number: fastrand::u64(..) };
        let place =
            Place { store: self.clone(), key: digest([name]), seats: count as usize, ticket };
        let (leaving, (seated, is_seated)) = (CancellationToken::new(), oneshot::channel());
        let guard = leaving.clone().drop_guard();
        // A task of its own is never cut off in mid-write, which could leave the ticket in line.
        tokio::spawn(place.keep(seated, leaving));
        is_seated.map(|_| guard).boxed()
    }
}

impl Place {
    /// It outlasts an outage, in which the run's own journal fails and stops the caller.
    async fn keep(self, seated: oneshot::Sender<()>, leaving: CancellationToken) {
        let mut looks = 0;
        while !leaving.is_cancelled() {
            looks += 1;
            match self.is_seated(looks).await {
                Ok(true) => break,
                Ok(false) => tokio::time::sleep(LOOK_EVERY).await,
                Err(_) => tokio::time::sleep(TRY_AGAIN_AFTER).await,
            }
        }
        let _ = seated.send(());
        leaving.cancelled().await;
        while self.edit(|line| line.retain(|it| *it != self.ticket)).await.is_err() {
            tokio::time::sleep(TRY_AGAIN_AFTER).await;
        }
    }

    /// Joins the line if need be, and now and then clears it of dead workers.
    async fn is_seated(&self, looks: u32) -> Result<bool> {
        let living = match looks % LOOKS_BETWEEN_ROLL_CALLS {
            0 => Some(self.store.members().workers().await?),
            _ => None,
        };
        let line = self.edit(|line| {
            line.retain(|it| living.as_ref().is_none_or(|living| living.contains(&it.worker)));
            if !line.contains(&self.ticket) {
                line.push(self.ticket.clone());
            }
        });
        Ok(line.await?.iter().take(self.seats).any(|it| *it == self.ticket))
    }

    async fn edit(&self, change: impl Fn(&mut Vec<Ticket>)) -> Result<Vec<Ticket>> {
        let keyed: &dyn Keyed = &self.store;
        loop {
            let stored = keyed.get::<Vec<Ticket>>(LINES, &self.key).await?;
            let (before, revision) = stored.map(|it| (it.value, it.revision)).unzip();
            let before = before.unwrap_or_default();
            let mut line = before.clone();
            change(&mut line);
            if line == before || keyed.swap(LINES, &self.key, revision, &line).await? {
                return Ok(line);
            }
        }
    }
}
