//! How a call fails, sorted by what may be done about it.

use std::{fmt, time::Duration};

use crate::types::{CallResult, Sighting, Verdict};

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub cause: Cause,
    /// For the model, without the `ERROR:` in front.
    pub message: String,
    /// What the message shows of shared resources.
    pub sightings: Vec<Sighting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The tool declined, and certainly changed nothing.
    Refused,
    /// Someone else wrote first. The message begins with `conflict`.
    Conflict,
    /// It changed nothing and may work if tried again.
    Transient,
    /// Like `Transient`, with the wait that the other side asked for.
    Throttled(Option<Duration>),
    /// It may have had its effect.
    Failed,
    /// It cannot end until a person decides something, and is to be called again then.
    Waiting,
}

impl Failure {
    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, message: message.to_string(), sightings: Vec::new() }
    }

    pub fn refused(message: impl fmt::Display) -> Self {
        Self::new(Cause::Refused, message)
    }

    pub fn failed(message: impl fmt::Display) -> Self {
        Self::new(Cause::Failed, message)
    }

    pub fn into_result(self) -> CallResult {
        let verdict =
            if self.cause == Cause::Conflict { Verdict::Conflict } else { Verdict::Failed };
        CallResult { sightings: self.sightings, ..CallResult::error(verdict, self.message) }
    }
}
