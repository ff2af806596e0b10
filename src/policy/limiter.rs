//! When the next request to one model may leave.
//!
//! It paces the configured limits evenly, keeps within what rate headers say is left, and after
//! a 429 pauses everyone and paces a learnt rate. The rate is cut once for a burst of refusals.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use super::{backoff, learnt_rate::LearntRate};
use crate::types::{Quota, RateLimit, Remaining};

/// A timer that fires late is made up for, by this much at most.
const CATCH_UP: Duration = Duration::from_millis(50);
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// Headers hold requests back no longer than this; past it, a 429 can say so itself.
const LONGEST_HOLD: Duration = Duration::from_secs(60);
/// This many requests go to an untried model at once. The number then doubles at each step, which
/// gives a first refusal the time to arrive before hundreds more are sent.
const OPENING_BURST: f64 = 64.0;
const OPENING_STEP: Duration = Duration::from_millis(150);

#[derive(Clone, Debug, Default)]
pub struct Limiter {
    limits: RateLimit,
    /// How many workers share the configured limits.
    workers: u32,
    learnt: LearntRate,
    in_flight: u32,
    requests: Meter,
    tokens: Meter,
    paused_until: Option<Instant>,
    /// Counts bursts of refusals.
    burst: u64,
    /// Bursts since the last success.
    fruitless: u32,
    crowded_since: Option<Instant>,
}

/// A request that wants to leave.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub tokens: u64,
    pub since: Instant,
}

/// A request that has left.
#[derive(Clone, Copy, Debug)]
pub struct Admission {
    demand: Demand,
    burst: u64,
    /// The running totals with this request counted.
    requests: u64,
    tokens: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Until(Instant),
    ForRelease,
}

/// The pace of requests, or of tokens.
#[derive(Clone, Copy, Debug, Default)]
struct Meter {
    next: Option<Instant>,
    total: u64,
    allowance: Option<Allowance>,
}

/// What the newest rate headers allow: a running total of `up_to`, until `reset`.
#[derive(Clone, Copy, Debug)]
struct Allowance {
    seen_at_total: u64,
    up_to: u64,
    reset: Instant,
}

impl Limiter {
    /// Where descriptions of one model differ, the strictest holds.
    pub fn restrict(&mut self, limits: RateLimit) {
        let old = self.limits;
        self.limits = RateLimit {
            rpm: old.rpm.into_iter().chain(limits.rpm).reduce(f64::min),
            tpm: old.tpm.into_iter().chain(limits.tpm).min(),
            concurrency: old.concurrency.into_iter().chain(limits.concurrency).min(),
        };
    }

    /// The configured limit, for all workers together.
    pub fn concurrency(&self) -> Option<u32> {
        self.limits.concurrency
    }

    /// Keeps to one worker's share of the configured limits, which is at least one request.
    pub fn split_among(&mut self, workers: u32) {
        self.workers = workers;
    }

    /// Every admission must be followed by one [`release`](Self::release).
    pub fn admit(&mut self, demand: Demand, now: Instant) -> Result<Admission, Wait> {
        let workers = self.workers.max(1);
        if self.limits.concurrency.is_some_and(|most| self.in_flight >= (most / workers).max(1)) {
            return Err(Wait::ForRelease);
        }
        let gates = [self.requests.ready(1), self.tokens.ready(demand.tokens), self.opening(now)];
        let ready = gates.into_iter().fold(self.paused_until, Option::max);
        if let Some(ready) = ready.filter(|ready| *ready > now) {
            return Err(Wait::Until(ready));
        }
        let due = ready.map_or(now, |ready| ready.max(demand.since));
        let due = due.max(now.checked_sub(CATCH_UP).unwrap_or(now));
        let configured = self.limits.rpm.map(|rpm| rpm / 60.0 / f64::from(workers));
        let rate = configured.into_iter().chain(self.learnt.rate(now)).reduce(f64::min);
        self.requests.count(1, rate.map(|rate| due + interval(1.0 / rate)));
        self.tokens.count(demand.tokens, self.time_for(demand.tokens).map(|time| due + time));
        self.learnt.sent(now);
        self.in_flight += 1;
        Ok(Admission {
            demand,
            burst: self.burst,
            requests: self.requests.total,
            tokens: self.tokens.total,
        })
    }

    pub fn release(&mut self) {
        self.in_flight = self.in_flight.saturating_sub(1);
    }

    /// Takes the rate headers of a response that arrived `at`.
    pub fn observe(&mut self, admission: Admission, quota: &Quota, at: Instant) {
        self.requests.allow(admission.requests, quota.requests, at);
        self.tokens.allow(admission.tokens, quota.tokens, at);
    }

    pub fn succeeded(&mut self, admission: Admission, tokens_used: u64) {
        self.fruitless = 0;
        self.learnt.succeeded();
        self.settle(admission, tokens_used);
    }

    pub fn throttled(
        &mut self,
        admission: Admission,
        retry_after: Option<Duration>,
        now: Instant,
        jitter: f64,
    ) {
        self.settle(admission, 0);
        let pause = if admission.burst == self.burst {
            let pause = retry_after.unwrap_or(backoff(self.fruitless, jitter) / 2);
            let pause = pause.max(SHORTEST_PAUSE * 2_u32.pow(self.fruitless.min(6)));
            self.burst += 1;
            self.fruitless = self.fruitless.saturating_add(1);
            self.learnt.refused(now, pause);
            Some(pause)
        } else {
            self.learnt.refused_late();
            retry_after
        };
        self.paused_until = self.paused_until.max(pause.map(|pause| now + pause));
    }

    /// The end of the pause that a 429 began, if it is still on.
    pub fn pause(&self, now: Instant) -> Option<Instant> {
        self.paused_until.filter(|until| *until > now)
    }

    /// Corrects the estimate of a request's tokens.
    fn settle(&mut self, admission: Admission, used: u64) {
        let times = self.time_for(used).zip(self.time_for(admission.demand.tokens));
        if let (Some((used, reserved)), Some(next)) = (times, self.tokens.next) {
            self.tokens.next = (next + used).checked_sub(reserved);
        }
    }

    fn time_for(&self, tokens: u64) -> Option<Duration> {
        let per_second = self.limits.tpm? as f64 / 60.0 / f64::from(self.workers.max(1));
        Some(interval(tokens as f64 / per_second))
    }

    fn opening(&mut self, now: Instant) -> Option<Instant> {
        let crowd = f64::from(self.in_flight + 1) / OPENING_BURST;
        let untried = self.burst == 0 && self.limits == RateLimit::default();
        (untried && crowd > 1.0)
            .then(|| *self.crowded_since.get_or_insert(now) + OPENING_STEP.mul_f64(crowd.log2()))
    }
}

impl Meter {
    fn ready(&self, amount: u64) -> Option<Instant> {
        let spent = self.allowance.filter(|it| self.total.saturating_add(amount) > it.up_to);
        self.next.max(spent.map(|allowance| allowance.reset))
    }

    fn count(&mut self, amount: u64, next: Option<Instant>) {
        self.total = self.total.saturating_add(amount);
        self.next = next;
    }

    fn allow(&mut self, total: u64, remaining: Option<Remaining>, at: Instant) {
        let is_news = self.allowance.is_none_or(|known| known.seen_at_total <= total);
        if let Some(Remaining { count, reset }) = remaining.filter(|_| is_news) {
            let (up_to, reset) = (total.saturating_add(count), at + reset.min(LONGEST_HOLD));
            self.allowance = Some(Allowance { seen_at_total: total, up_to, reset });
        }
    }
}

fn interval(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).map_or(LONGEST_INTERVAL, |it| it.min(LONGEST_INTERVAL))
}
