//! What a run asks of a person, and what the person decides.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::RunId;

/// A decision that a run waits for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub(crate) id: String,
    pub(crate) kind: PendingKind,
    pub(crate) summary: String,
    pub(crate) run_id: RunId,
}

impl Pending {
    /// The id to give with the decision.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// What is being asked, which says what [`Decision`] fits.
    pub fn kind(&self) -> PendingKind {
        self.kind
    }

    /// The question, or the call with its exact arguments. It holds text that a model wrote.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// The run that waits.
    pub fn run_id(&self) -> &str {
        self.run_id.as_str()
    }
}

/// What kind of decision is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PendingKind {
    /// Takes [`Decision::Approve`] or [`Decision::Reject`].
    Approval,
    /// Takes [`Decision::Answer`], or [`Decision::Reject`] to decline.
    Question,
    /// An effect may or may not have happened. Takes [`Decision::Done`] or [`Decision::NotDone`].
    UnknownOutcome,
}

impl PendingKind {
    /// The word that JSON, metrics and the command use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::Question => "question",
            Self::UnknownOutcome => "unknown_outcome",
        }
    }

    pub(crate) fn describe(self) -> &'static str {
        match self {
            Self::Approval => "an approval: approve or reject it",
            Self::Question => "a question: answer it",
            Self::UnknownOutcome => "an unknown outcome: resolve it as done or not done",
        }
    }

    /// Whether `decision` settles a request of this kind.
    pub(crate) fn accepts(self, decision: &Decision) -> bool {
        match decision {
            Decision::Approve => self == Self::Approval,
            Decision::Reject(_) => self != Self::UnknownOutcome,
            Decision::Answer(_) => self == Self::Question,
            Decision::Done(_) | Decision::NotDone => self == Self::UnknownOutcome,
        }
    }
}

impl fmt::Display for PendingKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// What a person decided.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "decision", content = "text")]
#[non_exhaustive]
pub enum Decision {
    /// Go ahead.
    Approve,
    /// Do not, for this reason, which the model is told.
    Reject(String),
    /// The answer to a question.
    Answer(String),
    /// The effect did happen, and this is its result.
    Done(String),
    /// The effect did not happen, so it runs again.
    NotDone,
}
