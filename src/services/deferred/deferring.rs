//! One run's dealings with its batch's outbox: leaving a request there, and reading its answer.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use super::{
    outbox::Outbox,
    stored::{Content, Request, State},
};
use crate::{
    journal::Journal,
    model::{Encoded, Model},
    services::{
        provider::{Dispatch, Target},
        run_budget::Hold,
    },
    types::{Deferral, Reply, Result, Scope, Suspend},
    wire::{self, DecodeError, FaultClass, batch::Answer},
};

pub struct Deferring {
    outbox: Arc<Outbox>,
    /// The children of calls that cannot be run again, and so cannot be suspended for hours.
    live: Mutex<HashSet<Scope>>,
}

/// An answer that has been paid for.
pub struct Collected {
    pub model: String,
    pub dispatch: Dispatch,
    /// The run's budget had lowered the output cap.
    pub is_short: bool,
    pub answer: Answer,
    pub read: Result<Reply, DecodeError>,
}

impl Deferring {
    pub fn new(outbox: Arc<Outbox>) -> Self {
        Self { outbox, live: Mutex::default() }
    }

    /// Defers nothing at or below `scope`.
    pub fn keep_live(&self, scope: Scope) {
        self.live.lock().insert(scope);
    }

    /// Whether the turns of the conversation at `scope` are deferred on `model`.
    pub fn takes(&self, scope: &Scope, model: &Model) -> bool {
        let live = self.live.lock();
        (live.is_empty() || !scope.ancestors().any(|it| live.contains(&it)))
            && self.outbox.known(model).is_some()
    }

    /// Whether any row's deferred request has a hold to give back.
    pub fn has_holds(&self) -> bool {
        self.outbox.has_holds()
    }

    /// Makes the hold durable, and then the request.
    pub async fn store(
        &self,
        journal: &Journal,
        target: &Target,
        mut hold: Box<Hold<'_>>,
        (encoded, dispatch): (Encoded, Dispatch),
    ) -> Result<()> {
        let place = self.outbox.place(target.model(), &encoded).await?;
        let budgets = hold.take_budgets().defer(&place.submission).await?;
        let (held, is_short) = (hold.bound(target.limits().window), hold.is_short());
        self.outbox.hold(1, held.cost().unwrap_or_default());
        hold.defer(Deferral { id: place.id.clone(), model: target.model().label().into(), held });
        journal.sync().await?;
        let (run, content) = (journal.run().clone(), Content::Body(encoded.body));
        let request =
            Request { run, held, budgets, dispatch, is_short, is_unwanted: false, content };
        self.outbox.stored.add_request(&place.id, &request).await
    }

    /// The answer that the conversation at `scope` waits for. `None` if it is to ask anew.
    pub async fn collect(
        &self,
        journal: &Journal,
        scope: &Scope,
    ) -> Result<Option<Collected>, Suspend> {
        let Some(open) = journal.state(|it| it.deferrals.current(scope).cloned()) else {
            return Ok(None);
        };
        if !open.is_paid {
            return Err(Suspend::Deferred);
        }
        let stored =
            self.outbox.stored.request(&open.request.id).await.map_err(Suspend::Storage)?;
        let Some((submission, Request { dispatch, is_short, content, .. })) = stored else {
            return Ok(None);
        };
        let (Content::Answered { answer, .. }, State::Ended { start }) =
            (content, submission.state)
        else {
            return Ok(None);
        };
        let read = submission.mode.read_answer(&answer, &submission.issuer);
        // Whoever starts the batch again has had the chance to add credit or mend the key.
        let is_old_news = start != self.outbox.start
            && matches!(&read, Err(DecodeError::Reported(error))
                if matches!(wire::classify(error), FaultClass::NoCredit | FaultClass::Unauthorized));
        let is_void = is_old_news || matches!(answer, Answer::Withdrawn);
        Ok((!is_void).then_some(Collected {
            model: submission.model,
            dispatch,
            is_short,
            answer,
            read,
        }))
    }
}
