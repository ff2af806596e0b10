//! A failed request, classified once.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub class: FaultClass,
    /// The provider's own words where there are any. Never holds a key.
    pub message: String,
}

/// What went wrong with a request to a model, which decides what is done next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultClass {
    /// It may work if sent again.
    Transient,
    /// The prompt is too long.
    Overflow {
        /// The model's context window in tokens, if the error names it.
        window: Option<u64>,
    },
    /// Sending it again will not help.
    Rejected,
}

impl Fault {
    pub fn new(class: FaultClass, message: impl fmt::Display) -> Self {
        Self { class, message: message.to_string() }
    }
}
