//! What a step, or one of its items, has recorded.

use std::sync::Arc;

use serde_json::Value;

use crate::types::{CallResult, Ending, Record, Text};

#[derive(Debug, Default)]
pub struct StepLog {
    /// The run's attempt in which it last started, if it has.
    pub attempt: Option<u32>,
    /// How often it was started again after it had ended.
    pub retries: u32,
    pub state_at: u64,
    pub items: Option<Arc<[Value]>>,
    pub ending: Option<Ending>,
    pub command: CommandLog,
    /// How many answers checks have refused, and what the last check said.
    pub rework: Option<(u32, Text)>,
    /// The checks that refused one since it last started.
    pub refusals: Vec<usize>,
}

/// The step's command. One that was cut off keeps its number, so a retry knows of the doubt.
#[derive(Debug, Default)]
pub struct CommandLog {
    pub number: u32,
    pub starts: u32,
    pub result: Option<CallResult>,
    /// It succeeded last time, and the step failed only on what it printed.
    pub has_had_its_effect: bool,
}

impl StepLog {
    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::StepStarted { attempt, state_at, items } => {
                if self.attempt.replace(*attempt).is_none() {
                    (self.state_at, self.items) = (*state_at, items.clone());
                }
                if self.ending.take().is_some() {
                    self.retry();
                }
            }
            Record::CallStarted { .. } => self.command.starts += 1,
            Record::CallEnded { result, .. } => self.command.result = Some((**result).clone()),
            Record::CheckFailed { check, feedback } => {
                let count = self.rework.as_ref().map_or(0, |(count, _)| *count);
                self.rework = Some((count + 1, feedback.clone()));
                self.refusals.push(*check);
            }
            Record::StepEnded(ending) => self.ending = Some((**ending).clone()),
            _ => {}
        }
    }

    fn retry(&mut self) {
        self.retries += 1;
        self.refusals.clear();
        if let Some(result) = &self.command.result {
            let (number, has_had_its_effect) = (self.command.number + 1, result.is_ok());
            self.command = CommandLog { number, has_had_its_effect, ..CommandLog::default() };
        }
    }
}
