//! Iterations, tokens and money, counted together.

use std::{iter::Sum, ops};

use crate::types::{Limits, Money, Usage};

/// Arithmetic works on each part alone, and saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    pub iterations: u64,
    pub tokens: u64,
    pub cost: Money,
}

impl Amount {
    pub const ZERO: Self = Self { iterations: 0, tokens: 0, cost: Money::ZERO };

    /// The cap that `limits` set once `items` items of `for_each` steps are known.
    pub fn cap(limits: &Limits, items: u64) -> Self {
        Self {
            iterations: limits.iteration_cap(items),
            tokens: limits.tokens.unwrap_or(u64::MAX),
            cost: limits.cost.unwrap_or(Money::from_nanos(u64::MAX)),
        }
    }

    pub fn fits_in(self, room: Self) -> bool {
        self - room == Self::ZERO
    }

    pub fn max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    pub fn min(self, other: Self) -> Self {
        self.zip(other, u64::min)
    }

    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        self.zip(self, |part, _| change(part))
    }

    pub fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            iterations: join(self.iterations, other.iterations),
            tokens: join(self.tokens, other.tokens),
            cost: Money::from_nanos(join(self.cost.nanos(), other.cost.nanos())),
        }
    }
}

impl From<Usage> for Amount {
    fn from(usage: Usage) -> Self {
        Self {
            iterations: usage.iterations(),
            tokens: usage.total_tokens(),
            cost: usage.cost().unwrap_or_default(),
        }
    }
}

impl ops::Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl ops::Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, ops::Add::add)
    }
}
