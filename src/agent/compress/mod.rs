//! Keeping a history inside the model's window: prune, then summarise, then cut.
//!
//! A history is only ever divided just before an assistant's message, so no call loses its result.
//! The newest turn, which holds what the model has not seen, is never removed. Compression is
//! seldom and deep, because each one costs the provider's prompt cache.

mod rewrite;
mod summary;

pub use summary::SummaryRequest;

use self::rewrite::RewriteBuilder;
use super::Machine;
use crate::types::{ContextSettings, Record, Strategy};

const DEFAULT_THRESHOLD: f64 = 0.5;
const DEFAULT_KEEP_TOKENS: u64 = 20_000;
const DEFAULT_SLIDING_TURNS: usize = 10;
/// Past this share of the window a history shrinks by any means.
const BACKSTOP: f64 = 0.85;
/// Pruning is enough if it brings a history down to this share of the threshold.
const DEEP_ENOUGH: f64 = 0.75;
/// Below the backstop, a compression must free this share of the window to be worth its cost.
const WORTHWHILE: f64 = 0.05;
/// The share of the threshold from which an agent is told that compression is near.
const NEAR: f64 = 0.8;
/// A prompt must leave at least this much of the window for the reply.
const LEAST_REPLY_TOKENS: u64 = 32;

/// The room that the next request has.
#[derive(Clone, Copy, Debug)]
pub struct WindowLimits<'a> {
    pub settings: &'a ContextSettings,
    pub window: u64,
    /// The output cap, if one is configured.
    pub reply: Option<u64>,
    pub pressure: Pressure,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pressure {
    #[default]
    Normal,
    /// The summariser failed, so it is left alone until the backstop.
    NoSummariser,
    /// The provider refused the request as too long, whatever the estimate says.
    Refused,
}

#[derive(Debug)]
pub enum Plan {
    Fits,
    Rewrite(Vec<Record>),
    /// Ask for a summary, and give the answer to [`Machine::summarised`].
    Summarise(SummaryRequest),
    /// Not even the system prompt and the task fit.
    Impossible(String),
}

impl Machine {
    pub fn plan_compression(&self, room: &WindowLimits<'_>) -> Plan {
        let tokens = self.estimated_tokens();
        let thresholds = Thresholds::new(room, tokens);
        let has_too_many_turns = room.settings.strategy == Strategy::Summary
            && room.pressure != Pressure::NoSummariser
            && room.settings.window.is_some_and(|turns| self.turns() > turns);
        if tokens < thresholds.trigger && !has_too_many_turns {
            return Plan::Fits;
        }
        let builder = RewriteBuilder::new(self, room);
        let least = builder.least_tokens();
        if least + LEAST_REPLY_TOKENS > room.window {
            return Plan::Impossible(format!(
                "the instructions, the tools and the task take about {least} tokens, and the model's \
                 context window is {}. Shorten them, or use a model with a larger `context_window`",
                room.window
            ));
        }
        match room.settings.strategy {
            Strategy::SlidingWindow => slide(builder, room, &thresholds),
            Strategy::Summary if has_too_many_turns => {
                let turns = room.settings.window.unwrap_or(0) / 2;
                let tail = builder.tail_within(thresholds.keep).max(builder.tail_of(turns));
                Plan::Summarise(builder.summary_request(tail))
            }
            Strategy::Summary => prune_or_summarise(builder, &thresholds),
        }
    }

    /// The records that follow the summariser's answer, or its failure.
    pub fn summarised(
        &self,
        room: &WindowLimits<'_>,
        request: &SummaryRequest,
        summary: Result<&str, &str>,
    ) -> Vec<Record> {
        let thresholds = Thresholds::new(room, self.estimated_tokens());
        let mut builder = RewriteBuilder::new(self, room);
        let warning = match summary {
            Ok(summary) => {
                builder.remove_before(request.tail, Some(summary));
                None
            }
            Err(why) if self.estimated_tokens() >= thresholds.ceiling => {
                builder.remove_before(request.tail, None);
                Some(format!(
                    "the summariser failed, so older turns were dropped without a summary: {why}"
                ))
            }
            Err(why) => {
                builder.prune_before(request.tail);
                Some(format!("the summariser failed, so only old results were pruned: {why}"))
            }
        };
        builder.cut_to(thresholds.ceiling);
        builder.finish().into_iter().chain(warning.map(Record::Warned)).collect()
    }

    /// Cuts `bytes` from what the model has not been sent yet, if that much is there.
    pub fn cut_unsent(&self, room: &WindowLimits<'_>, bytes: u64) -> Option<Record> {
        let mut builder = RewriteBuilder::new(self, room);
        builder.cut_unsent(bytes).then(|| builder.finish()).flatten()
    }

    /// Cuts the longest messages until no provider can count over `tokens`, if that can be done.
    pub fn cut_to_bound(&self, room: &WindowLimits<'_>, tokens: u64) -> Option<Record> {
        let mut builder = RewriteBuilder::new(self, room);
        let excess = self.history.size().bound_by_bytes().saturating_sub(tokens);
        (self.has_used_a_tool() && builder.cut_any(excess)).then(|| builder.finish()).flatten()
    }

    pub fn is_near_compression(&self, room: &WindowLimits<'_>) -> bool {
        let tokens = self.estimated_tokens();
        let is_last_turn = room.settings.strategy == Strategy::Summary
            && room.settings.window.is_some_and(|turns| self.turns() >= turns);
        is_last_turn || tokens >= share(Thresholds::new(room, tokens).trigger, NEAR)
    }

    fn turns(&self) -> usize {
        rewrite::turn_starts(self.messages()).count()
    }
}

/// The sizes, in tokens, at which things happen.
struct Thresholds {
    trigger: u64,
    ceiling: u64,
    keep: u64,
    worthwhile: u64,
    now: u64,
}

impl Thresholds {
    fn new(room: &WindowLimits<'_>, now: u64) -> Self {
        let WindowLimits { settings, window, .. } = *room;
        let for_reply = room.reply.unwrap_or(0).min(window / 2);
        let mut ceiling = share(window, BACKSTOP).min(window - for_reply);
        let mut trigger = share(window, settings.threshold.unwrap_or(DEFAULT_THRESHOLD));
        match room.pressure {
            Pressure::Normal => {}
            Pressure::NoSummariser => trigger = ceiling,
            Pressure::Refused => ceiling = ceiling.min(share(now, DEEP_ENOUGH)),
        }
        let trigger = trigger.min(ceiling);
        let keep = settings.keep_tokens.unwrap_or(DEFAULT_KEEP_TOKENS.min(window / 5));
        Self {
            trigger,
            ceiling,
            keep: keep.min(share(trigger, DEEP_ENOUGH)),
            worthwhile: share(window, WORTHWHILE),
            now,
        }
    }

    fn is_urgent(&self) -> bool {
        self.now >= self.ceiling
    }
}

fn share(tokens: u64, fraction: f64) -> u64 {
    (tokens as f64 * fraction) as u64
}

fn slide(
    mut builder: RewriteBuilder<'_>,
    room: &WindowLimits<'_>,
    thresholds: &Thresholds,
) -> Plan {
    let mut tail = builder.tail_of(room.settings.window.unwrap_or(DEFAULT_SLIDING_TURNS));
    if builder.tokens_without(tail) >= thresholds.ceiling {
        tail = tail.max(builder.tail_within(thresholds.keep));
    }
    builder.remove_before(tail, None);
    finish(builder, thresholds)
}

fn prune_or_summarise(mut builder: RewriteBuilder<'_>, thresholds: &Thresholds) -> Plan {
    let tail = builder.tail_within(thresholds.keep);
    let at_best = builder.tokens_without(tail);
    let gain = thresholds.now.saturating_sub(at_best);
    // With a large task no compression gets below the threshold, and each turn would try again.
    let is_futile =
        at_best >= thresholds.trigger || gain < thresholds.worthwhile.min(thresholds.trigger / 4);
    if is_futile && !thresholds.is_urgent() {
        return Plan::Fits;
    }
    let request = builder.summary_request(tail);
    builder.prune_before(tail);
    // Pruning would leave only the names of attached images; a summary says what they show.
    let is_enough =
        builder.tokens() <= share(thresholds.trigger, DEEP_ENOUGH) && !request.has_images();
    if is_enough || !request.has_turns() {
        finish(builder, thresholds)
    } else {
        Plan::Summarise(request)
    }
}

fn finish(mut builder: RewriteBuilder<'_>, thresholds: &Thresholds) -> Plan {
    builder.cut_to(thresholds.ceiling);
    builder.finish().map_or(Plan::Fits, |record| Plan::Rewrite(vec![record]))
}
