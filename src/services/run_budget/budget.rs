//! The run's ledger made safe to share: its caps, its shares, and waiting for room in it.

use std::{
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    agent::IterationCount,
    budget::{Amount, Funding, Ledger, Shortfall},
    journal::{Journal, OpenDeferral},
    model::Model,
    services::{
        control::Control,
        shared_budget::{JoinedBudgets, Spender},
    },
    types::{Error, Limits, Money, Record, Result, Scope, SharedBudget, Suspend, Usage},
};

/// After this long with no change to the ledger, a wait may be a deadlock among users' tools.
const PATIENCE: Duration = Duration::from_secs(60);

/// A dollar cap that several runs share, such as a batch's.
pub trait SharedCap: Send + Sync {
    /// Holds between `least` and `wanted`, waiting while only others' holds are in the way.
    /// `None` if not even `least` is left, or if deferred requests hold what it needs.
    fn hold(&self, least: Money, wanted: Money) -> BoxFuture<'_, Result<Option<Money>>>;

    fn settle(&self, held: Money, spent: Money);

    /// Whether a hold outlives its process, and is then charged.
    fn is_durable(&self) -> bool;
}

pub struct RunBudget {
    ledger: Mutex<Ledger>,
    changed: Notify,
    /// The ledger has holds that will not be settled before the run stops.
    pub(super) has_deferred: AtomicBool,
    limits: Limits,
    pub(super) journal: Arc<Journal>,
    pub(super) shared_cap: Option<Arc<dyn SharedCap>>,
    spender: Arc<Spender>,
    /// Set when the run first names one.
    joined: OnceLock<Box<JoinedBudgets>>,
    pub(super) control: Control,
}

/// A delegation's shares. Dropping it returns what the children did not use.
pub struct ChildBudgets<'a> {
    budget: &'a RunBudget,
    parent: &'a Scope,
    children: &'a [Scope],
}

impl RunBudget {
    pub fn new(
        journal: Arc<Journal>,
        shared_cap: Option<Arc<dyn SharedCap>>,
        spender: Arc<Spender>,
        control: Control,
    ) -> Self {
        let (limits, items, usage) = journal.state(|it| (it.limits, it.items, it.usage));
        let (mut ledger, mut has_deferred) =
            (Ledger::new(Amount::cap(&limits, items), usage.into()), false);
        journal.state(|it| {
            for OpenDeferral { scope, request, .. } in it.deferrals.unpaid() {
                let held = Amount { iterations: 1, ..request.held.into() };
                ledger.hold_deferred(&request.account(scope), held);
                has_deferred = true;
            }
        });
        Self {
            ledger: Mutex::new(ledger),
            has_deferred: has_deferred.into(),
            changed: Notify::new(),
            limits,
            journal,
            shared_cap,
            spender,
            joined: OnceLock::new(),
            control,
        }
    }

    /// Counts all that is spent at and below `scope` against these budgets too.
    pub fn join(&self, scope: &Scope, budgets: Vec<SharedBudget>) {
        if !budgets.is_empty() {
            let names = budgets.iter().map(|it| it.name.clone()).collect();
            self.journal.append(
                &Scope::default(),
                vec![Record::BudgetsJoined { scope: scope.clone(), names }],
            );
            self.joined
                .get_or_init(|| Box::new(JoinedBudgets::new(self.spender.clone())))
                .join(scope, budgets);
        }
    }

    pub fn joined(&self) -> Option<&JoinedBudgets> {
        self.joined.get().map(Box::as_ref)
    }

    /// Whether tokens or dollars are capped, so that each request needs an upper bound.
    pub fn is_metered(&self) -> bool {
        self.limits.tokens.is_some() || self.has_dollar_cap()
    }

    pub fn has_dollar_cap(&self) -> bool {
        self.limits.cost.is_some() || self.shared_cap.is_some() || self.joined().is_some()
    }

    /// Refuses a model whose requests the caps in force could not bound.
    pub fn check(&self, model: &Model) -> Result<()> {
        if !self.is_metered() {
            return Ok(());
        }
        for model in model.chain() {
            let (config, label) = (model.config(), model.label());
            if let Some(field) = config.unbounded_field() {
                return Err(Error::invalid(format!(
                    "`extra_body.{field}` lets the model `{label}` write more than a budget holds \
                     for. Remove it, or the cap on tokens or dollars"
                )));
            }
            if let Some(field) = config.unpriced_field().filter(|_| self.has_dollar_cap()) {
                return Err(Error::invalid(format!(
                    "`extra_body.{field}` makes the model `{label}` cost more than usual. Under a \
                     dollar cap, give its `price` a `multiplier`: 1 if the price already allows for it"
                )));
            }
        }
        Ok(())
    }

    /// `None` if agents are not to be told how many iterations are gone.
    pub fn iterations_to_warn_of(&self) -> Option<IterationCount> {
        let ledger = self.ledger.lock();
        let count =
            IterationCount { used: ledger.spent().iterations, cap: ledger.cap().iterations };
        self.limits.warns().then_some(count)
    }

    /// Grows the default cap on iterations by the `for_each` items that have been journalled.
    pub fn count_items(&self) {
        let cap = Amount::cap(&self.limits, self.journal.state(|it| it.items));
        self.change(|ledger| ledger.raise_cap(cap));
    }

    /// Reserves the price of a call that `caller` makes, or says why it cannot.
    pub async fn hold_price(
        &self,
        caller: &Scope,
        scope: &Scope,
        cost: Money,
    ) -> Result<Result<(), String>, Suspend> {
        let price = Amount { cost, ..Amount::ZERO };
        self.until(|ledger| match ledger.hold_price(caller, scope, price) {
            Funding::Funded => Some(Ok(())),
            Funding::Wait => None,
            Funding::Refused => Some(Err(format!(
                "the budget of {} ({} spent) cannot spare that, so this attempt was not made",
                ledger.cap().cost,
                ledger.spent().cost
            ))),
        })
        .await
    }

    pub fn settle_price(&self, scope: &Scope, cost: Money) {
        self.change(|ledger| {
            ledger.settle(scope, Amount { cost, ..Amount::ZERO });
            ledger.close(scope);
        });
    }

    /// Counts what a replayed request or call once used, unless that would pass the cap.
    pub fn count_replayed(&self, scope: &Scope, usage: Usage) -> bool {
        self.change(|ledger| {
            let fits = (ledger.spent() + usage.into()).fits_in(ledger.cap());
            if fits {
                ledger.settle(scope, usage.into());
            }
            fits
        })
    }

    pub fn shared_cap(&self) -> Option<&dyn SharedCap> {
        self.shared_cap.as_deref()
    }

    /// Gives each child its share, or returns `None` if each cannot have `least`.
    pub async fn fund<'a>(
        &'a self,
        parent: &'a Scope,
        children: &'a [Scope],
        least: Amount,
    ) -> Result<Option<ChildBudgets<'a>>, Suspend> {
        let funding = self.until(|ledger| {
            Some(ledger.fund(parent, children, least)).filter(|it| *it != Funding::Wait)
        });
        let is_funded = funding.await? == Funding::Funded;
        Ok(is_funded.then(|| ChildBudgets { budget: self, parent, children }))
    }

    pub fn reserve_for_summary(&self, scope: &Scope, amount: Amount) {
        self.change(|ledger| ledger.reserve_for_summary(scope, amount));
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

    pub(super) async fn until<T>(
        &self,
        attempt: impl Fn(&mut Ledger) -> Option<T>,
    ) -> Result<T, Suspend> {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let (outcome, has_changed) = {
                let mut ledger = self.ledger.lock();
                let version = ledger.version();
                (attempt(&mut ledger), ledger.version() != version)
            };
            if has_changed {
                // Whoever waited for this account to move has something new to look at.
                self.changed.notify_waiters();
            }
            if let Some(outcome) = outcome {
                return Ok(outcome);
            }
            if self.has_deferred.load(Ordering::Relaxed) {
                return Err(Suspend::Deferred);
            }
            if tokio::time::timeout(PATIENCE, changed).await.is_err() {
                self.change(Ledger::stall_callers);
            }
        }
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let outcome = change(&mut self.ledger.lock());
        self.changed.notify_waiters();
        outcome
    }
}

impl Drop for ChildBudgets<'_> {
    fn drop(&mut self) {
        self.budget.change(|ledger| ledger.end_delegation(self.parent, self.children));
    }
}
