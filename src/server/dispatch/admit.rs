//! Letting a request in: the bound on the queue, idempotency keys, and the choice of a canary.

use axum::http::StatusCode;
use serde_json::{Map, Value};
use tokio::sync::oneshot;

use super::{Capacity, Dispatcher, Shared, Ticket, tickets};
use crate::{
    runtime::{Events, Job, Message},
    server::http::Refusal,
    types::{Error, RunId, Status, digest},
};

pub struct Order {
    pub workflow: String,
    pub work: Work,
    pub inputs: Map<String, Value>,
    /// The same key is the same run.
    pub key: Option<String>,
    /// Is sent the run's events, with every piece of every reply, if this order starts it.
    pub audience: Option<oneshot::Sender<Events>>,
}

pub enum Work {
    Steps { session: Option<String> },
    Turn { agent: String, history: Vec<Message>, prompt: String },
}

impl Dispatcher {
    /// Returns once the run is durable. If this future is dropped, the order still stands.
    pub async fn submit(&self, order: Order) -> Result<RunId, Refusal> {
        let dispatcher = self.clone();
        let admitted = tokio::spawn(async move { dispatcher.admit(order).await });
        admitted.await.map_err(Error::failed)?
    }

    async fn admit(&self, order: Order) -> Result<RunId, Refusal> {
        let Shared { runtime, catalog, .. } = &*self.0;
        let Order { workflow, work, inputs, key, audience } = order;
        let offer = catalog.offer(&workflow)?;
        let id = RunId::parse(&match &key {
            Some(key) => format!("{:.24}", digest(["idempotency key", key])),
            None => format!("{:016x}", fastrand::u64(..)),
        })?;
        let (job, name) = match work {
            Work::Steps { session } => {
                // A customer stays on one side of a canary, since the history is that side's.
                let (chosen, name) = offer.choose(session.as_deref().unwrap_or(id.as_str()), None);
                (Job { session, ..chosen.job() }, name)
            }
            Work::Turn { agent, history, prompt } => {
                let (chosen, name) = offer.choose(id.as_str(), Some(&agent));
                (chosen.ask(agent, prompt).history(history), name)
            }
        };
        let job = catalog.on_terms(Job { inputs, ..job });
        let seat = Seat::take(self);
        if let Err(refusal) = &seat
            && (key.is_none() || runtime.entries(&id).await.is_err())
        {
            return Err(refusal.clone());
        }
        runtime.enlist(&id, &name, &job, |name| offer.goes_by(name)).await?;
        // A repeat adds the ticket too, in case a crash came between the run and its ticket.
        let is_due = key.is_none()
            || (!self.holds(&id)
                && matches!(
                    runtime.survey(&id).await?.status(),
                    Status::Interrupted | Status::Running
                ));
        if is_due {
            let ticket = Ticket::new(id.clone(), &workflow, job.session);
            tickets::add(&**runtime.keyed(), &ticket, &job.history).await?;
            self.hold(ticket, audience);
        }
        Ok(id)
    }
}

/// Room in the line, kept while a run is being recorded.
struct Seat<'a>(&'a Dispatcher);

impl<'a> Seat<'a> {
    fn take(dispatcher: &'a Dispatcher) -> Result<Self, Refusal> {
        if dispatcher.0.closing.is_cancelled() {
            return Err(Refusal::stopping());
        }
        let Capacity { working, queued } = dispatcher.0.capacity;
        let mut board = dispatcher.0.board.lock();
        if board.held.len() + board.arriving >= working.saturating_add(queued) {
            let why = format!(
                "the server is full, with {working} runs at work and {queued} queued at most. Try \
                 again soon, or raise --concurrency or --queue"
            );
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "queue_full", why));
        }
        board.arriving += 1;
        Ok(Self(dispatcher))
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.0.board.lock().arriving -= 1;
    }
}
