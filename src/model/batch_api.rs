//! What a provider's batch API offers, under one key.

use std::fmt;

use futures_util::{future::BoxFuture, stream::BoxStream};
use serde_json::value::RawValue;

use crate::{
    types::{Error, Prompt, Result, clip},
    wire::{
        self, Dialect, ErrorResponse, FaultClass,
        batch::{Answer, BatchLimits, BatchMode, Page, Remote},
    },
};

const MESSAGE_CHARS: usize = 500;

pub type BatchResult<T> = Result<T, BatchError>;

/// The id and the body of each request.
pub type Lines<'a> = BoxStream<'a, Result<(String, Box<RawValue>)>>;

/// No call is retried. Only [`Self::create`] can cost anything, and it is not safe to repeat.
pub trait BatchApi: Send + Sync {
    fn limits(&self) -> BatchLimits;

    fn encode(&self, prompt: Prompt<'_>, dialect: Dialect) -> Result<Encoded>;

    fn upload<'a>(
        &'a self,
        mode: BatchMode,
        lines: Lines<'a>,
    ) -> BoxFuture<'a, BatchResult<Upload>>;

    /// Returns the new batch's id.
    fn create<'a>(
        &'a self,
        mode: BatchMode,
        upload: Upload,
        tag: &'a str,
    ) -> BoxFuture<'a, BatchResult<String>>;

    /// The batches that are older than the one with the id `after`, or the newest.
    fn list<'a>(&'a self, after: Option<&'a str>) -> BoxFuture<'a, BatchResult<Page>>;

    fn get<'a>(&'a self, id: &'a str) -> BoxFuture<'a, BatchResult<Remote>>;

    fn cancel<'a>(&'a self, id: &'a str) -> BoxFuture<'a, BatchResult<()>>;

    /// Each result in one of an ended batch's sources, with the id of its request.
    fn results<'a>(&'a self, source: &'a str) -> BoxStream<'a, BatchResult<(String, Answer)>>;
}

pub struct Encoded {
    pub mode: BatchMode,
    /// Of the reasoning in its reply.
    pub issuer: String,
    pub body: Box<RawValue>,
}

/// Requests that are ready to become a batch.
pub enum Upload {
    /// A temporary file of this many bytes.
    Spooled(tokio::fs::File, u64),
    /// The id of a file at the provider.
    Stored(String),
}

/// None holds a key.
#[derive(Debug)]
pub enum BatchError {
    Response(ErrorResponse),
    /// The call did not reach the provider.
    Unreachable(String),
    /// It may have, and no whole response came.
    Broken(String),
    /// The fault is this machine's.
    Local(Error),
}

impl BatchError {
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Response(error) => Some(error.status()),
            Self::Unreachable(_) | Self::Broken(_) | Self::Local(_) => None,
        }
    }

    pub fn class(&self) -> FaultClass {
        match self {
            Self::Response(error) => wire::classify(error),
            Self::Unreachable(_) | Self::Broken(_) | Self::Local(_) => FaultClass::Transient,
        }
    }

    /// Whether the same call may well work later.
    pub fn is_transient(&self) -> bool {
        matches!(self.class(), FaultClass::Transient | FaultClass::Throttled)
    }

    /// Whether it may work under another key, which may be that of another account.
    pub fn depends_on_the_key(&self) -> bool {
        matches!(self.class(), FaultClass::Unauthorized | FaultClass::NoCredit)
            || self.status() == Some(404)
    }

    pub fn may_have_had_effect(&self) -> bool {
        matches!(self, Self::Broken(_)) || matches!(self.status(), Some(408 | 409 | 499..))
    }
}

impl From<Error> for BatchError {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl fmt::Display for BatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Response(error) => {
                write!(f, "HTTP {}: {}", error.status(), clip(error.message(), MESSAGE_CHARS))
            }
            Self::Unreachable(why) | Self::Broken(why) => f.write_str(why),
            Self::Local(error) => error.fmt(f),
        }
    }
}
