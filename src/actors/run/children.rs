//! The steps that functions have started, each with a machine of its own.
//!
//! One that is parked goes on only when its function asks, so a function whose children are all
//! parked can be stopped with no call under way.

use std::collections::{BTreeSet, HashMap};

use ractor::ActorProcessingErr;
use tokio::sync::oneshot;

use super::{
    driver::{Driver, RunParts},
    message::ChildId,
    tasks::TaskBinder,
};
use crate::{
    flow::{Input, Machine},
    services::spec::StepSpec,
    types::{Ending, Scope, Suspend},
};

type OnStop = oneshot::Sender<Result<Ending, Suspend>>;

#[derive(Default)]
pub struct ChildSteps {
    /// Each with who waits for it, unless it is parked.
    all: HashMap<Scope, (Driver, Option<OnStop>)>,
    /// Those that may be able to advance.
    due: BTreeSet<Scope>,
    started: u64,
}

impl ChildSteps {
    /// Starts the step, or lets it go on.
    pub fn start(&mut self, spec: &StepSpec, on_stop: OnStop, own: &TaskBinder, run: &RunParts) {
        let scope = &spec.scope;
        let begin = || {
            let binder = own.of_child(spec);
            let recorded = run.calls.journal.state(|it| Some(it.children.get(scope)?.records()));
            let (instance, step) = (binder.instance(scope.clone()), spec.step.clone());
            let machine =
                Machine::of_step(instance, step, binder.attempt, recorded.unwrap_or_default());
            self.started += 1;
            let id = ChildId(scope.clone(), self.started);
            (Driver::new(machine, binder, Some((id, spec.guard.clone()))), None)
        };
        self.all.entry(scope.clone()).or_insert_with(begin).1 = Some(on_stop);
        self.due.insert(scope.clone());
    }

    pub fn stop(&mut self, scope: &Scope, run: &mut RunParts) {
        if self.all.remove(scope).is_some_and(|(_, on_stop)| on_stop.is_some()) {
            run.spans.retain(|entered, _| !scope.contains(entered));
        }
    }

    /// The driver of this start of a step, which is then due.
    pub fn driver(&mut self, id: &ChildId) -> Option<&mut Driver> {
        let (driver, _) = self.all.get_mut(&id.0).filter(|it| it.0.child_id() == Some(id))?;
        self.due.insert(id.0.clone());
        Some(driver)
    }

    pub fn hear_decision(&mut self, asker: &Scope) {
        for scope in asker.ancestors() {
            if let Some((driver, _)) = self.all.get_mut(&scope) {
                driver.machine.apply(Input::Decided(asker.clone()));
                self.due.insert(scope);
            }
        }
    }

    pub fn are_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// Like [`Driver::drive`], for all that are due.
    pub async fn drive(&mut self, run: &mut RunParts) -> Result<bool, ActorProcessingErr> {
        while let Some(scope) = self.due.pop_first() {
            let Some((driver, on_stop @ Some(_))) = self.all.get_mut(&scope) else { continue };
            if !driver.drive(run).await? {
                self.due.insert(scope);
                return Ok(false);
            }
            if let Some(result) = driver.machine.result()
                && let Some(on_stop) = on_stop.take()
            {
                let _ = on_stop.send(result);
            }
        }
        Ok(true)
    }
}
