//! What a batch row's new run takes over from the run that it replaces.
//!
//! Invariant: the new run begins no step until every unsafe call of the old run's unfinished steps
//! has a known outcome, and its own journal keeps those outcomes.

use std::{collections::HashMap, sync::Arc};

use super::{
    revise::{Doubt, UnsafeCall, unsafe_calls},
    shared::Engine,
    workflow::LoadedWorkflow,
};
use crate::{
    flow::Surveyed,
    journal::{RunState, SharedState},
    services::reuse::survey_of,
    types::{Entry, Record, Result, RunId, Scope, Start, Status},
};

impl Engine {
    /// The unsafe calls that a run must record before its first step. `own` are its entries so far.
    pub(super) async fn inherited_calls(
        &self,
        start: &Start,
        own: &[Entry],
        now: &LoadedWorkflow,
    ) -> Result<Vec<UnsafeCall>> {
        let Some(old) = replaced_run(start).filter(|_| !has_begun_a_step(own)) else {
            return Ok(Vec::new());
        };
        let entries = self.store().read(old, 0, None).await?;
        let state = RunState::of(&entries);
        let Some(began) = state.start.as_deref() else { return Ok(Vec::new()) };
        let file = self.workflow_of(began, now).await?;
        let values = Arc::new(SharedState::replay(&entries));
        let steps = survey_of((old, began), file.definition(), &entries, &values);
        Ok(calls_of_unfinished_steps(&entries, &state, &steps))
    }

    /// The run that `id` replaced, if `id` began no step. What the row has done is then still there.
    pub(super) async fn run_behind(&self, id: &RunId) -> Result<Option<RunId>> {
        let start = self.start_of(id).await?;
        let Some(older) = start.as_deref().and_then(replaced_run) else { return Ok(None) };
        let has_begun = has_begun_a_step(&self.store().read(id, 0, None).await?);
        Ok((!has_begun && self.start_of(older).await?.is_some()).then(|| older.clone()))
    }
}

/// A row reuses a run of its own batch only to take that run's place.
pub(super) fn replaced_run(start: &Start) -> Option<&RunId> {
    let (batch, reuse) = start.group.as_deref().zip(start.reuses.as_deref())?;
    let (reused_batch, _) = reuse.run.as_str().split_once('-')?;
    (reused_batch == batch).then_some(&reuse.run)
}

fn has_begun_a_step(entries: &[Entry]) -> bool {
    let mut records = entries.iter().flat_map(|entry| &entry.records);
    records.any(|record| matches!(record, Record::StepStarted { .. } | Record::StepEnded(_)))
}

/// With those that the run had itself inherited. A completed item or round is copied, so its calls
/// must not answer those of another.
fn calls_of_unfinished_steps(
    entries: &[Entry],
    state: &RunState,
    steps: &[Surveyed],
) -> Vec<UnsafeCall> {
    let statuses: HashMap<Scope, Option<Status>> = steps
        .iter()
        .map(|step| (step.scope.clone(), step.ending.as_ref().map(|ending| ending.status)))
        .collect();
    let is_completed = |caller: &Scope| {
        caller.ancestors().find_map(|it| statuses.get(&it).copied())
            == Some(Some(Status::Completed))
    };
    // The outermost, since an edit may move an item to another position.
    let own = unsafe_calls(entries, state, steps, |caller| {
        let outermost = caller.ancestors().filter(|it| statuses.contains_key(it)).last();
        outermost.filter(|_| !is_completed(caller))
    });
    let mut calls = Vec::new();
    for (past, answered) in state.revisions.calls() {
        if !answered.is_some_and(is_completed) {
            calls.push(UnsafeCall { past: past.clone(), doubt: None });
        }
    }
    for UnsafeCall { past, doubt } in own {
        // The old run's steps are no places in the new one.
        let doubt = doubt.map(|doubt| Doubt { asker: Scope::default(), ..doubt });
        calls.push(UnsafeCall { past, doubt });
    }
    calls
}
