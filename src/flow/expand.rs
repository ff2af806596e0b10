//! What a step turns into when it begins: nothing, an action, or children.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::{
    group::Members,
    items::Items,
    member::{Member, MemberKind},
    rounds::Rounds,
    step_state::StepState,
    steps::StepList,
    task::Instance,
};
use crate::{
    types::{Scope, clip},
    workflow::{Action, Definition, StateMode, ValueTemplate},
};

/// A group's children, and how many of them may run at once.
type Slotted = (Box<dyn Members>, usize);

/// `None` if it has an action. `on_use` is given the workflow that it uses, if any.
pub fn members_of(
    scope: &Scope,
    member: &Member,
    state: &StepState,
    on_use: &mut dyn FnMut(Arc<Instance>),
) -> Result<Option<Slotted>, String> {
    let step = member.step();
    if let Some(items) = state.items.clone() {
        return Ok(Some((Box::new(Items::new(scope, member, items)), step.concurrency)));
    }
    Ok(Some(match (member.kind, &step.repeat, &step.action) {
        (MemberKind::Pause(_), ..) => return Ok(None),
        (MemberKind::Step | MemberKind::Item, Some(repeat), _) => {
            (Box::new(Rounds::new(scope, member, repeat, state.round)?), 1)
        }
        (.., Action::Group(steps)) => {
            (Box::new(StepList::of_group(scope, member, steps)), usize::MAX)
        }
        (.., Action::Uses { workflow, with, state }) => {
            let instance = used(scope, member, workflow, with, state.unwrap_or(StateMode::Shared))?;
            on_use(instance.clone());
            (Box::new(StepList::of_workflow(instance)), usize::MAX)
        }
        _ => return Ok(None),
    }))
}

pub fn is_wanted(member: &Member) -> Result<bool, String> {
    if member.kind == MemberKind::Skipped {
        return Ok(false);
    }
    member.step().condition.as_ref().map_or(Ok(true), |it| it.holds(&member.variables))
}

pub fn items_of(member: &Member) -> Result<Option<Arc<[Value]>>, String> {
    let list = member.step().for_each.as_ref().map(|list| list.evaluate(&member.variables));
    match list.transpose()? {
        None => Ok(None),
        Some(Value::Array(items)) => Ok(Some(items.into())),
        Some(other) => {
            let shown = clip(&other.to_string(), 200).into_owned();
            Err(format!("`for_each` needs a list, and its value is {shown}"))
        }
    }
}

fn used(
    scope: &Scope,
    member: &Member,
    workflow: &Arc<Definition>,
    with: &IndexMap<String, ValueTemplate>,
    state: StateMode,
) -> Result<Arc<Instance>, String> {
    let given = ValueTemplate::render_map(with, &member.variables)?;
    let inputs = workflow.inputs.conform_inputs(given)?;
    Ok(Arc::new(Instance {
        definition: workflow.clone(),
        root: member.instance.root.clone(),
        scope: scope.clone(),
        path: [&member.instance.path[..], std::slice::from_ref(workflow)].concat(),
        variables: member.instance.variables.clone().with("inputs", &inputs),
        state,
        lineage: member.lineage.clone(),
    }))
}
