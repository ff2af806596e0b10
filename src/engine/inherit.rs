//! What a batch row's new run takes over from the runs that it replaces.
//!
//! Invariant: the new run begins no step until every unsafe call that it cannot copy has a known
//! outcome, and its own journal keeps those outcomes.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    reuse::{has_begun_a_step, replaced_run},
    revise::{Doubt, UnsafeCall, unsafe_calls},
    shared::Engine,
    workflow::LoadedWorkflow,
};
use crate::{
    flow::Surveyed,
    journal::{RunState, SharedState},
    services::reuse::survey_of,
    types::{CopyState, Entry, PastCall, Result, RunId, Scope, Start, Status},
    workflow::BuiltIn,
};

/// An earlier run of the row.
struct OldRun {
    entries: Vec<Entry>,
    state: RunState,
    steps: Vec<Surveyed>,
    statuses: HashMap<Scope, Option<Status>>,
}

impl Engine {
    /// The unsafe calls that a run must record before its first step. `own` are its entries so far,
    /// and `reused` those of the run that it reuses.
    pub(super) async fn inherited_calls(
        &self,
        start: &Start,
        own: &[Entry],
        reused: Vec<Entry>,
        now: &LoadedWorkflow,
    ) -> Result<Vec<UnsafeCall>> {
        let Some(id) = replaced_run(start).filter(|_| !has_begun_a_step(own)) else {
            return Ok(Vec::new());
        };
        let Some(old) = self.old_run(id, reused, now).await? else { return Ok(Vec::new()) };
        let mut calls = old.calls_of_unfinished_steps();
        // Only `old` is copied from, and it may have stopped short of what an older run completed.
        let mut known: HashSet<_> = calls.iter().map(|it| it.past.made_by.clone()).collect();
        let mut newer = old.state.start.clone();
        while let Some(older) = self.run_replaced_by(newer.as_deref(), now).await? {
            let lacking =
                older.calls(|caller| older.has_completed(caller) && !old.has_completed(caller));
            calls.extend(
                lacking
                    .into_iter()
                    .filter(|it| it.doubt.is_none() && known.insert(it.past.made_by.clone())),
            );
            newer = older.state.start;
        }
        Ok(calls)
    }

    /// The run that the one with this start replaced, if the store still has it.
    async fn run_replaced_by(
        &self,
        newer: Option<&Start>,
        now: &LoadedWorkflow,
    ) -> Result<Option<OldRun>> {
        let Some(id) = newer.and_then(replaced_run) else { return Ok(None) };
        let entries = self.store().read(id, 0, None).await?;
        self.old_run(id, entries, now).await
    }

    async fn old_run(
        &self,
        id: &RunId,
        entries: Vec<Entry>,
        now: &LoadedWorkflow,
    ) -> Result<Option<OldRun>> {
        let state = RunState::of(&entries);
        let Some(start) = state.start.as_deref() else { return Ok(None) };
        let file = self.workflow_of(start, now).await?;
        let values = Arc::new(SharedState::replay(&entries));
        let steps = survey_of((id, start), file.definition(), &entries, &values);
        let statuses = steps
            .iter()
            .map(|step| (step.scope.clone(), step.ending.as_ref().map(|ending| ending.status)))
            .collect();
        Ok(Some(OldRun { entries, state, steps, statuses }))
    }
}

impl OldRun {
    /// With those that the run had itself inherited. A completed item or round is copied, so its
    /// calls must not answer those of another.
    fn calls_of_unfinished_steps(&self) -> Vec<UnsafeCall> {
        let inherited = self.state.revisions.calls();
        let inherited = inherited
            .filter(|(_, answered)| !answered.is_some_and(|caller| self.has_completed(caller)))
            .map(|(past, _)| UnsafeCall { past: past.clone(), doubt: None });
        let own = self.calls(|caller| !self.has_completed(caller)).into_iter();
        let own = own.filter(|it| it.doubt.is_some() || !self.ran_in_an_unmerged_copy(&it.past));
        // The old run's steps are no places in the new one.
        let own = own.map(|UnsafeCall { past, doubt }| UnsafeCall {
            past,
            doubt: doubt.map(|doubt| Doubt { asker: Scope::default(), ..doubt }),
        });
        inherited.chain(own).collect()
    }

    /// Each is tied to its outermost step, since an edit may move an item to another position.
    fn calls(&self, is_wanted: impl Fn(&Scope) -> bool) -> Vec<UnsafeCall> {
        unsafe_calls(&self.entries, &self.state, &self.steps, |caller| {
            let outermost = caller.ancestors().filter(|it| self.statuses.contains_key(it)).last();
            outermost.filter(|_| is_wanted(caller))
        })
    }

    fn has_completed(&self, caller: &Scope) -> bool {
        caller.ancestors().find_map(|it| self.statuses.get(&it).copied())
            == Some(Some(Status::Completed))
    }

    /// The new run has a copy of its own, which lacks what the command did.
    fn ran_in_an_unmerged_copy(&self, call: &PastCall) -> bool {
        let is_open = |scope: Scope| self.state.copies.get(&scope) == Some(&CopyState::Open);
        call.tool == BuiltIn::Terminal.name() && call.made_by.0.ancestors().any(is_open)
    }
}
