//! A run as its entries tell it. The live run and every later reader use this same fold.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::types::{
    Ending, Entry, Limits, Pending, Record, Scope, Start, Status, Usage, is_legal_tool_name,
};

/// The journal has them all; an outcome lists only the first.
const MAX_ERRORS: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub start: Option<Arc<Start>>,
    pub limits: Limits,
    pub started_at: u64,
    pub updated_at: u64,
    pub last_seq: u64,
    /// `None` while it runs, and after a kill.
    pub ending: Option<Ending>,
    /// How often it was resumed after failing or running out of budget.
    pub attempt: u32,
    pub usage: Usage,
    /// Items of the `for_each` steps that have started.
    pub items: u64,
    /// The top-level steps that have started.
    pub steps: HashMap<Scope, Ending>,
    pub state: IndexMap<String, (Arc<Value>, u64)>,
    /// By id, with the place that asked.
    pub pending: IndexMap<String, (Scope, Pending)>,
    /// Failed requests and calls, and warnings, whether or not the run got over them.
    pub errors: Vec<String>,
    /// The calls that have ended, by tool.
    pub tools: BTreeMap<String, Calls>,
    /// What is held for the requests under way.
    pub holds: HashMap<Scope, Usage>,
    /// Time worked before the latest start or resume, and when that was.
    worked: Duration,
    working_since: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calls {
    pub calls: u64,
    pub failed: u64,
}

impl Progress {
    pub fn of<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Self {
        let mut progress = Self::default();
        entries.into_iter().for_each(|entry| progress.apply(entry));
        progress
    }

    pub fn apply(&mut self, entry: &Entry) {
        entry.records.iter().for_each(|record| self.apply_record(entry, record));
        (self.updated_at, self.last_seq) = (entry.at, entry.seq);
    }

    /// Counts each request that was never settled as if it had used all that was held for it.
    pub fn charge_holds(&mut self) {
        self.holds.drain().for_each(|(_, held)| self.usage += held);
    }

    /// The time that processes have spent on the run, up to its newest entry.
    pub fn worked(&self) -> Duration {
        self.worked + Duration::from_millis(self.updated_at.saturating_sub(self.working_since))
    }

    fn apply_record(&mut self, Entry { at, scope, .. }: &Entry, record: &Record) {
        if let Record::CallEnded { tool, result, .. } = record
            // A step's command is recorded as `step NAME`, and is no tool.
            && is_legal_tool_name(tool)
        {
            let count = self.tools.entry(tool.clone()).or_default();
            count.calls += 1;
            count.failed += u64::from(!result.is_ok());
        }
        let is_top_step = || !scope.as_str().contains('/');
        match record {
            Record::RunStarted(start) => {
                (self.start, self.limits) = (Some(start.clone()), start.limits);
                (self.started_at, self.working_since) = (*at, *at);
            }
            Record::RunResumed { limits } => {
                self.charge_holds();
                (self.worked, self.working_since) = (self.worked(), *at);
                self.limits = *limits;
                self.attempt +=
                    u32::from(self.ending.take().is_some_and(|ending| ending.calls_for_retry()));
            }
            Record::RunStopped(ending) => {
                self.charge_holds();
                if ending.status.is_finished() {
                    self.pending.clear();
                }
                self.ending = Some((**ending).clone());
            }
            Record::StepStarted { items, .. } => {
                self.items += items.as_ref().map_or(0, |items| items.len() as u64);
                if is_top_step() {
                    self.steps.insert(scope.clone(), Ending::new(Status::Running));
                }
            }
            Record::StepEnded(ending) => {
                self.pending.retain(|_, (asker, _)| !scope.contains(asker));
                if is_top_step() {
                    self.steps.insert(scope.clone(), (**ending).clone());
                }
            }
            Record::Held(held) => {
                if let Some(unsettled) = self.holds.insert(scope.clone(), *held) {
                    self.usage += unsettled;
                }
            }
            Record::Spent { usage, .. } => {
                self.holds.remove(scope);
                self.usage += *usage;
            }
            Record::StateWritten { key, value, version, .. } => {
                self.state.insert(key.clone(), (value.clone(), *version));
            }
            Record::Asked(pending) => {
                self.pending.insert(pending.id.clone(), (scope.clone(), (**pending).clone()));
            }
            Record::Decided { id, .. } => {
                self.pending.shift_remove(id);
            }
            Record::CallEnded { tool, result, .. } if !result.is_ok() => {
                self.note_error(|| {
                    format!("{tool}: {}", result.condensed.as_ref().unwrap_or(&result.text))
                });
            }
            Record::RequestFailed { model, error } => {
                self.note_error(|| format!("{model}: {error}"))
            }
            Record::Warned(warning) => self.note_error(|| warning.clone()),
            _ => {}
        }
    }

    fn note_error(&mut self, error: impl FnOnce() -> String) {
        if self.errors.len() < MAX_ERRORS {
            self.errors.push(error());
        }
    }
}
