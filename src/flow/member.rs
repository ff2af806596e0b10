//! A step, an item or a round, as its group describes it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use indexmap::IndexMap;

use super::{
    lineage::Lineage,
    task::{Instance, StateView},
};
use crate::{
    types::Provenance,
    workflow::{LazyMap, LazyValue, Step, Steps, Variables},
};

/// The steps that one step names, all of which have ended.
#[derive(Debug, Default)]
pub struct VisibleSteps {
    /// What templates see as `steps`.
    pub endings: IndexMap<String, LazyValue>,
    /// Those whose being skipped skips what follows them.
    pub skipping: HashSet<String>,
    /// Empty unless the run reuses another.
    pub provenances: HashMap<String, Provenance>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub kind: MemberKind,
    pub instance: Arc<Instance>,
    /// The step and those beside it.
    pub steps: Steps,
    /// The step's position among them.
    pub step: usize,
    /// Its own position in its group.
    pub position: usize,
    pub variables: Variables,
    pub visible: Arc<VisibleSteps>,
    /// The entry as of which `variables` has the state.
    pub state_at: u64,
    /// `None` unless the run reuses another.
    pub lineage: Option<Arc<Lineage>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberKind {
    Step,
    /// A step whose needs were all skipped.
    Skipped,
    Item,
    Round,
    /// The wait between two rounds.
    Pause(Duration),
}

impl Member {
    /// A step that is part of no group.
    pub fn alone(instance: Arc<Instance>, step: Step) -> Self {
        Self {
            kind: MemberKind::Step,
            variables: instance.variables.clone(),
            instance,
            steps: [step].into(),
            step: 0,
            position: 0,
            visible: Arc::default(),
            state_at: 0,
            lineage: None,
        }
    }

    pub fn step(&self) -> &Step {
        &self.steps[self.step]
    }

    /// An item, a round or a pause of this one.
    pub fn part(
        &self,
        kind: MemberKind,
        position: usize,
        add: impl FnOnce(Variables) -> Variables,
    ) -> Self {
        let whole = self.clone();
        Self { kind, position, variables: add(whole.variables), ..whole }
    }

    pub fn read_state(&mut self, state: &dyn StateView, at: u64) {
        let values = state.values_at(&self.instance.scope, at);
        self.variables = std::mem::take(&mut self.variables).with_lazy("state", values);
        self.state_at = at;
    }

    /// Whether the step's action runs here, and not in items or rounds below.
    pub fn acts(&self) -> bool {
        let Step { for_each, repeat, .. } = self.step();
        match self.kind {
            MemberKind::Step => for_each.is_none() && repeat.is_none(),
            MemberKind::Item => repeat.is_none(),
            MemberKind::Round => true,
            MemberKind::Skipped | MemberKind::Pause(_) => false,
        }
    }
}

impl VisibleSteps {
    pub fn add(&mut self, name: &str, ending: &LazyValue, is_skipping: bool) {
        self.endings.insert(name.into(), ending.clone());
        self.skipping.extend(is_skipping.then(|| name.into()));
    }
}

impl LazyMap for VisibleSteps {
    fn keys(&self) -> Vec<String> {
        LazyMap::keys(&self.endings)
    }

    fn get(&self, key: &str) -> Option<LazyValue> {
        LazyMap::get(&self.endings, key)
    }
}
