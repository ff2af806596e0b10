//! What a step, or one of its items or rounds, has recorded.

use std::sync::Arc;

use serde_json::Value;

use crate::types::{
    CallResult, Ending, Isolation, Record, Text, of_a_conversation, of_a_run, of_any_scope,
};

#[derive(Debug, Default)]
pub struct StepState {
    /// The run's attempt in which it last started, if it has.
    pub attempt: Option<u32>,
    /// Its group, or its run, has since ended without it.
    pub is_dropped: bool,
    /// How often it was started again after it had ended.
    pub retries: u32,
    /// How often an edit of its file made it begin anew.
    pub restarts: u32,
    /// It is not copied from the run that is reused.
    pub is_fresh: bool,
    pub is_approved_again: bool,
    pub state_at: u64,
    pub items: Option<Arc<[Value]>>,
    pub ending: Option<Ending>,
    /// The newest of its rounds that is due.
    pub round: u32,
    pub call: CallState,
    /// How many answers checks have refused, and what the last check said.
    pub rework: Option<(u32, Text)>,
    /// The checks that refused one since it last started.
    refusals: Vec<usize>,
    /// Its checks have passed, and the merge of its agent's copy has begun.
    pub is_merging: bool,
}

/// The step's call. One that was cut off keeps its number, so a retry knows of the doubt.
#[derive(Debug, Default)]
pub struct CallState {
    pub number: u32,
    pub result: Option<CallResult>,
    /// A `tool` step has recorded its arguments.
    pub is_announced: bool,
    /// It succeeded last time, and the step failed only on what it gave.
    pub has_succeeded: bool,
    /// See [`CallResult::had_effect`], of last time.
    pub had_effect: bool,
}

impl StepState {
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::StepStarted { attempt, state_at, items } => {
                self.is_dropped = false;
                if self.attempt.replace(*attempt).is_none() {
                    (self.state_at, self.items) = (*state_at, items.clone());
                }
                if self.ending.take().is_some() {
                    self.retry();
                }
            }
            Record::CallEnded { result, .. } => self.call.result = Some((**result).clone()),
            Record::NotCopied { .. } => self.is_fresh = true,
            Record::ApprovedAgain => self.is_approved_again = true,
            Record::Revised(_) => {
                let call = CallState { number: self.call.number + 1, ..CallState::default() };
                let (retries, restarts) = (self.retries + 1, self.restarts + 1);
                *self = Self { retries, restarts, call, ..Self::default() };
            }
            Record::RoundDue { round } => self.round = *round,
            Record::StepCalled { .. } => self.call.is_announced = true,
            Record::StateReread { state_at } => {
                self.state_at = *state_at;
                self.call = CallState { number: self.call.number + 1, ..CallState::default() };
            }
            Record::CheckFailed { check, feedback } => {
                let count = self.rework.as_ref().map_or(0, |(count, _)| *count);
                self.rework = Some((count + 1, feedback.clone()));
                self.refusals.push(*check);
                self.is_merging = false;
            }
            Record::Isolation(what) => self.is_merging = !matches!(what, Isolation::Copied { .. }),
            Record::StepEnded(ending) => self.ending = Some((**ending).clone()),
            // It is taken up as a killed one is.
            Record::StepDropped(_) => self.is_dropped = true,
            // `RunState` counts attempts.
            Record::CallStarted { .. } | Record::CallAborted { .. } => {}
            Record::CallReopened { .. }
            | Record::Observed { .. }
            | Record::Retracted { .. }
            | of_a_run!()
            | of_a_conversation!()
            | of_any_scope!() => {}
        }
    }

    /// How many answers this check has refused since the step last started.
    pub fn refusals_by(&self, check: usize) -> usize {
        self.refusals.iter().filter(|refuser| **refuser == check).count()
    }

    /// A name for something of the step's that shares nothing with its like before a restart.
    pub fn of_this_start(&self, name: &str) -> String {
        match self.restarts {
            0 => name.into(),
            restarts => format!("{name}.{}", restarts + 1),
        }
    }

    fn retry(&mut self) {
        self.retries += 1;
        self.refusals.clear();
        if let Some(result) = &self.call.result {
            let (number, has_succeeded, had_effect) =
                (self.call.number + 1, result.is_ok(), result.had_effect);
            self.call = CallState { number, has_succeeded, had_effect, ..CallState::default() };
        }
    }
}
