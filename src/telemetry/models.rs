//! Metrics and spans for requests to models. The only free label is the model's name.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use tracing::{Span, field::Empty};

use crate::{
    policy::BreakerState,
    types::{Finish, Price, Reply},
    wire::Fault,
};

const REQUESTS: &str = "petasos_model_requests_total";
const DURATION: &str = "petasos_model_request_duration_seconds";
const TOKENS: &str = "petasos_tokens_total";
const COST: &str = "petasos_cost_microdollars_total";
const LIMITER_WAIT: &str = "petasos_limiter_wait_seconds";
const BREAKER: &str = "petasos_breaker_state";
const FAILOVERS: &str = "petasos_failovers_total";
const RESTARTS: &str = "petasos_actor_restarts_total";
const NANOS_PER_MICRO: u64 = 1000;

/// Gives the installed recorder the help text of these metrics.
pub fn describe() {
    describe_counter!(REQUESTS, "Requests to models that have ended, by outcome.");
    describe_histogram!(DURATION, "Time from sending a request to a model until it ended.");
    describe_counter!(TOKENS, "Tokens that providers counted. Input includes cached.");
    describe_counter!(COST, "Millionths of a dollar spent on models that have a price.");
    describe_histogram!(LIMITER_WAIT, "Time that a request waited for its model's rate limit.");
    describe_gauge!(BREAKER, "A model's breaker: 0 closed, 1 probing, 2 open.");
    describe_counter!(FAILOVERS, "Requests that left a model for another, by reason.");
    describe_counter!(RESTARTS, "Actors restarted after a panic.");
}

pub fn provider_restarted() {
    counter!(RESTARTS, "actor" => "provider").increment(1);
}

/// The series of one model.
pub struct ModelMetrics {
    model: Arc<str>,
    /// Kept whole, so that requests which cost under a microdollar still add up.
    nanodollars: AtomicU64,
}

/// One request, counted when this is dropped.
pub struct RequestMetrics<'a> {
    metrics: &'a ModelMetrics,
    span: Span,
    started: Instant,
    outcome: &'static str,
}

impl ModelMetrics {
    pub fn new(model: Arc<str>) -> Self {
        let metrics = Self { model, nanodollars: AtomicU64::new(0) };
        metrics.breaker(BreakerState::Closed);
        metrics
    }

    pub fn request(&self, provider: &str, max_tokens: Option<u64>) -> RequestMetrics<'_> {
        let span = tracing::info_span!(
            "request",
            otel.kind = "client",
            gen_ai.operation.name = "chat",
            gen_ai.provider.name = provider,
            gen_ai.request.model = &*self.model,
            gen_ai.request.max_tokens = max_tokens,
            gen_ai.response.finish_reasons = Empty,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            error.type = Empty,
        );
        RequestMetrics { metrics: self, span, started: Instant::now(), outcome: "cancelled" }
    }

    pub fn waited(&self, wait: Duration) {
        histogram!(LIMITER_WAIT, "model" => self.model()).record(wait);
    }

    pub fn breaker(&self, state: BreakerState) {
        gauge!(BREAKER, "model" => self.model()).set(match state {
            BreakerState::Closed => 0,
            BreakerState::Probing => 1,
            BreakerState::Open => 2,
        });
    }

    pub fn failed_over(&self, to: &str, fault: &Fault) {
        let reason = fault.class.name();
        counter!(FAILOVERS, "model" => self.model(), "reason" => reason).increment(1);
        tracing::info!(from = &*self.model, to, reason, "falling back to another model");
    }

    fn model(&self) -> Arc<str> {
        Arc::clone(&self.model)
    }
}

impl RequestMetrics<'_> {
    pub fn span(&self) -> Span {
        self.span.clone()
    }

    pub fn replied(mut self, reply: &Reply, price: Option<Price>) {
        self.outcome = if reply.is_empty() { "empty" } else { "ok" };
        let finish = match reply.finish {
            Finish::Complete if reply.message.calls.is_empty() => "stop",
            Finish::Complete => "tool_calls",
            Finish::CutOff => "length",
            Finish::Refused => "content_filter",
        };
        self.span.record("gen_ai.response.finish_reasons", finish);
        let Some(tokens) = reply.tokens else { return };
        for (kind, attribute, count) in [
            ("input", "gen_ai.usage.input_tokens", tokens.input),
            ("cached", "gen_ai.usage.cache_read.input_tokens", tokens.cached),
            ("output", "gen_ai.usage.output_tokens", tokens.output),
        ] {
            self.span.record(attribute, count);
            counter!(TOKENS, "model" => self.metrics.model(), "kind" => kind).increment(count);
        }
        if let Some(nanos) = price.map(|price| price.of(tokens).nanos()) {
            let carried =
                self.metrics.nanodollars.fetch_add(nanos, Ordering::Relaxed) % NANOS_PER_MICRO;
            let micros = nanos.saturating_add(carried) / NANOS_PER_MICRO;
            counter!(COST, "model" => self.metrics.model()).increment(micros);
        }
    }

    pub fn failed(mut self, fault: &Fault) {
        self.outcome = fault.class.name();
        self.span.record("error.type", self.outcome);
        tracing::info!(parent: &self.span, error = fault.message, "the request failed");
    }
}

impl Drop for RequestMetrics<'_> {
    fn drop(&mut self) {
        counter!(REQUESTS, "model" => self.metrics.model(), "outcome" => self.outcome).increment(1);
        histogram!(DURATION, "model" => self.metrics.model()).record(self.started.elapsed());
    }
}
