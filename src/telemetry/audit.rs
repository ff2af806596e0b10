//! The cost audit: one log event for each request or call that a run is charged for. It holds names and
//! numbers, and no text of a user's or a model's.

use crate::{
    journal::Journal,
    types::{Scope, Usage},
};

pub const TARGET: &str = "petasos::audit";

/// Where a charge's figures come from.
#[derive(Clone, Copy)]
pub enum Basis {
    /// The provider's own count.
    Reported,
    /// The most that the request can have used: it broke off, or its reply had no count.
    Bound,
    /// A tool's `price`.
    Price,
}

pub fn charged(journal: &Journal, path: &Scope, model: &str, usage: Usage, basis: Basis) {
    log(journal, path, Some(model), usage, basis);
}

/// Logs the requests that a killed process left under way, which resuming the run charges in full.
/// The journal does not say which model they went to.
pub fn charged_unsettled(journal: &Journal) {
    for (path, held) in journal.state(|it| it.holds.clone()) {
        log(journal, &path, None, held, Basis::Bound);
    }
}

fn log(journal: &Journal, path: &Scope, model: Option<&str>, usage: Usage, basis: Basis) {
    if usage == Usage::default() {
        return;
    }
    let start = || journal.state(|it| it.start.clone());
    tracing::info!(
        target: TARGET,
        run_id = journal.run().as_str(),
        workflow = start().as_ref().map(|it| it.name.as_str()),
        batch = start().as_ref().and_then(|it| it.group.as_deref()),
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
            Basis::Price => "price",
        },
        "request charged"
    );
}
