//! A journal's steps as a definition sees them. It runs nothing.

use std::{collections::HashMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    children::Children,
    expand::{is_wanted, items_of, members_of},
    fingerprint::{command, fingerprint},
    group::{Members, is_fatal},
    member::{Member, MemberKind},
    step_state::StepState,
    steps::StepList,
    task::{Instance, StateView},
};
use crate::{
    types::{Ending, Entry, Fingerprint, Record, Scope, Status},
    workflow::{Action, Expression, Variables},
};

/// A step, an item or a round that has records.
pub struct Surveyed {
    pub scope: Scope,
    pub ending: Option<Ending>,
    /// What decides whether it runs, which children it has, and how long it waits.
    pub shape: Value,
    /// `None` for a group, and for an action whose templates fail.
    pub fingerprint: Option<Fingerprint>,
    /// It has begun an action of its own, and is no group or pause.
    pub is_action: bool,
    /// For a `run` step: what stands for its call's arguments.
    pub command: Option<Value>,
    /// What its templates saw.
    pub variables: Variables,
    pub is_merging: bool,
    /// It is skipped because its needs were.
    pub follows_a_skip: bool,
}

struct Survey<'a> {
    recorded: HashMap<Scope, StepState>,
    view: &'a dyn StateView,
    found: Vec<Surveyed>,
}

/// Each group comes before its children. A step is left out if its needs have not ended.
pub fn survey(instance: Arc<Instance>, entries: &[Entry], view: &dyn StateView) -> Vec<Surveyed> {
    let mut recorded: HashMap<Scope, StepState> = HashMap::new();
    for Entry { scope, records, .. } in entries {
        for record in records {
            match record {
                Record::StepStarted { .. } | Record::StepEnded(_) => {
                    recorded.entry(scope.clone()).or_default().apply(record);
                }
                Record::Revised(revision) => {
                    revision.restarted.iter().for_each(|it| drop(recorded.remove(it)))
                }
                _ => recorded.get_mut(scope).into_iter().for_each(|state| state.apply(record)),
            }
        }
    }
    let mut survey = Survey { recorded, view, found: Vec::new() };
    survey.group(&mut StepList::of_workflow(instance));
    survey.found
}

impl Survey<'_> {
    fn group(&mut self, members: &mut dyn Members) {
        let mut children = Children::new(usize::MAX);
        members.queue(&mut children);
        while let Some(position) = children.start_next() {
            let scope = members.scope_of(position);
            let Some(state) = self.recorded.remove(&scope) else { continue };
            let mut member = members.member(position);
            self.member(scope, &mut member, &state);
            if let Some(ending) = state.ending.filter(|it| !is_fatal(it, member.step())) {
                members.ended(position, ending);
                members.queue(&mut children);
            }
        }
    }

    fn member(&mut self, scope: Scope, member: &mut Member, state: &StepState) {
        let shared = if member.kind == MemberKind::Item { member.state_at } else { 0 };
        member.read_state(self.view, shared.max(state.state_at));
        let has_begun = state.attempt.is_some();
        let is_action = member.acts()
            && !matches!(member.step().action, Action::Group(_) | Action::Uses { .. });
        let action = Some(&member.step().action).filter(|_| has_begun && is_action);
        let command = match action {
            Some(Action::Run(step)) => command(step, &member.variables).ok(),
            _ => None,
        };
        self.found.push(Surveyed {
            scope: scope.clone(),
            ending: state.ending.clone(),
            shape: shape(member, state),
            fingerprint: action.and_then(|_| fingerprint(&scope, member).ok()),
            is_action: has_begun && is_action,
            command,
            variables: member.variables.clone(),
            is_merging: state.is_merging,
            follows_a_skip: member.kind == MemberKind::Skipped,
        });
        if has_begun
            && let Ok(Some((mut members, _))) =
                members_of(&scope, member, state, &mut |it| self.view.enter(&it))
        {
            self.group(&mut *members);
        }
    }
}

fn shape(member: &Member, state: &StepState) -> Value {
    let step = member.step();
    let is_skipped = state.ending.as_ref().is_some_and(|it| it.status == Status::Skipped);
    // Not in the fingerprint, or a new deadline would have `--reuse` ask again what was answered.
    let deadline = step.timeout.filter(|_| member.acts() && step.action.has_deadline());
    match member.kind {
        // No record says which state it saw, so its condition counts as it is written.
        MemberKind::Step | MemberKind::Skipped if is_skipped => {
            let names =
                |needs: &[usize]| Vec::from_iter(needs.iter().map(|it| &member.steps[*it].name));
            let follows = step.follows();
            json!([
                step.condition.as_ref().map(Expression::source),
                names(&follows.beside),
                follows.around
            ])
        }
        MemberKind::Step | MemberKind::Skipped => {
            json!([is_wanted(member).ok(), items_of(member).ok(), step.repeat.is_some(), deadline])
        }
        MemberKind::Item => json!([step.repeat.is_some(), deadline]),
        MemberKind::Round => json!(deadline),
        MemberKind::Pause(_) => Value::Null,
    }
}
