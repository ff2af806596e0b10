//! The queue in front of one model's limiter.
//!
//! Conversations under way go before new ones, and otherwise the longest waiter goes first.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::state::Permit;
use crate::policy::{Ask, Limiter, Pass, Wait};

/// How long a request waits for a throttled model that serves nobody.
pub const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Gate {
    pub limiter: Limiter,
    pub last_success: Option<Instant>,
    queue: BTreeMap<(Priority, Instant, u64), Waiter>,
    arrivals: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    UnderWay,
    New,
}

#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub ask: Ask,
    pub priority: Priority,
    /// When the request first asked this model, so that a retry keeps its place.
    pub first_asked: Instant,
    pub has_alternative: bool,
}

/// Why a request was sent away without a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denied {
    /// The model became unwell meanwhile, and the request has others to try.
    Diverted,
    OutOfPatience,
}

pub type Grant = oneshot::Sender<Result<Permit, Denied>>;

struct Waiter {
    ticket: Ticket,
    grant: Grant,
}

impl Gate {
    pub fn has_waiters(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Lets a request straight through if nobody is ahead of it.
    pub fn try_pass(&mut self, ask: Ask, now: Instant) -> Option<Pass> {
        if self.has_waiters() { None } else { self.limiter.admit(ask, now).ok() }
    }

    pub fn enqueue(&mut self, ticket: Ticket, grant: Grant, now: Instant) {
        if self.deadline_check(now)(&ticket) {
            let _ = grant.send(Err(Denied::OutOfPatience));
            return;
        }
        self.arrivals += 1;
        let place = (ticket.priority, ticket.first_asked, self.arrivals);
        self.queue.insert(place, Waiter { ticket, grant });
    }

    /// The next waiter that may go. `Err(None)` means that only a release or an arrival can help.
    pub fn next(&mut self, now: Instant) -> Result<(Pass, Grant), Option<Instant>> {
        loop {
            let first = self.queue.first_entry().ok_or(None)?;
            if first.get().grant.is_closed() {
                first.remove();
                continue;
            }
            return match self.limiter.admit(first.get().ticket.ask, now) {
                Ok(pass) => Ok((pass, first.remove().grant)),
                Err(Wait::Until(time)) => Err(Some(time)),
                Err(Wait::ForRelease) => Err(None),
            };
        }
    }

    /// After the model was throttled or found dead, sends away those who should wait no longer.
    pub fn divert(&mut self, now: Instant) {
        let is_hopeless = self.deadline_check(now);
        let leaving = |_: &_, it: &mut Waiter| it.ticket.has_alternative || is_hopeless(&it.ticket);
        for (_, Waiter { ticket, grant }) in self.queue.extract_if(.., leaving) {
            let why = if is_hopeless(&ticket) { Denied::OutOfPatience } else { Denied::Diverted };
            let _ = grant.send(Err(why));
        }
    }

    /// Tells whether the pause outlasts a ticket's patience.
    fn deadline_check(&self, now: Instant) -> impl Fn(&Ticket) -> bool + use<> {
        let (pause, last_success) = (self.limiter.pause(now), self.last_success);
        move |ticket| {
            let since = last_success.map_or(ticket.first_asked, |it| it.max(ticket.first_asked));
            pause.is_some_and(|until| until > since + PATIENCE)
        }
    }
}
