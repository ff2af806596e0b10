//! Finds a rate limit that nobody configured, from the provider's refusals.
//!
//! The provider's allowance is empty at every burst of refusals, so what it accepted between two
//! bursts is its rate. Sending resumes a little above that, to use what builds up during the
//! pause, and then speeds up, slowly at first, until it is refused again or the limit is forgotten.

use std::time::{Duration, Instant};

const HEADROOM: f64 = 1.15;
/// A first burst after almost no traffic says nothing of the rate. In requests a second.
const SLOWEST_FIRST_RATE: f64 = 10.0;
/// The best measurement fades by this much at each burst. Keeping it stops refusals that have
/// nothing to do with our rate from driving it ever lower.
const FADING: f64 = 0.9;
/// The rate doubles once this long has passed and this many requests have succeeded.
const DOUBLING_SECONDS: f64 = 6.0;
const DOUBLING_SUCCESSES: f64 = 10.0;
/// The limit is forgotten when the rate has doubled this often, or after this long.
const FORGET_DOUBLINGS: f64 = 6.0;
const FORGET_AFTER: Duration = Duration::from_secs(300);
/// Before any refusal, only this much of the past counts.
const MEMORY: Duration = Duration::from_secs(4);

#[derive(Clone, Debug, Default)]
pub struct LearntRate {
    /// When the count of `sent` began.
    since: Option<Instant>,
    sent: f64,
    burst: Option<Burst>,
}

/// The latest burst of refusals.
#[derive(Clone, Copy, Debug)]
struct Burst {
    /// What was accepted in the `seconds` before it; it falls as late refusals arrive.
    accepted: f64,
    seconds: f64,
    before: Option<Before>,
    resumed: Instant,
    successes: f64,
}

#[derive(Clone, Copy, Debug)]
struct Before {
    rate: f64,
    best: f64,
}

impl LearntRate {
    /// Requests a second; `None` if no limit is known.
    pub fn rate(&mut self, now: Instant) -> Option<f64> {
        let burst = self.burst?;
        let elapsed = now.saturating_duration_since(burst.resumed);
        let progress = elapsed.as_secs_f64() / DOUBLING_SECONDS;
        let doublings = progress.min(burst.successes / DOUBLING_SUCCESSES).powi(2);
        if doublings > FORGET_DOUBLINGS || elapsed > FORGET_AFTER {
            *self = Self::default();
            return None;
        }
        Some(burst.resuming_rate() * doublings.exp2())
    }

    pub fn sent(&mut self, now: Instant) {
        let age = now.saturating_duration_since(*self.since.get_or_insert(now));
        if self.burst.is_none() && age > MEMORY {
            let kept = if age > MEMORY * 2 { Duration::ZERO } else { age / 2 };
            self.sent *= kept.div_duration_f64(age);
            self.since = now.checked_sub(kept);
        }
        self.sent += 1.0;
    }

    pub fn succeeded(&mut self) {
        if let Some(burst) = &mut self.burst {
            burst.successes += 1.0;
        }
    }

    /// The first refusal of a burst.
    pub fn refused(&mut self, now: Instant, pause: Duration) {
        self.sent = (self.sent - 1.0).max(0.0);
        let elapsed = now.saturating_duration_since(self.since.unwrap_or(now));
        if let Some(burst) = self.burst.as_mut().filter(|_| self.sent < 1.0) {
            // Nothing was accepted, so there is nothing to measure yet.
            burst.resumed = now + pause;
            return;
        }
        let before =
            self.burst.map(|last| Before { rate: last.resuming_rate(), best: last.best() });
        let span = if before.is_some() { elapsed } else { elapsed.max(pause) };
        self.since = Some(now);
        self.burst = Some(Burst {
            accepted: std::mem::take(&mut self.sent),
            seconds: span.as_secs_f64().max(f64::EPSILON),
            before,
            resumed: now + pause,
            successes: 0.0,
        });
    }

    /// A refusal of a request that was already under way when the burst began.
    pub fn refused_late(&mut self) {
        if let Some(burst) = &mut self.burst {
            burst.accepted = (burst.accepted - 1.0).max(0.0);
        }
    }
}

impl Burst {
    fn resuming_rate(&self) -> f64 {
        match self.before {
            None => (self.accepted / self.seconds * HEADROOM).max(SLOWEST_FIRST_RATE),
            Some(before) => (self.best() * HEADROOM).max(before.rate / 2.0),
        }
    }

    /// A first burst does not count: what came before it drew on a full allowance.
    fn best(&self) -> f64 {
        self.before.map_or(0.0, |before| (self.accepted / self.seconds).max(before.best * FADING))
    }
}
