//! Replacing a run's deferred holds with what their answers cost.
//!
//! It is done between the run's starts, and apart from reading the answers, so that a request is
//! charged truly even if its conversation has ended meanwhile.

use futures_util::future::try_join_all;

use super::{
    outbox::Outbox,
    stored::{Content, PAGE, Request, State, Stored},
};
use crate::{
    journal::{Journal, OpenDeferral},
    telemetry::audit::{self, Basis},
    types::{Money, Record, Result, Usage},
};

/// Pays for each answer that has come. No actor of the run may be at work.
pub async fn pay(journal: &Journal, stored: &Stored, outbox: Option<&Outbox>) -> Result<()> {
    let unpaid = journal.state(|it| Vec::from_iter(it.deferrals.unpaid().cloned()));
    for some in unpaid.chunks(PAGE) {
        let costs = Vec::from_iter(some.iter().map(|it| cost(stored, &it.request.id)));
        for (open, usage) in some.iter().zip(try_join_all(costs).await?) {
            let (OpenDeferral { scope, request, is_outdated, .. }, Some(usage)) = (open, usage)
            else {
                continue;
            };
            // The conversation has gone on without it, and may hold for another request.
            let scope = &if *is_outdated { request.account(scope) } else { scope.clone() };
            let basis =
                if usage.estimated_cost() > Money::ZERO { Basis::Bound } else { Basis::Reported };
            audit::charged(journal, scope, &request.model, usage, basis);
            let spent = Record::Spent { model: request.model.clone(), usage };
            journal.append(scope, vec![Record::Collected { id: request.id.clone() }, spent]);
            if let Some(outbox) = outbox {
                outbox.settle(
                    request.held.cost().unwrap_or_default(),
                    usage.cost().unwrap_or_default(),
                );
            }
        }
    }
    Ok(())
}

/// Marks the requests that no conversation waits for, so that they are not sent, or are cancelled.
pub async fn give_up_unwanted(journal: &Journal, stored: &Stored) -> Result<()> {
    let ids =
        journal.state(|it| Vec::from_iter(it.unwanted_deferrals().map(|it| it.request.id.clone())));
    for some in ids.chunks(PAGE) {
        let marks = some.iter().map(|id| stored.change(id, |request| request.is_unwanted = true));
        try_join_all(Vec::from_iter(marks)).await?;
    }
    Ok(())
}

/// `None` while its submission is under way.
async fn cost(stored: &Stored, id: &str) -> Result<Option<Usage>> {
    Ok(match stored.request(id).await? {
        Some((submission, _)) if !matches!(submission.state, State::Ended { .. }) => None,
        Some((_, Request { content: Content::Answered { usage, .. }, .. })) => Some(usage),
        // Its process died before it was stored, so it was never sent.
        Some(_) | None => Some(Usage::default()),
    })
}
