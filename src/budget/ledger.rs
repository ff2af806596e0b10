//! Who may spend what: hold before a request, settle after it, and keep enough back for each
//! agent to answer.

use std::collections::HashMap;

use super::{Amount, Purpose, Quote};
use crate::types::Scope;

/// An output cap is not lowered below this merely to keep a retry possible.
const MODEST_OUTPUT: u64 = 1024;

#[derive(Debug)]
pub struct Ledger {
    cap: Amount,
    spent: Amount,
    /// The sum of every account's claim.
    claimed: Amount,
    accounts: HashMap<Scope, Account>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Granted(Grant),
    /// Others hold what it needs and will settle. Ask again when the ledger changes.
    Wait,
    Denied(Shortfall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub max_output: u64,
    /// The agent asked to work, and may only sum up.
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shortfall {
    pub lacking: Amount,
    /// A prompt of this many tokens could still be paid for.
    pub affordable_input: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Funding {
    Funded,
    Wait,
    Refused,
}

#[derive(Clone, Copy, Debug, Default)]
struct Account {
    /// A subagent's own part, which nobody else may use while it lives.
    share: Amount,
    /// For its closing summary.
    kept: Amount,
    /// For its request in flight.
    held: Amount,
    /// How many of its delegations are under way.
    delegations: u32,
    /// It waits for the ledger or for a person.
    is_stalled: bool,
}

impl Account {
    fn claim(&self) -> Amount {
        self.share.max(self.kept + self.held)
    }

    /// Whether it will settle, stall or leave with no help from another account.
    fn is_moving(&self) -> bool {
        self.held != Amount::ZERO || (!self.is_stalled && self.delegations == 0)
    }
}

impl Ledger {
    pub fn new(cap: Amount, spent: Amount) -> Self {
        Self { cap, spent, claimed: Amount::ZERO, accounts: HashMap::new() }
    }

    pub fn cap(&self) -> Amount {
        self.cap
    }

    pub fn spent(&self) -> Amount {
        self.spent
    }

    pub fn raise_cap(&mut self, cap: Amount) {
        self.cap = self.cap.max(cap);
    }

    /// Holds the most that `quote` can use, until [`Self::settle`].
    pub fn request(&mut self, scope: &Scope, quote: &Quote) -> Answer {
        let room = self.room(scope);
        let answer = match quote.purpose {
            Purpose::Work => self.try_work(scope, quote, room),
            Purpose::Answer => self.try_answer(scope, quote, room),
            Purpose::Housekeeping => self.try_housekeeping(scope, quote, room),
        };
        self.change(scope, |account| {
            account.is_stalled = answer == Answer::Wait;
            if let Answer::Granted(Grant { max_output, is_last }) = answer {
                account.held = quote.request(max_output);
                match quote.purpose {
                    Purpose::Work if !is_last => account.kept = quote.closing(max_output),
                    Purpose::Work | Purpose::Answer => account.kept = Amount::ZERO,
                    Purpose::Housekeeping => {}
                }
            }
        });
        answer
    }

    pub fn settle(&mut self, scope: &Scope, used: Amount) {
        self.spent = self.spent + used;
        if self.accounts.contains_key(scope) {
            self.change(scope, |account| {
                account.held = Amount::ZERO;
                account.share = account.share - used;
            });
        }
    }

    /// Sets aside as much of `amount` as is free, for a resumed agent's closing summary.
    pub fn keep(&mut self, scope: &Scope, amount: Amount) {
        let kept = amount.min(self.room(scope));
        self.change(scope, |account| {
            account.kept = account.kept.max(kept);
            account.is_stalled = false;
        });
    }

    /// Gives each child half of an equal split of what `parent` can spare, and at least `least`.
    /// A funded delegation ends with [`Self::reunite`].
    pub fn fund(&mut self, parent: &Scope, children: &[Scope], least: Amount) -> Funding {
        let count = children.len().max(1) as u64;
        let own = self.account(parent);
        let split = (self.room(parent) - own.kept - own.held).map(|part| part / count);
        if !least.fits_in(split) {
            let in_flight: Amount = self.accounts.values().map(|account| account.held).sum();
            let may_fit = least.fits_in(split + in_flight.map(|part| part.div_ceil(count)));
            return if may_fit { Funding::Wait } else { Funding::Refused };
        }
        let share = self.capped(split.map(|part| part / 2).max(least));
        let from_parent = share.map(|part| part * count) - (self.cap - self.spent - self.claimed);
        self.change(parent, |account| {
            account.share = account.share - from_parent;
            account.delegations += 1;
        });
        for child in children {
            self.change(child, |account| *account = Account { share, ..Account::default() });
        }
        Funding::Funded
    }

    /// Ends a delegation. What the children did not use is free again.
    pub fn reunite(&mut self, parent: &Scope, children: &[Scope]) {
        children.iter().for_each(|child| self.close(child));
        if let Some(account) = self.accounts.get_mut(parent) {
            account.delegations = account.delegations.saturating_sub(1);
        }
    }

    /// Notes that an agent waits for a person, so that nobody waits for it.
    pub fn stall(&mut self, scope: &Scope) {
        if let Some(account) = self.accounts.get_mut(scope) {
            account.is_stalled = true;
        }
    }

    /// Frees all but a request in flight, which stays held until it is settled.
    pub fn close(&mut self, scope: &Scope) {
        let Some(account) = self.accounts.remove(scope) else { return };
        self.claimed = self.claimed - self.capped(account.claim());
        if account.held != Amount::ZERO {
            let held = account.held;
            self.change(scope, |left| *left = Account { held, is_stalled: true, ..*left });
        }
    }

    fn try_work(&self, scope: &Scope, quote: &Quote, room: Amount) -> Answer {
        let need = |output| quote.request(output) + quote.closing(output);
        self.offer(scope, quote, room, need).unwrap_or_else(|| {
            match self.try_answer(scope, quote, room) {
                Answer::Granted(grant) => Answer::Granted(Grant { is_last: true, ..grant }),
                other => other,
            }
        })
    }

    fn try_answer(&self, scope: &Scope, quote: &Quote, room: Amount) -> Answer {
        self.offer(scope, quote, room, |output| quote.request(output))
            .unwrap_or_else(|| deny(quote, room))
    }

    fn try_housekeeping(&self, scope: &Scope, quote: &Quote, room: Amount) -> Answer {
        // It never waits: its own agent may be what the others are waiting for.
        let room = room - self.account(scope).kept;
        match quote.best_output(room, |output| quote.request(output)) {
            Some(max_output) => Answer::Granted(Grant { max_output, is_last: false }),
            None => deny(quote, room),
        }
    }

    /// Grants the best output cap that fits, unless waiting could bring a better one.
    fn offer(
        &self,
        scope: &Scope,
        quote: &Quote,
        room: Amount,
        need: impl Fn(u64) -> Amount,
    ) -> Option<Answer> {
        let now = quote.best_output(room, &need);
        if now != Some(*quote.output.end()) {
            let moving =
                self.accounts.iter().filter(|(other, it)| *other != scope && it.is_moving());
            let may_return: Amount = moving.map(|(_, account)| account.claim()).sum();
            if quote.best_output((room + may_return).min(self.cap - self.spent), &need) > now {
                return Some(Answer::Wait);
            }
        }
        // A request that is lost is charged in full, so it should leave enough to be sent again.
        let twice = |output| need(output) + Amount { iterations: 0, ..quote.request(output) };
        let prudent = quote.best_output(self.cap - self.spent, twice).unwrap_or(0);
        let max_output = now?.min(prudent.max(MODEST_OUTPUT).max(*quote.output.start()));
        Some(Answer::Granted(Grant { max_output, is_last: false }))
    }

    /// What `scope` could use right now, its own claim included.
    fn room(&self, scope: &Scope) -> Amount {
        self.cap - self.spent - (self.claimed - self.capped(self.account(scope).claim()))
    }

    /// `amount` without the parts that have no cap, whose sums could overflow.
    fn capped(&self, amount: Amount) -> Amount {
        amount.zip(self.cap, |part, cap| if cap == u64::MAX { 0 } else { part })
    }

    fn account(&self, scope: &Scope) -> Account {
        self.accounts.get(scope).copied().unwrap_or_default()
    }

    fn change(&mut self, scope: &Scope, change: impl FnOnce(&mut Account)) {
        let account = self.accounts.entry(scope.clone()).or_default();
        let before = account.claim();
        change(account);
        let after = account.claim();
        self.claimed = self.claimed - self.capped(before) + self.capped(after);
    }
}

fn deny(quote: &Quote, room: Amount) -> Answer {
    Answer::Denied(Shortfall {
        lacking: quote.request(*quote.output.start()) - room,
        affordable_input: quote.affordable_input(room),
    })
}
