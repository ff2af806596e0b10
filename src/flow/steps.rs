//! The steps of a workflow or a group. Each starts as soon as its own needs have ended.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{
    children::Children,
    group::{Conclusion, Members, is_fatal},
    lineage::{Lineage, provenance_of},
    member::{Member, MemberKind, VisibleSteps},
    task::{Instance, StateView},
};
use crate::{
    types::{Ending, Provenance, Scope, Status},
    workflow::{LazyValue, Needs, Schedule, Step, Steps, Variables},
};

#[derive(Debug)]
pub struct StepList {
    instance: Arc<Instance>,
    scope: Scope,
    steps: Steps,
    variables: Variables,
    /// For a group: the steps around it that it needs.
    around: Option<Arc<VisibleSteps>>,
    schedule: Schedule,
    /// What templates see as `steps.NAME`.
    endings: Vec<LazyValue>,
    skips: Vec<bool>,
    /// `None` unless the run reuses another.
    lineage: Option<Arc<Lineage>>,
    provenances: HashMap<usize, Provenance>,
}

impl StepList {
    pub fn of_workflow(instance: Arc<Instance>) -> Self {
        let Instance { definition, scope, variables, .. } = &*instance;
        Self::new(&instance, scope, &definition.steps, variables, None)
    }

    pub fn of_group(scope: &Scope, group: &Member, steps: &Steps) -> Self {
        let around = Some(group.visible.clone());
        let lineage = group.lineage.clone();
        Self { lineage, ..Self::new(&group.instance, scope, steps, &group.variables, around) }
    }

    fn new(
        instance: &Arc<Instance>,
        scope: &Scope,
        steps: &Steps,
        variables: &Variables,
        around: Option<Arc<VisibleSteps>>,
    ) -> Self {
        let was_skipped = |name: &str| around.as_ref().is_some_and(|it| it.skipping.contains(name));
        Self {
            instance: instance.clone(),
            scope: scope.clone(),
            steps: steps.clone(),
            variables: variables.clone(),
            schedule: Schedule::new(steps, was_skipped),
            around,
            endings: vec![
                LazyValue::new(Arc::new(describe(Ending::new(Status::Pending))));
                steps.len()
            ],
            skips: vec![false; steps.len()],
            lineage: instance.lineage.clone(),
            provenances: HashMap::new(),
        }
    }

    /// That of the step at `position`. Its own steps find what they need of this in `visible`.
    fn lineage(&self, position: usize, visible: &mut VisibleSteps) -> Option<Arc<Lineage>> {
        let mut lineage = Lineage::clone(self.lineage.as_ref()?);
        let Step { needs, names, .. } = &self.steps[position];
        lineage.enter(&self.scope_of(position));
        for (name, provenance) in self.provenances_of(needs) {
            lineage.follow(|| format!("`{name}`, which it needs,"), provenance);
        }
        for (name, provenance) in self.provenances_of(names) {
            lineage.name(provenance);
            visible.provenances.insert(name.clone(), provenance.clone());
        }
        Some(Arc::new(lineage))
    }

    fn provenances_of<'a>(
        &'a self,
        needs: &'a Needs,
    ) -> impl Iterator<Item = (&'a String, &'a Provenance)> {
        let beside = |it: &usize| Some((&self.steps[*it].name, self.provenances.get(it)?));
        let around = |name: &'a String| Some((name, self.around.as_ref()?.provenances.get(name)?));
        needs.beside.iter().filter_map(beside).chain(needs.around.iter().filter_map(around))
    }

    fn output(&self, state: &dyn StateView) -> Result<Value, String> {
        let names = self.steps.iter().map(|step| step.name.clone());
        if self.around.is_some() {
            return Ok(names
                .zip(self.endings.iter().map(|it| it.json()["output"].clone()))
                .collect());
        }
        let Some(template) = &self.instance.definition.output else {
            return Ok(self.last_output());
        };
        let steps: IndexMap<_, _> = names.zip(self.endings.iter().cloned()).collect();
        let values = state.values_at(&self.scope, state.version());
        let variables = self.variables.clone().with_lazy("steps", Arc::new(steps));
        template.render(&variables.with_lazy("state", values))
    }

    fn last_output(&self) -> Value {
        let has_output = |ending: &&Arc<Value>| {
            ending["status"] == Status::Completed.as_str()
                || (ending["status"] == Status::Exhausted.as_str() && !ending["output"].is_null())
        };
        let last = self.endings.iter().map(LazyValue::json).rfind(has_output);
        last.map(|ending| ending["output"].clone()).unwrap_or_default()
    }
}

impl Members for StepList {
    fn queue(&mut self, children: &mut Children) {
        for ready in self.schedule.take_ready() {
            self.skips[ready.step] = ready.skip;
            children.add(ready.step);
        }
    }

    fn scope_of(&self, position: usize) -> Scope {
        self.scope.child(&self.steps[position].name)
    }

    fn member(&self, position: usize) -> Member {
        let names = &self.steps[position].names;
        let mut visible = VisibleSteps::default();
        for &beside in &names.beside {
            visible.add(
                &self.steps[beside].name,
                &self.endings[beside],
                self.schedule.skips_others(beside),
            );
        }
        if let Some(around) = &self.around {
            for (name, ending) in
                names.around.iter().filter_map(|it| around.endings.get_key_value(it))
            {
                visible.add(name, ending, around.skipping.contains(name));
            }
        }
        let lineage = self.lineage(position, &mut visible);
        let visible = Arc::new(visible);
        Member {
            kind: if self.skips[position] { MemberKind::Skipped } else { MemberKind::Step },
            instance: self.instance.clone(),
            steps: self.steps.clone(),
            step: position,
            position,
            variables: self.variables.clone().with_lazy("steps", visible.clone()),
            visible,
            state_at: 0,
            lineage,
        }
    }

    fn ended(&mut self, position: usize, ending: Ending) -> Option<Ending> {
        if self.lineage.is_some() {
            self.provenances.insert(position, provenance_of(&ending));
        }
        let step = &self.steps[position];
        let fatal = is_fatal(&ending, step)
            .then(|| ending.clone().within(format_args!("step `{}`", step.name)));
        if fatal.is_none() {
            self.schedule.end(position, ending.status == Status::Skipped);
        }
        self.endings[position] = LazyValue::new(Arc::new(describe_step(step, ending)));
        fatal
    }

    fn conclude(&mut self, fatal: Option<Ending>, state: &dyn StateView) -> Conclusion {
        Conclusion::Ended(match fatal {
            Some(failure) if failure.status == Status::Failed => {
                Ending { output: Value::Null, ..failure }
            }
            Some(exhausted) => {
                let output = self.output(state).unwrap_or_else(|_| self.last_output());
                Ending { output, ..exhausted }
            }
            None => self.output(state).map_or_else(Ending::failed, Ending::completed),
        })
    }
}

fn describe_step(step: &Step, mut ending: Ending) -> Value {
    let errors = std::mem::take(&mut ending.item_errors);
    let mut described = describe(ending);
    if step.for_each.is_some() {
        let count = described["output"].as_array().map_or(0, Vec::len);
        let mut all = vec![Value::Null; count];
        for (position, error) in errors.into_iter().filter(|(position, _)| *position < count) {
            all[position] = error.into();
        }
        described["errors"] = all.into();
    }
    described
}

fn describe(Ending { status, output, error, .. }: Ending) -> Value {
    let mut described = json!({"output": null, "status": status, "error": error});
    described["output"] = output;
    described
}
