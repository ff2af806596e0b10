//! What a run has copied from another, and what it keeps from before its file was edited.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::types::{CallResult, CopiedStep, Ending, PastCall, Provenance, Record, Scope};

#[derive(Clone, Debug, Default)]
pub struct Copied {
    /// Each step of the other run is copied once.
    sources: HashSet<Scope>,
    /// The copies that their steps have yet to record as their endings.
    unrecorded: HashMap<Scope, Ending>,
}

#[derive(Clone, Debug, Default)]
pub struct Revisions {
    restarts: HashMap<Scope, u32>,
    /// Each with the call that it has answered.
    calls: Vec<(PastCall, Option<(Scope, u32)>)>,
}

impl Copied {
    pub fn apply(&mut self, scope: &Scope, record: &Record) {
        match record {
            Record::Copied(steps) => {
                for CopiedStep { scope, source, ending, .. } in steps.iter() {
                    self.sources.insert(source.clone());
                    let provenance =
                        Provenance { source: Some(source.clone()), ..Provenance::default() };
                    let ending = Ending { provenance: Some(provenance.into()), ..ending.clone() };
                    self.unrecorded.insert(scope.clone(), ending);
                }
            }
            Record::StepEnded(_) if !self.unrecorded.is_empty() => {
                drop(self.unrecorded.remove(scope))
            }
            Record::Revised(revision) => {
                revision.restarted.iter().for_each(|scope| drop(self.unrecorded.remove(scope)));
            }
            _ => {}
        }
    }

    pub fn has_source(&self, source: &Scope) -> bool {
        self.sources.contains(source)
    }

    pub fn ending(&self, scope: &Scope) -> Option<&Ending> {
        self.unrecorded.get(scope)
    }
}

impl Revisions {
    pub fn apply(&mut self, scope: &Scope, record: &Record) {
        match record {
            Record::Revised(revision) => {
                let restarted: HashSet<_> = revision.restarted.iter().collect();
                restarted
                    .iter()
                    .for_each(|it| *self.restarts.entry((*it).clone()).or_default() += 1);
                for (_, answered) in &mut self.calls {
                    answered.take_if(|(caller, _)| {
                        caller.ancestors().any(|it| restarted.contains(&it))
                    });
                }
                let known: HashSet<_> = self.calls.iter().map(|it| it.0.made_by.clone()).collect();
                let new = revision.calls.iter().filter(|call| !known.contains(&call.made_by));
                self.calls.extend(new.map(|call| (call.clone(), None)));
            }
            Record::CallMatched { call, past } => {
                if let Some((_, answered)) = self.calls.get_mut(*past) {
                    *answered = Some((scope.clone(), *call));
                }
            }
            _ => {}
        }
    }

    pub fn restarts(&self, step: &Scope) -> u32 {
        self.restarts.get(step).copied().unwrap_or(0)
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// Each past call, with the caller that it has answered.
    pub fn calls(&self) -> impl Iterator<Item = (&PastCall, Option<&Scope>)> {
        self.calls.iter().map(|(past, answered)| (past, answered.as_ref().map(|it| &it.0)))
    }

    /// The position and the result of the past call that answers this one. Each answers only one.
    pub fn answer(
        &self,
        (caller, number): (&Scope, u32),
        tool: &str,
        is_same: impl Fn(&Value) -> bool,
    ) -> Option<(usize, CallResult)> {
        let is_own = |by: &Option<(Scope, u32)>| {
            by.as_ref().is_some_and(|it| it.0 == *caller && it.1 == number)
        };
        let fits = |past: &PastCall| {
            past.tool == tool && past.within.contains(caller) && is_same(&past.arguments)
        };
        let position = self.calls.iter().position(|(_, by)| is_own(by));
        let position = position
            .or_else(|| self.calls.iter().position(|(past, by)| by.is_none() && fits(past)))?;
        Some((position, self.calls[position].0.result.clone()))
    }
}
