//! What a tool call leaves behind.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Image, Text};

/// The most of one result that a model is shown.
pub const MAX_RESULT_CHARS: usize = 16_000;

/// The version of each shared resource (`state:KEY`, `file:PATH`) that one agent has seen.
pub type Seen = BTreeMap<String, String>;

/// A version of a shared resource that a result shows to the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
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
    pub verdict: Verdict,
    /// Begins with `ERROR:` unless the verdict is `Ok`.
    pub text: Text,
    /// Shown to the model in place of `text`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condensed: Option<Text>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sightings: Vec<Sighting>,
    /// The agent's revised plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<Text>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    #[default]
    Ok,
    /// The call itself was wrong, and nothing ran.
    Invalid,
    /// Someone else wrote first.
    Conflict,
    Failed,
}

impl CallResult {
    pub fn ok(text: impl Into<Text>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn error(verdict: Verdict, cause: impl std::fmt::Display) -> Self {
        Self { verdict, text: format!("ERROR: {cause}").into(), ..Self::default() }
    }

    pub fn is_ok(&self) -> bool {
        self.verdict == Verdict::Ok
    }
}
