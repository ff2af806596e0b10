//! The one path of a paid request, for an agent's turn and for a summary alike.
//!
//! Invariant: a hold becomes durable only when nothing is left to wait for before the request is
//! sent. Until then it dies with its owner, so a request that only waited is never charged.
//!
//! A deferred attempt takes the same path in two halves. `send` stores it and is suspended, and
//! `collect` reads its answer when the run is next started.

use std::sync::Arc;

use super::{
    deferred::{Collected, Deferring},
    provider::{FallbackChain, Providers, Recovery, Target},
    run_budget::{Hold, HoldError, RunBudget},
    shared_budget::Sending,
    time_budget::{Activity, TimeBudget},
};
use crate::{
    agent::{
        bytes_of,
        request::{ModelLimits, THINKING_MAX_TOKENS},
    },
    budget::{Estimate, Purpose},
    journal::Journal,
    model::{Model, OnDelta},
    types::{Error, Finish, Message, Price, Prompt, Record, Reply, Scope, Suspend, Usage},
    wire::{Fault, read_text_calls},
};

pub struct Requests {
    pub providers: Providers,
    pub budget: Arc<RunBudget>,
    pub time: Arc<TimeBudget>,
    pub journal: Arc<Journal>,
    /// For a row of a batch that has deferred requests, or is to.
    pub deferring: Option<Arc<Deferring>>,
}

/// The attempts to get one reply, from a model or its fallbacks.
pub struct Request<'a> {
    requests: &'a Requests,
    scope: &'a Scope,
    chain: FallbackChain,
}

pub enum Sent {
    /// The caller journals `spent`, together with what it makes of the reply.
    Replied { reply: Reply, model: String, spent: Record },
    /// The failure and `spent` are journalled, and any backoff is over.
    Failed { recovery: Recovery, spent: Record },
    /// Nothing was sent, since a person's message came while an agent's turn waited.
    Outdated,
}

impl Requests {
    /// Begins at the first healthy model of `model`'s chain.
    pub fn begin<'a>(&'a self, scope: &'a Scope, model: &Model) -> Result<Request<'a>, Error> {
        self.budget.check(model)?;
        Ok(Request { requests: self, scope, chain: self.providers.chain(model)? })
    }

    /// Like [`Self::begin`] for an agent's turn, which alone can wait for a batch API.
    pub fn begin_turn<'a>(&'a self, scope: &'a Scope, model: &Model) -> Result<Request<'a>, Error> {
        let mut request = self.begin(scope, model)?;
        if self.deferring.is_some() {
            request.choose_deferred();
        }
        Ok(request)
    }

    /// What an agent's turn pays on `model`.
    pub fn price(&self, scope: &Scope, model: &Model) -> Price {
        let price = model.pricing().unwrap_or_default();
        if self.defers(scope, model) { price.halved() } else { price }
    }

    fn defers(&self, scope: &Scope, model: &Model) -> bool {
        self.deferring.as_ref().is_some_and(|it| it.takes(scope, model))
    }
}

impl<'a> Request<'a> {
    /// The model that the next attempt goes to.
    pub fn target(&self) -> &Target {
        self.chain.target()
    }

    /// The target's limits in this run. A budget needs a cap, and a high one holds more of it.
    pub fn limits(&self) -> ModelLimits {
        let limits = self.target().limits();
        if self.requests.budget.is_metered() {
            return ModelLimits { needs_max_tokens: true, ..limits };
        }
        let default_max_tokens = limits.default_max_tokens.or(Some(THINKING_MAX_TOKENS));
        ModelLimits { default_max_tokens, ..limits }
    }

    /// Reserves the most that the next attempt can use. The hold is boxed, since each future that
    /// passes it on keeps room for it.
    pub async fn hold(&self, estimate: &Estimate) -> Result<Box<Hold<'a>>, HoldError> {
        let _waiting = self.requests.time.begin(self.scope, Activity::WaitingForBudget);
        self.requests.budget.hold(self.scope, estimate, self.target().model()).await.map(Box::new)
    }

    /// One attempt, of a prompt with about `tokens` tokens. `hold` sets its output cap.
    pub async fn send(
        &mut self,
        mut hold: Box<Hold<'a>>,
        prompt: Prompt<'_>,
        tokens: u64,
        on_delta: OnDelta<'_>,
    ) -> Result<Sent, Suspend> {
        if let Some(deferring) = &self.requests.deferring
            && self.target().is_deferred
        {
            return Box::pin(self.defer(deferring, hold, prompt, tokens)).await;
        }
        let model = self.target().model().label().to_string();
        let outcome = match self.chain.admit(&prompt, tokens).await {
            Ok(admitted) => {
                if !self.hold_everywhere(&mut hold, Sending::Now).await? {
                    return Ok(Sent::Outdated);
                }
                hold.commit().await?;
                let max_tokens = max_tokens(&hold);
                self.chain.send(admitted, Prompt { max_tokens, ..prompt }, on_delta).await
            }
            Err(fault) => Err(fault),
        };
        self.record_warnings();
        let mut is_out_of_budget = false;
        let (spent, fault) = match outcome {
            Ok(reply) => match flaw(&reply, hold.purpose(), max_tokens(&hold)) {
                Some(fault) if reply.finish == Finish::CutOff => {
                    is_out_of_budget = hold.is_short();
                    (hold.settle(&reply, u64::MAX), fault)
                }
                Some(fault) => (hold.settle(&reply, 0), fault),
                None => {
                    let bytes = bytes_of(&Message::Assistant(reply.message.clone()));
                    return Ok(Sent::Replied { spent: hold.settle(&reply, bytes), reply, model });
                }
            },
            Err(fault) => (hold.settle_failure(&fault), fault),
        };
        self.record_failure(model, &spent, &fault);
        let recovery =
            if is_out_of_budget { Recovery::OutOfBudget } else { self.chain.recover(fault).await };
        Ok(Sent::Failed { recovery, spent })
    }

    /// Whether an earlier attempt was deferred, so that [`Self::collect`] must come first.
    pub fn is_deferred(&self) -> bool {
        self.requests.deferring.is_some()
            && self.requests.journal.state(|it| it.deferrals.current(self.scope).is_some())
    }

    /// Reads the answer to the attempt that was deferred with `prompt`. `None` if it never ran, and
    /// so is to be made anew.
    pub async fn collect(&mut self, prompt: Prompt<'_>) -> Result<Option<Sent>, Suspend> {
        let Some(deferring) = &self.requests.deferring else { return Ok(None) };
        let Some(collected) = deferring.collect(&self.requests.journal, self.scope).await? else {
            return Ok(None);
        };
        let Collected { model, dispatch, is_short, answer, mut read } = collected;
        if let (Ok(reply), true) = (&mut read, dispatch.has_calls_in_text) {
            read_text_calls(reply);
        }
        let outcome = match (self.chain.restore(&dispatch, &model), read) {
            (true, read) => self.chain.read(prompt, &dispatch, &answer, read),
            // The agent has been given another model, so only a reply is of any use.
            (false, Ok(reply)) if !reply.is_empty() => Ok(reply),
            (false, _) => return Ok(None),
        };
        self.record_warnings();
        // It was paid for as the run started.
        let spent = Record::Spent { model: model.clone(), usage: Usage::default() };
        let (fault, is_out_of_budget) = match outcome {
            Ok(reply) => match flaw(&reply, Purpose::Work, dispatch.max_tokens) {
                Some(fault) => (fault, is_short && reply.finish == Finish::CutOff),
                None => return Ok(Some(Sent::Replied { reply, model, spent })),
            },
            Err(fault) => (fault, false),
        };
        self.record_failure(model, &spent, &fault);
        let recovery =
            if is_out_of_budget { Recovery::OutOfBudget } else { self.chain.recover(fault).await };
        self.choose_deferred();
        Ok(Some(Sent::Failed { recovery, spent }))
    }

    async fn defer(
        &self,
        deferring: &Deferring,
        mut hold: Box<Hold<'a>>,
        prompt: Prompt<'_>,
        tokens: u64,
    ) -> Result<Sent, Suspend> {
        if !self.hold_everywhere(&mut hold, Sending::Deferred).await? {
            return Ok(Sent::Outdated);
        }
        let written = self.chain.write(Prompt { max_tokens: max_tokens(&hold), ..prompt }, tokens);
        let stored =
            async { deferring.store(&self.requests.journal, self.target(), hold, written?).await };
        Err(stored.await.map_or_else(Suspend::Storage, |()| Suspend::Deferred))
    }

    fn choose_deferred(&mut self) {
        self.chain.defer(|model| self.requests.defers(self.scope, model));
    }

    /// Holds in the caps that the run shares. False if a person's message came meanwhile.
    async fn hold_everywhere(
        &self,
        hold: &mut Hold<'_>,
        sending: Sending,
    ) -> Result<bool, Suspend> {
        let _waiting = self.requests.time.begin(self.scope, Activity::WaitingForBudget);
        hold.hold_shared().await?;
        hold.hold_budgets(sending).await?;
        Ok(hold.purpose() == Purpose::Auxiliary || !self.requests.journal.has_unread(self.scope))
    }

    fn record_warnings(&mut self) {
        for warning in self.chain.take_warnings() {
            tracing::warn!(%warning);
            self.requests.journal.append(self.scope, vec![Record::Warned(warning)]);
        }
    }

    fn record_failure(&self, model: String, spent: &Record, fault: &Fault) {
        let failed = Record::RequestFailed { model, error: fault.message.clone() };
        self.requests.journal.append(self.scope, vec![spent.clone(), failed]);
    }
}

fn max_tokens(hold: &Hold<'_>) -> Option<u64> {
    Some(hold.grant.max_output).filter(|it| *it > 0)
}

/// Why the reply is worth asking for again, if it is. An agent can go on with one that was cut off,
/// and a summary cannot.
fn flaw(reply: &Reply, purpose: Purpose, max_tokens: Option<u64>) -> Option<Fault> {
    let is_unusable = match (purpose, reply.finish) {
        (_, Finish::Refused) => false,
        (Purpose::Work | Purpose::Answer, _) => reply.is_empty(),
        (Purpose::Auxiliary, finish) => finish == Finish::CutOff || reply.message.text.is_blank(),
    };
    is_unusable.then(|| match reply.finish {
        Finish::CutOff => Fault::cut_off(max_tokens),
        Finish::Complete | Finish::Refused => Fault::empty_reply(),
    })
}
