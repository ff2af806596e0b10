//! One request's way through a model and its fallbacks.
//!
//! A model that failed the request is never tried again for it; one that was only throttled, or
//! unwell for others, may be. Every request starts afresh, so work returns to a primary that is well.

use std::time::Instant;

use super::leg::{Leg, Step};
use crate::{
    model::{Model, OnDelta},
    policy::Ask,
    types::{Error, Prompt, Reply, Result},
    wire::{Fault, FaultClass},
};

pub struct Route {
    legs: Vec<Leg>,
    at: usize,
    target: Target,
}

/// The model that the next attempt goes to.
#[derive(Clone, Debug)]
pub struct Target {
    pub(super) model: Model,
    pub(super) window: u64,
    pub(super) max_tokens: Option<u64>,
    pub(super) output_ceiling: Option<u64>,
    pub(super) needs_max_tokens: bool,
}

/// What the caller does after a failed attempt. The target may have changed in every case.
#[derive(Debug, PartialEq)]
pub enum Recovery {
    Again,
    /// Shrink the history to fit the target's window, then try again.
    Shrink,
    /// Remove all reasoning from the history, then try again.
    DropReasoning,
    GiveUp(Fault),
}

impl Route {
    pub(super) fn new(legs: Vec<Leg>) -> Result<Self> {
        let now = Instant::now();
        let at = healthy(&legs, now).or_else(|| last_resort(&legs, now));
        let at = at.ok_or_else(|| Error::invalid("there is no model to ask"))?;
        Ok(Self { target: legs[at].target(), legs, at })
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// One attempt. Dropping the future ends it and frees its permit.
    pub async fn attempt(
        &mut self,
        prompt: Prompt<'_>,
        estimated_tokens: u64,
        on_delta: OnDelta<'_>,
    ) -> Result<Reply, Fault> {
        let ask = Ask { tokens: estimated_tokens, since: Instant::now() };
        let has_alternative = self.legs.iter().filter(|leg| leg.spent.is_none()).count() > 1;
        self.legs[self.at].attempt(prompt, ask, has_alternative, on_delta).await
    }

    /// Decides what follows the last attempt's `fault`, and does any waiting that it calls for.
    pub async fn recover(&mut self, fault: Fault) -> Recovery {
        let mut recovery = Recovery::Again;
        match self.legs[self.at].remedy(&fault).await {
            Step::Again => {}
            Step::AgainAfter(wait) => tokio::time::sleep(wait).await,
            Step::Shrink => recovery = Recovery::Shrink,
            Step::DropReasoning => recovery = Recovery::DropReasoning,
            Step::Elsewhere(wait) => match healthy(&self.legs, Instant::now()) {
                Some(next) if next != self.at => self.move_to(next, &fault),
                _ if wait.is_zero() => {
                    self.move_to(
                        last_resort(&self.legs, Instant::now()).unwrap_or(self.at),
                        &fault,
                    );
                }
                _ => tokio::time::sleep(wait).await,
            },
            Step::Spent => {
                self.legs[self.at].spent = Some(fault.clone());
                let now = Instant::now();
                match healthy(&self.legs, now).or_else(|| last_resort(&self.legs, now)) {
                    Some(next) => self.move_to(next, &fault),
                    None => recovery = Recovery::GiveUp(self.account(fault)),
                }
            }
        }
        self.target = self.legs[self.at].target();
        recovery
    }

    fn move_to(&mut self, next: usize, fault: &Fault) {
        if next != self.at {
            self.legs[self.at].provider.metrics.failed_over(self.legs[next].model.label(), fault);
            self.at = next;
        }
    }

    /// What each model said. The class is a key's or credit's only if every model's was.
    fn account(&self, mut last: Fault) -> Fault {
        let faults =
            self.legs.iter().filter_map(|leg| Some((leg.model.label(), leg.spent.as_ref()?)));
        let lines = faults.clone().map(|(model, fault)| {
            format!("the model `{model}` {}: {}", what_happened(fault.class), fault.message)
        });
        last.message = lines.collect::<Vec<_>>().join("; ");
        if last.is_out_of_credit_or_keys()
            && let Some((_, other)) = faults.clone().find(|(_, it)| !it.is_out_of_credit_or_keys())
        {
            last.class = other.class;
        }
        last
    }
}

impl Target {
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The configured context window, corrected by what the provider has said.
    pub fn window(&self) -> u64 {
        self.window
    }

    /// The configured output cap, lowered by what the provider has said.
    pub fn max_tokens(&self) -> Option<u64> {
        self.max_tokens
    }

    /// The largest output cap that the provider takes, if it has refused one.
    pub fn output_ceiling(&self) -> Option<u64> {
        self.output_ceiling
    }

    /// Whether the protocol demands an output cap.
    pub fn needs_max_tokens(&self) -> bool {
        self.needs_max_tokens
    }
}

fn healthy(legs: &[Leg], now: Instant) -> Option<usize> {
    legs.iter().position(|leg| leg.is_healthy(now))
}

/// With no healthy model: the throttled one that resumes first, else the first not yet given up.
fn last_resort(legs: &[Leg], now: Instant) -> Option<usize> {
    let open = legs.iter().enumerate().filter(|(_, leg)| leg.spent.is_none());
    let paused = open.clone().filter_map(|(at, leg)| Some((leg.provider.pause(now)?, at)));
    paused.min().map(|(_, at)| at).or_else(|| open.map(|(at, _)| at).next())
}

fn what_happened(class: FaultClass) -> &'static str {
    match class {
        FaultClass::Transient | FaultClass::Empty => "kept failing",
        FaultClass::Throttled => "is rate limited",
        FaultClass::NoCredit => "has no credit left",
        FaultClass::Unauthorized => "has no valid key",
        FaultClass::Overflow { .. } | FaultClass::Crowded { .. } => {
            "cannot fit the conversation in its context window"
        }
        FaultClass::OutputCap { .. } | FaultClass::StaleReasoning | FaultClass::Rejected => {
            "failed"
        }
    }
}
