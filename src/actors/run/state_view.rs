//! The journal and the shared state, as the workflow's machine is given them.

use std::{collections::HashSet, sync::Arc};

use super::{launch::Work, tasks::TaskBinder};
use crate::{
    flow::{Input, Instance, Machine, Made, StateView},
    journal::Write,
    services::call::Calls,
    types::{CallResult, Ending, Scope},
    workflow::{LazyMap, StateMode},
};

/// The machine, with all that earlier processes recorded of the steps.
pub fn replay(binder: &TaskBinder, calls: &Calls) -> Machine {
    let workflow = match binder.work {
        Work::Steps(_) => Some(binder.instance(Scope::default())),
        Work::Turn { .. } | Work::Code { .. } | Work::Notifications(_) => {
            enter_workflow(calls, &binder.instance(Scope::default()), &mut HashSet::new());
            None
        }
    };
    let mut machine = Machine::new(workflow, binder.attempt);
    for (scope, records) in calls.journal.take_steps() {
        records
            .into_iter()
            .for_each(|record| machine.apply(Input::Recorded(scope.clone(), record)));
    }
    machine
}

/// Joins the workflow's shared budgets, and gives the state its first values.
pub fn enter_workflow(calls: &Calls, instance: &Instance, seeded: &mut HashSet<(usize, usize)>) {
    let Instance { definition, scope, variables, .. } = instance;
    match definition.shared_budgets.iter().map(|budget| budget.render(variables)).collect() {
        Ok(budgets) => calls.requests.budget.join(scope, budgets),
        Err(why) => calls.control.halt(Ending::failed(why)),
    }
    let state = match instance.state {
        StateMode::Shared => calls.host.state.of(scope),
        StateMode::Own => calls.host.state.set_apart(scope),
    };
    let addresses = (Arc::as_ptr(&state).addr(), Arc::as_ptr(definition).addr());
    if !definition.state.is_empty() && seeded.insert(addresses) {
        for (key, value) in &definition.state {
            let write = Write { key, value: value.clone(), replaces: 0, id: "first", by: scope };
            let _ = state.put(write, &calls.journal);
        }
    }
}

pub struct View<'a>(pub &'a Calls);

impl StateView for View<'_> {
    fn version(&self) -> u64 {
        self.0.journal.state(|it| it.last_seq)
    }

    fn values_at(&self, scope: &Scope, version: u64) -> Arc<dyn LazyMap> {
        self.0.host.state.of(scope).at(version)
    }

    fn copy_of(&self, step: &Scope) -> Option<String> {
        self.0.copies.path(step)
    }

    fn has_past_calls(&self) -> bool {
        self.0.journal.state(|it| it.revisions.has_calls())
    }

    fn past_result(
        &self,
        scope: &Scope,
        call: u32,
        (tool, arguments): Made<'_>,
    ) -> Option<CallResult> {
        self.0.journal.past_result((scope, call), tool, |past| past == arguments)
    }
}
