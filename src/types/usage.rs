//! What one request used, and what a run has used so far.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize, Serializer, ser::SerializeStruct};

use super::Money;

/// The tokens of one request. `input` includes `cached` and `cache_write`; `output` includes
/// reasoning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    pub input: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub cached: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub cache_write: u64,
    pub output: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Tokens {
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// What a run, an agent or a batch has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Written")]
pub struct Usage {
    iterations: u64,
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    cost: Option<Money>,
    /// The part of `cost` that is an upper bound, as no provider counted it.
    estimated_cost: Money,
}

impl Usage {
    pub(crate) fn new(iterations: u64, tokens: Tokens, cost: Option<Money>) -> Self {
        Self {
            iterations,
            input_tokens: tokens.input,
            cached_tokens: tokens.cached,
            output_tokens: tokens.output,
            cost,
            estimated_cost: Money::ZERO,
        }
    }

    /// Marks all of the cost as an upper bound.
    pub(crate) fn estimated(self) -> Self {
        self.with_estimated_cost(self.cost.unwrap_or_default())
    }

    pub(crate) fn with_estimated_cost(self, estimated_cost: Money) -> Self {
        Self { estimated_cost, ..self }
    }

    pub(crate) fn estimated_cost(&self) -> Money {
        self.estimated_cost
    }

    /// Replies that models completed for agents.
    pub fn iterations(&self) -> u64 {
        self.iterations
    }

    /// Tokens sent to models, the cached ones included.
    pub fn input_tokens(&self) -> u64 {
        self.input_tokens
    }

    /// The input tokens that providers read from their prompt caches.
    pub fn cached_tokens(&self) -> u64 {
        self.cached_tokens
    }

    /// Tokens that models wrote, reasoning included.
    pub fn output_tokens(&self) -> u64 {
        self.output_tokens
    }

    /// Dollars spent on the models and tools that have a price; `None` if none has.
    pub fn cost_usd(&self) -> Option<f64> {
        self.cost.map(Money::dollars)
    }

    /// The part of [`Self::cost_usd`] that is an upper bound, since no provider reported a count.
    pub fn estimated_cost_usd(&self) -> f64 {
        self.estimated_cost.dollars()
    }

    pub(crate) fn cost(&self) -> Option<Money> {
        self.cost
    }

    pub(crate) fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.iterations = self.iterations.saturating_add(other.iterations);
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.cached_tokens = self.cached_tokens.saturating_add(other.cached_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.estimated_cost = self.estimated_cost + other.estimated_cost;
        if let Some(cost) = other.cost {
            self.cost = Some(self.cost.unwrap_or_default() + cost);
        }
    }
}

impl Serialize for Usage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields =
            serializer.serialize_struct("Usage", 5 + usize::from(self.cost.is_some()))?;
        fields.serialize_field("iterations", &self.iterations)?;
        fields.serialize_field("input_tokens", &self.input_tokens)?;
        fields.serialize_field("cached_tokens", &self.cached_tokens)?;
        fields.serialize_field("output_tokens", &self.output_tokens)?;
        fields.serialize_field("cost_usd", &self.cost_usd())?;
        if self.cost.is_some() {
            fields.serialize_field("estimated_cost_usd", &self.estimated_cost.dollars())?;
        }
        fields.end()
    }
}

/// [`Usage`] as it is written out, with its cost in dollars.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    iterations: u64,
    input_tokens: u64,
    cached_tokens: u64,
    output_tokens: u64,
    cost_usd: Option<f64>,
    estimated_cost_usd: f64,
}

impl From<Written> for Usage {
    fn from(written: Written) -> Self {
        Self {
            iterations: written.iterations,
            input_tokens: written.input_tokens,
            cached_tokens: written.cached_tokens,
            output_tokens: written.output_tokens,
            cost: written.cost_usd.and_then(Money::from_dollars),
            estimated_cost: Money::from_dollars(written.estimated_cost_usd).unwrap_or_default(),
        }
    }
}
