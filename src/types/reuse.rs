//! What is stored when a run copies steps from another, or goes on under an edited file.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CallResult, Ending, RunId, Scope, Start};

/// The run whose unchanged steps a new one copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reuse {
    pub run: RunId,
    /// The steps that run afresh even so.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<String>,
}

/// What a step would do, as digests. It is never stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    /// Its scope without the numbers of items and rounds.
    pub place: String,
    pub definition: String,
    pub agents: String,
    pub tools: String,
    pub models: String,
    pub rendered: String,
}

impl Fingerprint {
    /// What has changed since `old`, as a sentence about the step.
    pub fn difference(&self, old: &Self) -> Option<&'static str> {
        let parts = [
            (self.definition != old.definition, "its definition has changed"),
            (self.models != old.models, "its model has changed"),
            (self.tools != old.tools, "one of its tools has changed"),
            (self.agents != old.agents, "one of its agents has changed"),
            (self.rendered != old.rendered, "it renders to other text"),
        ];
        parts.into_iter().find_map(|(differs, why)| differs.then_some(why))
    }
}

/// How a step of a reusing run came by its ending, as the steps after it need to know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// Nothing in it ran afresh.
    pub is_copy: bool,
    /// Its place in the other run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Scope>,
    /// The questions of the copied approvals in it or before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approvals: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopiedStep {
    pub scope: Scope,
    pub source: Scope,
    pub ending: Ending,
    #[serde(flatten)]
    pub basis: Basis,
}

/// What a step's result rests on that its file does not show.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Basis {
    /// A digest of its first message, which holds its attachments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Each of its agents, with a model that replied for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub models: Vec<(String, String)>,
    /// Each of its agents, `None` for the step's own, with the tuning of that one's model.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tunings: Vec<(Option<String>, String)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub state: Vec<StateUse>,
}

/// These sort in the order in which they happened to each key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StateUse {
    pub key: String,
    pub version: u64,
    /// Else it wrote that version.
    pub is_read: bool,
}

/// A run's change to an edited file. A batch row's new run has one that restarts nothing, for the
/// calls of its old run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    /// In place of the one that it had.
    pub start: Arc<Start>,
    /// The steps, items and rounds that begin anew.
    pub restarted: Vec<Scope>,
    pub calls: Vec<PastCall>,
}

/// An unsafe call that a restarted step had made. It answers that call if it is made again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PastCall {
    /// The restarted step.
    pub within: Scope,
    /// The caller, and the call's number.
    pub made_by: (Scope, u32),
    pub tool: String,
    /// A digest of the rendered command, for a `run` step.
    pub arguments: Value,
    pub result: CallResult,
}
