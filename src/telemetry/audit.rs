//! The cost audit: one log event for each request that a run is charged for. It holds names and
//! numbers, and no text of a user's or a model's.

use crate::types::{RunId, Scope, Usage};

pub const TARGET: &str = "petasos::audit";

/// Where a charge's figures come from.
#[derive(Clone, Copy)]
pub enum Basis {
    /// The provider's own count.
    Reported,
    /// The most that the request can have used: it broke off, or its reply had no count.
    Bound,
}

pub fn charged(run: &RunId, path: &Scope, model: &str, usage: Usage, basis: Basis) {
    if usage != Usage::default() {
        tracing::info!(
            target: TARGET,
            run_id = run.as_str(),
            path = path.as_str(),
            model,
            iterations = usage.iterations(),
            input_tokens = usage.input_tokens(),
            cached_tokens = usage.cached_tokens(),
            output_tokens = usage.output_tokens(),
            cost_usd = usage.cost_usd(),
            basis = match basis {
                Basis::Reported => "reported",
                Basis::Bound => "bound",
            },
            "request charged"
        );
    }
}
