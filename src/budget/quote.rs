//! The most that a request can use.

use std::ops::RangeInclusive;

use super::Amount;
use crate::types::Price;

/// Tokens set aside for the results that a closing request will carry. Longer ones are cut to fit.
const RESULTS_ALLOWANCE: u64 = 512;
/// Tokens set aside for a closing summary, where the output cap may be lowered.
const SUMMARY_TOKENS: u64 = 1024;

#[derive(Clone, Debug)]
pub struct Quote {
    pub purpose: Purpose,
    /// An upper bound of the prompt's tokens.
    pub input: u64,
    /// The output caps that would do; the highest that fits is granted.
    pub output: RangeInclusive<u64>,
    pub price: Price,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A turn that may call tools, so the agent must be able to sum up afterwards.
    Work,
    /// A turn that can call none.
    Answer,
    /// A summary for compression or of a long result. It is no iteration.
    Housekeeping,
}

impl Quote {
    /// What the request itself can use with this output cap.
    pub fn request(&self, output: u64) -> Amount {
        self.amount(u64::from(self.purpose != Purpose::Housekeeping), self.input, output)
    }

    /// What a closing summary after this request can use.
    pub fn closing(&self, output: u64) -> Amount {
        let input = self.input.saturating_add(output).saturating_add(RESULTS_ALLOWANCE);
        self.amount(1, input, output.min(SUMMARY_TOKENS).max(*self.output.start()))
    }

    fn amount(&self, iterations: u64, input: u64, output: u64) -> Amount {
        let cost = self.price.ceiling(input, output);
        Amount { iterations, tokens: input.saturating_add(output), cost }
    }

    /// The highest output cap whose `need` fits in `room`.
    pub fn best_output(&self, room: Amount, need: impl Fn(u64) -> Amount) -> Option<u64> {
        highest(self.output.clone(), |output| need(output).fits_in(room))
    }

    /// The largest prompt that `room` pays for, with the lowest output cap.
    pub fn affordable_input(&self, room: Amount) -> Option<u64> {
        highest(0..=self.input, |input| self.amount(1, input, *self.output.start()).fits_in(room))
    }
}

/// The highest number in `range` that `fits`, given that all below it fit too.
fn highest(range: RangeInclusive<u64>, fits: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut low, mut high) = range.into_inner();
    if fits(high) {
        return Some(high);
    }
    if !fits(low) {
        return None;
    }
    while high - low > 1 {
        let middle = low.midpoint(high);
        *(if fits(middle) { &mut low } else { &mut high }) = middle;
    }
    Some(low)
}
