//! One budget for a whole tree of agents.
//!
//! Invariant: what is spent, held for requests in flight and set aside for agents never adds up
//! to more than the cap, unless a provider charges more than the upper bound that was held.

mod amount;
mod ledger;
mod quote;
#[cfg(test)]
mod tests;

pub use amount::Amount;
pub use ledger::{Answer, Funding, Grant, Ledger, Shortfall};
pub use quote::{Purpose, Quote};
