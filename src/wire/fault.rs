//! A failed request, classified once.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub class: FaultClass,
    /// The provider's own words where there are any. Never holds a key.
    pub message: String,
    billed: bool,
}

/// What went wrong with a request to a model, which decides what is done next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultClass {
    /// It may work if sent again: retry, then fall back.
    Transient,
    /// Too many requests: use a healthy fallback, else wait and slow down.
    Throttled,
    /// The account cannot pay: try the next key, then fall back.
    NoCredit,
    /// The key was refused: try a refreshed or next key, then fall back.
    Unauthorized,
    /// The prompt is too long: shrink it.
    Overflow {
        /// The model's context window in tokens, if the error names it.
        window: Option<u64>,
    },
    /// The output cap is more than the model ever writes: lower it for every request.
    OutputCap {
        /// The largest cap that the model takes, if the error names it.
        ceiling: Option<u64>,
    },
    /// The prompt fits, but not together with the output cap: lower it for this request.
    Crowded {
        /// The model's context window in tokens.
        window: u64,
        /// The tokens that the prompt leaves free.
        room: u64,
    },
    /// Replayed reasoning was refused: drop it and retry once.
    StaleReasoning,
    /// The reply held nothing: try again, then fall back.
    Empty,
    /// Sending it again will not help: fall back.
    Rejected,
}

impl Fault {
    pub fn new(class: FaultClass, message: impl fmt::Display) -> Self {
        Self { class, message: message.to_string(), billed: false }
    }

    pub fn empty_reply() -> Self {
        Self::new(FaultClass::Empty, "the reply was empty")
    }

    /// Marks a failure that came after the provider may have begun its work.
    pub fn billed(self) -> Self {
        Self { billed: true, ..self }
    }

    pub fn may_have_cost(&self) -> bool {
        self.billed
    }

    /// Of a request that was given up, this says that every model in the chain was.
    pub fn is_out_of_credit_or_keys(&self) -> bool {
        matches!(self.class, FaultClass::NoCredit | FaultClass::Unauthorized)
    }
}

impl FaultClass {
    /// A name for metrics and logs.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Transient => "transient",
            Self::Throttled => "throttled",
            Self::NoCredit => "no_credit",
            Self::Unauthorized => "unauthorized",
            Self::Overflow { .. } => "overflow",
            Self::OutputCap { .. } | Self::Crowded { .. } => "output_cap",
            Self::StaleReasoning => "stale_reasoning",
            Self::Empty => "empty",
            Self::Rejected => "rejected",
        }
    }
}
