//! In a run that reuses another: what a step inherits from those before it and around it.

use std::sync::Arc;

use crate::types::{Ending, Provenance, Scope};

/// The most copied approvals that one question repeats to a person.
const MOST_APPROVALS: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Lineage {
    /// The steps that are to run afresh, by name or by path.
    pub from: Arc<[String]>,
    /// Why it cannot be copied.
    pub must_run: Option<Arc<str>>,
    /// The part of the other run that its needs were copied from. Equal steps of other items may
    /// have found something else done before them.
    pub within: Scope,
    /// The questions of the copied approvals before it.
    pub approvals: Vec<String>,
}

impl Lineage {
    /// For the step at `scope`.
    pub fn enter(&mut self, scope: &Scope) {
        if self.from.iter().any(|it| it == scope.name() || it == scope.as_str()) {
            self.must_run = Some("it was asked to".into());
        }
    }

    /// For a step whose templates name one with the provenance `earlier`.
    pub fn name(&mut self, earlier: &Provenance) {
        add_approvals(&mut self.approvals, &earlier.approvals);
    }

    /// For a step that must come after `what`, whose provenance is `earlier`.
    pub fn follow(&mut self, what: impl FnOnce() -> String, earlier: &Provenance) {
        self.name(earlier);
        if !earlier.is_copy {
            self.must_run.get_or_insert_with(|| format!("{} ran", what()).into());
        }
        let part = earlier.source.as_ref().and_then(Scope::parent);
        if let Some(part) = part.filter(|part| self.within.contains(part)) {
            self.within = part;
        }
    }

    /// That of a step before it has done anything, and so of one that is skipped.
    pub fn provenance(&self) -> Provenance {
        let (is_copy, approvals) = (self.must_run.is_none(), self.approvals.clone());
        Provenance { is_copy, source: None, approvals }
    }
}

/// A step that ended before its run reused anything has none, and counts as having run.
pub fn provenance_of(ending: &Ending) -> Provenance {
    ending.provenance.as_deref().cloned().unwrap_or_default()
}

/// Adds a child's to its group's.
pub fn include(group: &mut Provenance, child: &Provenance) {
    group.is_copy &= child.is_copy;
    group.source = group.source.take().or_else(|| child.source.as_ref()?.parent());
    add_approvals(&mut group.approvals, &child.approvals);
}

pub fn add_approvals(all: &mut Vec<String>, more: &[String]) {
    for question in more {
        if let Err(position) = all.binary_search(question) {
            all.insert(position, question.clone());
        }
    }
    all.truncate(MOST_APPROVALS);
}
