//! One request's dealings with one model: its attempts, and carrying out the remedy for each failure.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::sync::DropGuard;
use tracing::Instrument;

use super::{
    dispatch::{Dispatch, Tries},
    permit_queue::{PATIENCE, PermitRequest, Priority},
    state::{Permit, Provider},
    target::Target,
    trial::LessonTrial,
};
use crate::{
    agent::request::{ModelLimits, THINKING_MAX_TOKENS},
    model::{Attempt, Encoded, Key, Keys, Model, OnDelta, Resolved},
    policy::{
        Advice, AttemptFacts, Breaker, Demand, Denied, Failure, ModelFacts, NextAction, Remedies,
        Thinking,
    },
    system::instant,
    telemetry::models::RequestMetrics,
    types::{Finish, Message, Price, Prompt, Reply, Result},
    wire::{DecodeError, Fault, FaultClass, batch::Answer},
};

pub struct Candidate {
    pub model: Model,
    pub provider: Arc<Provider>,
    /// Why this request has given up on the model.
    pub gave_up: Option<Fault>,
    pub trial: LessonTrial,
    /// Its attempts go through its batch API.
    pub is_deferred: bool,
    resolved: Arc<Resolved>,
    keys: Arc<Keys>,
    refused_keys: Vec<usize>,
    remedies: Remedies,
    first_asked: Option<Instant>,
    last: AttemptFacts,
    /// The key of the last attempt, and its place in the pool.
    key: Option<Key>,
    slot: usize,
    last_throttle: Option<String>,
}

/// All that an attempt had to wait for. Dropping it frees its place.
pub struct Admitted {
    permit: Permit,
    _fleet_permit: Option<DropGuard>,
}

impl Candidate {
    pub fn new(model: Model, provider: Arc<Provider>, resolved: Arc<Resolved>) -> Self {
        Self {
            keys: provider.join(&resolved),
            trial: LessonTrial::new(provider.lessons(&resolved)),
            remedies: Remedies::new(resolved.config.retries),
            model,
            provider,
            resolved,
            gave_up: None,
            is_deferred: false,
            refused_keys: Vec::new(),
            first_asked: None,
            last: AttemptFacts::default(),
            key: None,
            slot: 0,
            last_throttle: None,
        }
    }

    pub fn target(&self) -> Target {
        let sizes = *self.provider.sizes.lock();
        let thinks_long = sizes.thinking == Thinking::Long || self.resolved.is_asked_to_think();
        let output_ceiling =
            sizes.output_ceiling().into_iter().chain(self.remedies.output_cap).min();
        let limits = ModelLimits {
            price: self.price().unwrap_or_default(),
            window: sizes
                .window(self.resolved.window)
                .min(self.remedies.window.unwrap_or(u64::MAX)),
            max_tokens: capped(self.resolved.config.output_cap(), output_ceiling),
            is_max_tokens_fixed: self.resolved.config.fixed_output_cap().is_some(),
            output_ceiling,
            needs_max_tokens: self.resolved.needs_max_tokens()
                || self.remedies.raised_cap.is_some(),
            default_max_tokens: self
                .remedies
                .raised_cap
                .or(thinks_long.then_some(THINKING_MAX_TOKENS)),
            may_think: thinks_long
                || sizes.thinking == Thinking::Seen
                || self.remedies.raised_cap.is_some(),
        };
        Target { model: self.model.clone(), limits, is_deferred: self.is_deferred }
    }

    fn price(&self) -> Option<Price> {
        self.model.pricing().map(|price| if self.is_deferred { price.halved() } else { price })
    }

    /// If this says yes to a model whose breaker is open, the caller is its probe.
    pub fn is_healthy(&self, now: Instant) -> bool {
        self.gave_up.is_none()
            && self.keys.has_fresh_key(now)
            && self.provider.pause(now).is_none()
            && self.provider.admits(now)
    }

    /// Waits for a permit and a key.
    pub async fn admit(
        &mut self,
        prompt: &Prompt<'_>,
        demand: Demand,
        has_alternative: bool,
    ) -> Result<Admitted, Fault> {
        let under_way = prompt.messages.iter().any(|it| matches!(it, Message::Assistant(_)));
        let priority = if under_way { Priority::UnderWay } else { Priority::New };
        let first_asked = *self.first_asked.get_or_insert(demand.since);
        self.last = AttemptFacts { estimated_tokens: demand.tokens, ..AttemptFacts::default() };
        (self.key, self.slot) = (None, 0);
        let request = PermitRequest { demand, priority, first_asked, has_alternative };
        let permit = self.provider.permit(request).await.map_err(|denied| self.denied(denied))?;
        let _fleet_permit = self.provider.fleet_permit().await;
        self.slot = self.keys.pick(&self.refused_keys, instant()).unwrap_or(0);
        self.key = self.keys.key(self.slot).await?;
        self.last.had_key = self.key.is_some();
        Ok(Admitted { permit, _fleet_permit })
    }

    pub async fn send(
        &mut self,
        admitted: Admitted,
        mut prompt: Prompt<'_>,
        on_delta: OnDelta<'_>,
    ) -> Result<Reply, Fault> {
        prompt.max_tokens = self.output_cap(prompt.max_tokens);
        self.last.max_tokens = prompt.max_tokens;

        let (model, lessons) = (&self.resolved, self.trial.lessons());
        let request =
            self.provider.metrics.request(model.provider(), model.host(), prompt.max_tokens);
        let (key, span) = (self.key.as_ref(), request.span());
        let mut attempt =
            pin!(model.attempt(prompt, key, &lessons, on_delta)).instrument(span).await;
        self.last.has_lesson = self.trial.observe(&mut attempt, self.model.label());
        self.count(request, &attempt);
        if attempt.result.is_ok() {
            self.keys.worked(self.slot);
            self.provider.with_breaker(Breaker::succeed);
        }
        self.learn(&attempt, &prompt);
        admitted.permit.report(&attempt, self.last.estimated_tokens);
        attempt.result
    }

    /// The first half of an attempt through the batch API, which needs no permit.
    pub fn write(
        &self,
        mut prompt: Prompt<'_>,
        estimated_tokens: u64,
    ) -> Result<(Encoded, Dispatch)> {
        let (max_tokens, lessons) = (self.output_cap(prompt.max_tokens), self.trial.lessons());
        prompt.max_tokens = max_tokens;
        let (encoded, has_calls_in_text) = self.resolved.encode_deferred(prompt, &lessons)?;
        let (at, tries) = (0, Vec::new());
        Ok((
            encoded,
            Dispatch { at, lessons, estimated_tokens, max_tokens, has_calls_in_text, tries },
        ))
    }

    /// The second half. `read` is what was made of `answer`.
    pub fn read(
        &mut self,
        prompt: Prompt<'_>,
        Dispatch { lessons, estimated_tokens, max_tokens, .. }: &Dispatch,
        answer: &Answer,
        read: Result<Reply, DecodeError>,
    ) -> Result<Reply, Fault> {
        let (estimated_tokens, max_tokens) = (*estimated_tokens, *max_tokens);
        self.last = AttemptFacts { estimated_tokens, max_tokens, ..AttemptFacts::default() };
        let (model, prompt) = (&self.resolved, Prompt { max_tokens, ..prompt });
        let mut attempt = model.read_deferred(prompt, lessons, answer, read);
        self.last.has_lesson = self.trial.observe(&mut attempt, self.model.label());
        let request = self.provider.metrics.request(model.provider(), model.host(), max_tokens);
        self.count(request.untimed(), &attempt);
        self.learn(&attempt, &prompt);
        attempt.result
    }

    /// `None` if it has not failed this request. `at` is its position in the chain.
    pub(super) fn tries(&self, at: usize) -> Option<Tries> {
        let is_fresh = self.gave_up.is_none()
            && self.trial.trying.is_empty()
            && self.remedies == Remedies::new(self.resolved.config.retries);
        (!is_fresh).then(|| Tries {
            at,
            model: self.model.label().into(),
            gave_up: self.gave_up.as_ref().map(|it| (it.class, it.message.clone())),
            remedies: self.remedies.clone(),
            trying: self.trial.trying.clone(),
        })
    }

    pub(super) fn restore(&mut self, Tries { gave_up, remedies, trying, .. }: &Tries) {
        self.gave_up = gave_up.as_ref().map(|(class, message)| Fault::new(*class, message));
        (self.remedies, self.trial.trying) = (remedies.clone(), trying.clone());
    }

    fn output_cap(&self, granted: Option<u64>) -> Option<u64> {
        let ceiling = self.provider.sizes.lock().output_ceiling();
        capped(capped(granted, ceiling), self.remedies.output_cap)
    }

    fn count(&self, request: RequestMetrics<'_>, attempt: &Attempt) {
        match &attempt.result {
            Ok(reply) => request.replied(reply, self.price()),
            Err(fault) => request.failed(fault),
        }
    }

    fn learn(&mut self, attempt: &Attempt, prompt: &Prompt<'_>) {
        match &attempt.result {
            Ok(reply) => {
                self.last.was_cut_off = reply.finish == Finish::CutOff;
                let mut sizes = self.provider.sizes.lock();
                sizes.accepted(self.last.estimated_tokens);
                sizes.thinking = sizes.thinking.max(thinking_in(reply));
            }
            Err(_) => {
                self.last.had_reasoning = prompt.messages.iter().any(Message::has_reasoning);
                self.last.retry_after = attempt.retry_after();
            }
        }
    }

    /// Asks the policy what follows `fault`, and makes the changes of key that it calls for.
    pub async fn remedy(&mut self, fault: &Fault) -> NextAction {
        if fault.class == FaultClass::Throttled && self.last.denied.is_none() {
            self.last_throttle = Some(fault.message.clone());
        }
        // Its submission has tried every key.
        if self.is_deferred && fault.is_out_of_credit_or_keys() && !self.last.has_lesson {
            return NextAction::GiveUp;
        }
        let mut advice = self.advice(fault);
        loop {
            advice = match advice {
                Advice::Act(action) => return action,
                Advice::RefreshKey => {
                    let is_refreshed = self.refresh_key().await;
                    self.remedies.after_refresh(is_refreshed)
                }
                Advice::ChangeKey => {
                    let has_untried_key = self.drop_key();
                    self.remedies.after_key_change(has_untried_key)
                }
            }
        }
    }

    fn advice(&mut self, fault: &Fault) -> Advice {
        let limits = self.target().limits();
        let room = limits.room_after(self.last.estimated_tokens);
        let caps = [limits.max_tokens, limits.output_ceiling].into_iter().flatten();
        let most_output = (!limits.is_max_tokens_fixed).then(|| caps.fold(room, u64::min));
        let failure = Failure {
            class: fault.class,
            is_final: fault.is_final(),
            attempt: self.last,
            at: instant(),
            jitter: self.provider.system.jitter(),
        };
        let advise = |breaker: &mut Breaker| {
            let sizes = &mut self.provider.sizes.lock();
            let model =
                ModelFacts { sizes, breaker, most_output, thinking_cap: THINKING_MAX_TOKENS };
            self.remedies.advise(failure, model)
        };
        // A fault that is hours old says nothing of the model's health now.
        match self.is_deferred {
            true => advise(&mut Breaker::new(u32::MAX, Duration::ZERO)),
            false => self.provider.with_breaker(advise),
        }
    }

    async fn refresh_key(&mut self) -> bool {
        let Some(key) = &self.key else { return false };
        self.keys.refresh(self.slot, key).await
    }

    /// Says whether a key is left that this request has not tried.
    fn drop_key(&mut self) -> bool {
        let now = instant();
        self.keys.refused(self.slot, now);
        self.refused_keys.push(self.slot);
        if !self.keys.has_fresh_key(now) {
            self.provider.divert();
        }
        self.keys.pick(&self.refused_keys, now).is_some()
    }

    fn denied(&mut self, denied: Denied) -> Fault {
        self.last.denied = Some(denied);
        let words = self.last_throttle.as_deref().unwrap_or("too many requests");
        match denied {
            Denied::Diverted if self.provider.is_down() => {
                Fault::new(FaultClass::Transient, "other requests to it keep failing")
            }
            Denied::Diverted if !self.keys.has_fresh_key(instant()) => {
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

/// Some models think unseen, and show it only by being cut off before their first word.
fn thinking_in(reply: &Reply) -> Thinking {
    match (reply.finish, reply.message.reasoning.is_some()) {
        (Finish::CutOff, has_reasoning) if has_reasoning || reply.is_empty() => Thinking::Long,
        (_, true) => Thinking::Seen,
        (_, false) => Thinking::Unseen,
    }
}
