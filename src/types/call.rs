//! What a tool call leaves behind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Image, Text};

/// The most of one result that a model is shown.
pub const MAX_RESULT_CHARS: usize = 16_000;

/// The version of each shared resource (`state:KEY`, `file:PATH`) that one agent has seen.
pub type ReadSet = BTreeMap<String, String>;

/// A version of a shared resource that a result shows to the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObservedVersion {
    pub resource: String,
    pub version: String,
    /// The call made this version, so it counts at once. A read counts from the next reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub written: bool,
}

/// A call's whole result, before it is clipped for the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallResult {
    pub verdict: CallStatus,
    /// Begins with `ERROR:` unless the verdict is `Ok`.
    pub text: Text,
    /// Shown to the model in place of `text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condensed: Option<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "sightings")]
    pub observed_versions: Vec<ObservedVersion>,
    /// The agent's revised plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Text>,
    /// It reports a subagent's outage, and stands only once the model has replied to it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_provisional: bool,
    /// The agent that takes the conversation over, once the reply's calls have ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<String>,
    /// For a `tool` step: the call had an effect that calling it again would repeat.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub had_effect: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallStatus {
    #[default]
    Ok,
    /// The call itself was wrong, and nothing ran.
    Invalid,
    /// Someone else wrote first.
    Conflict,
    Failed,
}

/// How a call ended, for its caller.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CallEnd {
    pub result: CallResult,
    /// The tool declined or could not start, so the result is not its answer.
    pub was_refused: bool,
    /// The budget could not pay the tool's price.
    pub is_over_budget: bool,
}

/// What the journal says of a call that has no result yet. Only unsafe calls record attempts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attempts {
    pub started: u32,
    /// The newest attempt may have had its effect.
    pub is_in_doubt: bool,
}

impl CallResult {
    /// What a failure says if its call may have had its effect. Journals keep no other mark of
    /// that, so these words are a stored format.
    pub const IN_DOUBT: &str = "may or may not have had its effect";

    pub fn ok(text: impl Into<Text>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn error(verdict: CallStatus, cause: impl std::fmt::Display) -> Self {
        Self { verdict, text: format!("ERROR: {cause}").into(), ..Self::default() }
    }

    /// What went wrong, without the mark that is there for models.
    pub fn cause(&self) -> String {
        let text = self.text.plain();
        text.strip_prefix("ERROR: ").unwrap_or(&text).into()
    }

    pub fn is_ok(&self) -> bool {
        self.verdict == CallStatus::Ok
    }

    /// Whether the call succeeded, or failed in a way that leaves its effect unknown.
    pub fn may_have_had_effect(&self) -> bool {
        self.is_ok() || self.text.plain().contains(Self::IN_DOUBT)
    }
}

/// The warning for a notification that ended with this result, unless it was made.
pub fn notification_warning(tool: &str, result: &CallResult) -> Option<String> {
    (!result.is_ok()).then(|| format!("the notification by `{tool}` failed: {}", result.cause()))
}
