//! What everyone who uses one model shares.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::{
    actor::Message,
    gate::{Denied, Gate, Ticket},
};
use crate::{
    model::{Attempt, Keys, Resolved},
    policy::{Breaker, BreakerState, Pass, Sizes},
    store::Peers,
    telemetry::models::ModelMetrics,
    wire::{Dialect, FaultClass},
};

/// This many requests that fail one after another open the breaker.
const FAILING_REQUESTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_secs(5);

pub struct Provider {
    pub metrics: ModelMetrics,
    pub learnt: Mutex<Learnt>,
    /// The actor of the moment.
    pub actor: Mutex<Option<ActorRef<Message>>>,
    gate: Mutex<Gate>,
    breaker: Mutex<Breaker>,
    /// Descriptions of one model may differ in their keys.
    keys: Mutex<Vec<Arc<Keys>>>,
    peers: Arc<Peers>,
    /// Also keeps a model in this process alive, as its address is its identity.
    model: Arc<Resolved>,
}

#[derive(Clone, Copy, Default)]
pub struct Learnt {
    pub sizes: Sizes,
    pub dialect: Dialect,
}

/// Leave to send one request. Dropping it frees its place.
pub struct Permit {
    provider: Arc<Provider>,
    pass: Pass,
}

impl Provider {
    pub fn new(model: &Arc<Resolved>, peers: Arc<Peers>) -> Self {
        Self {
            metrics: ModelMetrics::new(Arc::clone(&model.label)),
            learnt: Mutex::default(),
            actor: Mutex::default(),
            gate: Mutex::default(),
            breaker: Mutex::new(Breaker::new(FAILING_REQUESTS, FIRST_PAUSE)),
            keys: Mutex::default(),
            peers,
            model: Arc::clone(model),
        }
    }

    /// Applies a description's limits, and returns the keys that it shares with its like.
    pub fn join(&self, model: &Resolved) -> Arc<Keys> {
        self.gate.lock().limiter.restrict(model.config.rate_limit);
        let mut known = self.keys.lock();
        let same = known.iter().find(|keys| *keys.credentials() == model.credentials).cloned();
        same.unwrap_or_else(|| {
            let keys = Arc::new(Keys::new(model.credentials.clone()));
            known.push(Arc::clone(&keys));
            keys
        })
    }

    /// It applies at once, also to the requests that are waiting.
    pub fn split_limits(&self) {
        self.gate.lock().limiter.split_among(self.peers.count());
        self.wake();
    }

    /// What a request with a permit must also hold, in a fleet.
    pub async fn take_turn(&self) -> Option<DropGuard> {
        let concurrency = self.gate.lock().limiter.concurrency();
        self.peers.take_turn(&self.model.identity, concurrency).await
    }

    pub async fn permit(self: &Arc<Self>, ticket: Ticket) -> Result<Permit, Denied> {
        let now = ticket.ask.since;
        let granted = {
            let mut gate = self.gate.lock();
            if let Some(pass) = gate.try_pass(ticket.ask, Instant::now()) {
                drop(gate);
                self.metrics.waited(Duration::ZERO);
                return Ok(Permit { provider: Arc::clone(self), pass });
            }
            let (grant, granted) = oneshot::channel();
            gate.enqueue(ticket, grant, now);
            granted
        };
        self.wake();
        let permit = granted.await.unwrap_or(Err(Denied::Diverted));
        self.metrics.waited(now.elapsed());
        permit
    }

    /// Gives a permit to every waiter who may go, and says when the next one may.
    pub fn dispatch(self: &Arc<Self>) -> Option<Instant> {
        loop {
            // The lock is released first: a permit that nobody takes is dropped, which needs it.
            let next = self.gate.lock().next(Instant::now());
            match next {
                Ok((pass, grant)) => {
                    _ = grant.send(Ok(Permit { provider: Arc::clone(self), pass }))
                }
                Err(time) => return time,
            }
        }
    }

    /// The end of the pause that a 429 began, if it is still on.
    pub fn pause(&self, now: Instant) -> Option<Instant> {
        self.gate.lock().limiter.pause(now)
    }

    /// False while the breaker is open, except for a caller who is to probe the model.
    pub fn admits(&self, now: Instant) -> bool {
        self.with_breaker(|breaker| breaker.admit(now).is_ok())
    }

    pub fn is_down(&self) -> bool {
        self.breaker.lock().state() != BreakerState::Closed
    }

    /// Changes the breaker. If that opens it, waiters with somewhere else to go are sent there.
    pub fn with_breaker<T>(&self, change: impl FnOnce(&mut Breaker) -> T) -> T {
        let mut breaker = self.breaker.lock();
        let before = breaker.state();
        let result = change(&mut breaker);
        let after = breaker.state();
        if after != before {
            self.metrics.breaker(after);
            if after == BreakerState::Open {
                self.divert();
            }
        }
        result
    }

    /// Sends the waiters who have another model to try back to choose again.
    pub fn divert(&self) {
        self.gate.lock().divert(Instant::now());
    }

    /// While the actor restarts the message is lost, but the new actor looks at the queue first.
    fn wake(&self) {
        if let Some(actor) = &*self.actor.lock() {
            let _ = actor.cast(Message::Dispatch);
        }
    }
}

impl Permit {
    /// Tells the limiter how the request went.
    pub fn report(self, attempt: &Attempt, estimated_tokens: u64) {
        let now = Instant::now();
        let mut gate = self.provider.gate.lock();
        if let Some((quota, at)) = &attempt.quota {
            gate.limiter.observe(self.pass, quota, *at);
        }
        match &attempt.result {
            Ok(reply) => {
                let used = reply.tokens.map_or(estimated_tokens, |tokens| tokens.total());
                gate.limiter.succeeded(self.pass, used);
                gate.last_success = Some(now);
            }
            Err(fault) if fault.class == FaultClass::Throttled => {
                gate.limiter.throttled(self.pass, attempt.retry_after(), now, fastrand::f64());
                gate.divert(now);
            }
            Err(_) => {}
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut gate = self.provider.gate.lock();
        gate.limiter.release();
        if gate.has_waiters() {
            drop(gate);
            self.provider.wake();
        }
    }
}
