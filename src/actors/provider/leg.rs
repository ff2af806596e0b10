//! One request's dealings with one model: its attempts, and the remedy for each failure.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tracing::Instrument;

use super::{
    Target,
    gate::{Denied, PATIENCE, Priority, Ticket},
    state::Provider,
};
use crate::{
    model::{Key, Keys, Model, OnDelta, Resolved},
    policy::{Ask, Breaker, Remedy, Tries, backoff, lower_cap, window_below},
    types::{Message, Prompt, Reply},
    wire::{Fault, FaultClass},
};

/// A server's `Retry-After` on a passing fault is obeyed up to this.
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(60);

pub struct Leg {
    pub model: Model,
    pub provider: Arc<Provider>,
    /// Why this request has given up on the model.
    pub spent: Option<Fault>,
    resolved: Arc<Resolved>,
    keys: Arc<Keys>,
    refused_keys: Vec<usize>,
    tries: Tries,
    first_asked: Option<Instant>,
    /// Limits that hold for this request alone.
    window: Option<u64>,
    output_cap: Option<u64>,
    last: LastAttempt,
    last_throttle: Option<String>,
}

/// What the remedies need to know of the attempt that failed.
#[derive(Default)]
struct LastAttempt {
    denied: Option<Denied>,
    estimated_tokens: u64,
    max_tokens: Option<u64>,
    slot: usize,
    key: Option<Key>,
    had_reasoning: bool,
    taught_dialect: bool,
    retry_after: Option<Duration>,
}

/// What one model calls for after a failure.
pub enum Step {
    Again,
    /// Go to a healthy model if there is one; else send again after this long.
    Elsewhere(Duration),
    AgainAfter(Duration),
    Shrink,
    DropReasoning,
    Spent,
}

impl Leg {
    pub fn new(model: Model, provider: Arc<Provider>, resolved: Arc<Resolved>) -> Self {
        Self {
            keys: provider.join(&resolved),
            tries: Tries::new(resolved.config.retries),
            model,
            provider,
            resolved,
            spent: None,
            refused_keys: Vec::new(),
            first_asked: None,
            window: None,
            output_cap: None,
            last: LastAttempt::default(),
            last_throttle: None,
        }
    }

    pub fn target(&self) -> Target {
        let sizes = self.provider.learnt.lock().sizes;
        let output_ceiling = sizes.output_ceiling().into_iter().chain(self.output_cap).min();
        Target {
            model: self.model.clone(),
            window: sizes.window(self.resolved.window).min(self.window.unwrap_or(u64::MAX)),
            max_tokens: capped(self.resolved.config.output_cap(), output_ceiling),
            output_ceiling,
            needs_max_tokens: self.resolved.needs_max_tokens(),
        }
    }

    /// If this says yes to a model whose breaker is open, the caller is its probe.
    pub fn is_healthy(&self, now: Instant) -> bool {
        self.spent.is_none()
            && self.keys.has_fresh_key(now)
            && self.provider.pause(now).is_none()
            && self.provider.admits(now)
    }

    pub async fn attempt(
        &mut self,
        mut prompt: Prompt<'_>,
        ask: Ask,
        has_alternative: bool,
        on_delta: OnDelta<'_>,
    ) -> Result<Reply, Fault> {
        let under_way = prompt.messages.iter().any(|it| matches!(it, Message::Assistant(_)));
        let priority = if under_way { Priority::UnderWay } else { Priority::New };
        let first_asked = *self.first_asked.get_or_insert(ask.since);
        self.last = LastAttempt { estimated_tokens: ask.tokens, ..LastAttempt::default() };
        let ticket = Ticket { ask, priority, first_asked, has_alternative };
        let permit = self.provider.permit(ticket).await.map_err(|denied| self.denied(denied))?;
        let _turn = self.provider.take_turn().await;

        let learnt = *self.provider.learnt.lock();
        prompt.max_tokens = capped(prompt.max_tokens, learnt.sizes.output_ceiling());
        prompt.max_tokens = capped(prompt.max_tokens, self.output_cap);
        self.last.max_tokens = prompt.max_tokens;
        self.last.slot = self.keys.pick(&self.refused_keys, Instant::now()).unwrap_or(0);
        self.last.key = self.keys.key(self.last.slot).await?;

        let request = self.provider.metrics.request(self.resolved.provider(), prompt.max_tokens);
        let attempt =
            self.resolved.attempt(prompt, self.last.key.as_ref(), learnt.dialect, on_delta);
        let attempt = attempt.instrument(request.span()).await;
        match &attempt.result {
            Ok(reply) => {
                request.replied(reply, self.model.pricing());
                self.keys.worked(self.last.slot);
                self.provider.with_breaker(Breaker::succeed);
                self.provider.learnt.lock().sizes.accepted(ask.tokens);
            }
            Err(fault) => {
                request.failed(fault);
                self.last.had_reasoning = prompt.messages.iter().any(has_reasoning);
                self.last.retry_after = attempt.retry_after();
            }
        }
        if let Some(dialect) = attempt.better_dialect {
            let mut learnt = self.provider.learnt.lock();
            learnt.dialect = learnt.dialect.union(dialect);
            self.last.taught_dialect = true;
        }
        permit.report(&attempt, ask.tokens);
        attempt.result
    }

    /// The table of remedies. Each has its own count of tries.
    pub async fn remedy(&mut self, fault: &Fault) -> Step {
        match self.last.denied {
            Some(Denied::Diverted) => return Step::Elsewhere(Duration::ZERO),
            Some(Denied::OutOfPatience) => return Step::Spent,
            None if self.last.taught_dialect => return Step::Again,
            None => {}
        }
        match fault.class {
            FaultClass::Transient => self.retry(),
            FaultClass::Throttled => {
                self.last_throttle = Some(fault.message.clone());
                Step::Elsewhere(Duration::ZERO)
            }
            FaultClass::Unauthorized if self.refresh_key().await => Step::Again,
            FaultClass::Unauthorized | FaultClass::NoCredit => self.next_key(),
            FaultClass::Overflow { window } => self.shrink(window),
            FaultClass::OutputCap { ceiling } => self.lower_cap(ceiling),
            FaultClass::Crowded { window, room } => self.make_room(window, room),
            FaultClass::StaleReasoning if self.last.had_reasoning => {
                self.if_tries_left(Remedy::DropReasoning, Step::DropReasoning)
            }
            FaultClass::Empty => self.if_tries_left(Remedy::AskAgain, Step::Again),
            FaultClass::StaleReasoning | FaultClass::Rejected => Step::Spent,
        }
    }

    /// The breaker counts a request once, so that its own retries do not cut themselves short.
    fn retry(&mut self) -> Step {
        let (now, failures) = (Instant::now(), self.tries.used(Remedy::Retry));
        if !self.tries.take(Remedy::Retry) {
            self.provider.with_breaker(|breaker| breaker.trip(now));
            return Step::Spent;
        }
        if failures == 0 {
            self.provider.with_breaker(|breaker| breaker.fail(now));
        }
        let asked = self.last.retry_after.unwrap_or_default().min(LONGEST_RETRY_WAIT);
        let wait = backoff(failures, fastrand::f64()).max(asked);
        if self.provider.is_down() { Step::Elsewhere(wait) } else { Step::AgainAfter(wait) }
    }

    async fn refresh_key(&mut self) -> bool {
        let Some(key) = &self.last.key else { return false };
        let refreshed = self.tries.used(Remedy::RefreshKey) == 0
            && self.keys.refresh(self.last.slot, key).await;
        refreshed && self.tries.take(Remedy::RefreshKey)
    }

    fn next_key(&mut self) -> Step {
        let now = Instant::now();
        self.keys.refused(self.last.slot, now);
        self.refused_keys.push(self.last.slot);
        if !self.keys.has_fresh_key(now) {
            self.provider.divert();
        }
        self.keys.pick(&self.refused_keys, now).map_or(Step::Spent, |_| Step::Again)
    }

    fn shrink(&mut self, named: Option<u64>) -> Step {
        let refused = self.last.estimated_tokens;
        self.provider.learnt.lock().sizes.overflowed(refused, named);
        // If the size is no news, the estimate of the prompt was too low.
        if named.is_none() || self.tries.used(Remedy::Shrink) > 0 {
            self.window = Some(window_below(refused));
        }
        self.if_tries_left(Remedy::Shrink, Step::Shrink)
    }

    fn lower_cap(&mut self, named: Option<u64>) -> Step {
        let Some(ceiling) = self.last.max_tokens.and_then(|sent| lower_cap(sent, named)) else {
            return Step::Spent;
        };
        self.provider.learnt.lock().sizes.cap_output(ceiling);
        self.if_tries_left(Remedy::LowerCap, Step::Again)
    }

    fn make_room(&mut self, window: u64, room: u64) -> Step {
        if self.last.max_tokens.is_none_or(|sent| sent <= room) {
            return self.shrink(Some(window));
        }
        self.provider.learnt.lock().sizes.overflowed(self.last.estimated_tokens, Some(window));
        self.output_cap = Some(room);
        self.if_tries_left(Remedy::LowerCap, Step::Again)
    }

    fn if_tries_left(&mut self, remedy: Remedy, step: Step) -> Step {
        if self.tries.take(remedy) { step } else { Step::Spent }
    }

    fn denied(&mut self, denied: Denied) -> Fault {
        self.last.denied = Some(denied);
        let words = self.last_throttle.as_deref().unwrap_or("too many requests");
        match denied {
            Denied::Diverted if self.provider.is_down() => {
                Fault::new(FaultClass::Transient, "other requests to it keep failing")
            }
            Denied::Diverted if !self.keys.has_fresh_key(Instant::now()) => {
                Fault::new(FaultClass::Unauthorized, "it has refused every key")
            }
            Denied::Diverted => Fault::new(FaultClass::Throttled, words),
            Denied::OutOfPatience => Fault::new(
                FaultClass::Throttled,
                format!("{words} (the wait would pass {} minutes)", PATIENCE.as_secs() / 60),
            ),
        }
    }
}

fn capped(tokens: Option<u64>, ceiling: Option<u64>) -> Option<u64> {
    tokens.map(|tokens| tokens.min(ceiling.unwrap_or(u64::MAX)))
}

fn has_reasoning(message: &Message) -> bool {
    matches!(message, Message::Assistant(assistant) if assistant.reasoning.is_some())
}
