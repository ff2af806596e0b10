//! The run's ledger made safe to share: waiting for holds, and journalling what is held and spent.

use std::{pin::pin, sync::Arc};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Control;
use crate::{
    agent::Gauge,
    budget::{Amount, Answer, Funding, Grant, Ledger, Quote, Shortfall},
    model::Model,
    store::Journal,
    telemetry::audit::{self, Basis},
    types::{Ending, Error, Limits, Money, Record, Result, Scope, Tokens, Usage},
    wire::Fault,
};

/// A dollar cap that several runs share, such as a batch's.
pub trait SharedCap: Send + Sync {
    /// Holds between `least` and `wanted`, waiting while only others' holds are in the way.
    /// `None` if not even `least` is left.
    fn hold(&self, least: Money, wanted: Money) -> BoxFuture<'_, Result<Option<Money>>>;

    fn settle(&self, held: Money, spent: Money);
}

pub struct Treasury {
    ledger: Mutex<Ledger>,
    changed: Notify,
    limits: Limits,
    journal: Arc<Journal>,
    shared_cap: Option<Arc<dyn SharedCap>>,
    control: Control,
}

pub enum Refusal {
    Budget(Shortfall),
    SharedCap,
    Storage(Error),
}

/// The budget for one request. If it is dropped unsettled, all of it is charged.
pub struct Hold<'a> {
    treasury: &'a Treasury,
    scope: &'a Scope,
    pub grant: Grant,
    /// What is charged if nothing else is known.
    ceiling: Usage,
    shared: Option<Money>,
    model: Model,
    is_settled: bool,
}

/// A delegation's shares. Dropping it returns what the children did not use.
pub struct Shares<'a> {
    treasury: &'a Treasury,
    parent: &'a Scope,
    children: &'a [Scope],
}

impl Treasury {
    pub fn new(
        journal: Arc<Journal>,
        shared_cap: Option<Arc<dyn SharedCap>>,
        control: Control,
    ) -> Self {
        let (limits, items, usage) = journal.progress(|it| (it.limits, it.items, it.usage));
        let ledger = Mutex::new(Ledger::new(Amount::cap(&limits, items), usage.into()));
        Self { ledger, changed: Notify::new(), limits, journal, shared_cap, control }
    }

    /// Whether tokens or dollars are capped, so that each request needs an upper bound.
    pub fn is_metered(&self) -> bool {
        self.limits.tokens.is_some() || self.has_dollar_cap()
    }

    pub fn has_dollar_cap(&self) -> bool {
        self.limits.cost.is_some() || self.shared_cap.is_some()
    }

    pub fn gauge(&self) -> Gauge {
        let ledger = self.ledger.lock();
        Gauge { used: ledger.spent().iterations, cap: ledger.cap().iterations }
    }

    /// Grows the default cap on iterations by the `for_each` items that have been journalled.
    pub fn count_items(&self) {
        let cap = Amount::cap(&self.limits, self.journal.progress(|it| it.items));
        self.change(|ledger| ledger.raise_cap(cap));
    }

    /// Holds the most that a request can use. Sync the journal before sending it.
    pub async fn hold<'a>(
        &'a self,
        scope: &'a Scope,
        quote: &Quote,
        model: &Model,
    ) -> Result<Hold<'a>, Refusal> {
        let grant = self
            .until(|ledger| match ledger.request(scope, quote) {
                Answer::Granted(grant) => Some(Ok(grant)),
                Answer::Denied(shortfall) => Some(Err(Refusal::Budget(shortfall))),
                Answer::Wait => None,
            })
            .await?;
        let (ceiling, model) = (Usage::default(), model.clone());
        let mut hold =
            Hold { treasury: self, scope, grant, ceiling, shared: None, model, is_settled: false };
        if let Some(cap) = &self.shared_cap {
            let cost = |output| quote.request(output).cost;
            let held = cap.hold(cost(*quote.output.start()), cost(grant.max_output)).await;
            let held = held.map_err(Refusal::Storage)?.ok_or(Refusal::SharedCap)?;
            hold.shared = Some(held);
            let room = Amount { cost: held, ..quote.request(grant.max_output) };
            hold.grant.max_output =
                quote.best_output(room, |output| quote.request(output)).unwrap_or(grant.max_output);
        }
        if self.is_metered() {
            let tokens =
                Tokens { input: quote.input, output: hold.grant.max_output, ..Tokens::default() };
            let cost = hold.model.pricing().map(|price| price.ceiling(tokens.input, tokens.output));
            hold.ceiling = Usage::new(0, tokens, cost);
            self.journal.append(scope, vec![Record::Held(hold.ceiling)]);
        }
        Ok(hold)
    }

    /// Gives each child its share, or returns `None` if each cannot have `least`.
    pub async fn fund<'a>(
        &'a self,
        parent: &'a Scope,
        children: &'a [Scope],
        least: Amount,
    ) -> Option<Shares<'a>> {
        let funding = self.until(|ledger| {
            Some(ledger.fund(parent, children, least)).filter(|it| *it != Funding::Wait)
        });
        (funding.await == Funding::Funded).then(|| Shares { treasury: self, parent, children })
    }

    pub fn keep(&self, scope: &Scope, amount: Amount) {
        self.change(|ledger| ledger.keep(scope, amount));
    }

    pub fn stall(&self, scope: &Scope) {
        self.change(|ledger| ledger.stall(scope));
    }

    pub fn close(&self, scope: &Scope) {
        self.change(|ledger| ledger.close(scope));
    }

    /// Says which cap stands in the way of `shortfall`.
    pub fn explain(&self, shortfall: &Shortfall) -> String {
        let (cap, spent) = {
            let ledger = self.ledger.lock();
            (ledger.cap(), ledger.spent())
        };
        if shortfall.lacking.iterations > 0 {
            format!("the budget of {} iterations is spent", cap.iterations)
        } else if shortfall.lacking.tokens > 0 {
            format!(
                "another request could pass the budget of {} tokens ({} spent)",
                cap.tokens, spent.tokens
            )
        } else {
            format!("another request could pass the budget of {} ({} spent)", cap.cost, spent.cost)
        }
    }

    async fn until<T>(&self, attempt: impl Fn(&mut Ledger) -> Option<T>) -> T {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let outcome = attempt(&mut self.ledger.lock());
            if let Some(outcome) = outcome {
                // Whoever waited for this account to move has something new to look at.
                self.changed.notify_waiters();
                return outcome;
            }
            changed.await;
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let outcome = change(&mut self.ledger.lock());
        self.changed.notify_waiters();
        outcome
    }
}

impl Hold<'_> {
    /// Charges a completed reply of `bytes` bytes. The record must be journalled.
    pub fn settle(mut self, iterations: u64, reported: Option<Tokens>, bytes: u64) -> Record {
        let bound = Tokens {
            input: self.ceiling.input_tokens(),
            output: bytes.min(self.ceiling.output_tokens()),
            ..Tokens::default()
        };
        let tokens = reported.unwrap_or(bound);
        let cost = self.model.pricing().map(|price| price.of(tokens));
        let basis = if reported.is_some() { Basis::Reported } else { Basis::Bound };
        self.charge(Usage::new(iterations, tokens, cost), basis)
    }

    /// Charges a failed request in full if the provider may have billed it, and else nothing.
    pub fn settle_failure(mut self, fault: &Fault) -> Record {
        self.charge(
            if fault.may_have_cost() { self.ceiling } else { Usage::default() },
            Basis::Bound,
        )
    }

    fn charge(&mut self, usage: Usage, basis: Basis) -> Record {
        self.is_settled = true;
        let Treasury { shared_cap, control, journal, .. } = self.treasury;
        audit::charged(journal, self.scope, self.model.label(), usage, basis);
        let (cap, spent) = self.treasury.change(|ledger| {
            ledger.settle(self.scope, usage.into());
            (ledger.cap(), ledger.spent())
        });
        if let Some((cap, held)) = shared_cap.as_ref().zip(self.shared) {
            cap.settle(held, usage.cost().unwrap_or_default());
        }
        if !spent.fits_in(cap) && usage != Usage::default() {
            let why = format!(
                "the budget was passed: {} charged for {} tokens, more than the {} that were held for the request",
                self.model.label(),
                usage.total_tokens(),
                self.ceiling.total_tokens()
            );
            control.halt(Ending::exhausted((), why));
        }
        Record::Spent { model: self.model.label().into(), usage }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        // The journal needs no record: it charges a `Held` that no `Spent` follows.
        if !self.is_settled {
            self.charge(self.ceiling, Basis::Bound);
        }
    }
}

impl Drop for Shares<'_> {
    fn drop(&mut self) {
        self.treasury.change(|ledger| ledger.reunite(self.parent, self.children));
    }
}
