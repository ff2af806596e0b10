//! The batch APIs of Anthropic and OpenAI: their lines, their batches and their results.

mod anthropic;
mod openai;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::{DecodeError, Decoder, ErrorResponse, protocol};
use crate::types::{ApiMode, Reply};

/// Room for what surrounds a request's body in a batch.
pub const LINE_BYTES: u64 = 128;

/// A batch API, and the API mode of the requests in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BatchMode {
    Anthropic,
    Chat,
    Responses,
}

/// The most that one batch takes.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimits {
    pub requests: u64,
    pub bytes: u64,
}

/// A batch as its provider describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub id: String,
    /// Milliseconds since 1970, by the provider's clock.
    pub created_at: i64,
    pub mark: Mark,
    pub phase: Phase,
}

/// What a listing shows of whose a batch is.
#[derive(Clone, Debug, PartialEq)]
pub enum Mark {
    /// The tag that Petasos gave it, if Petasos made it.
    Tag(Option<String>),
    /// Only how many requests it has. Its results show the rest.
    Size(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    Working,
    Cancelling,
    /// `replies` of the results in these `sources` were paid for.
    Ended {
        sources: Vec<String>,
        replies: u64,
    },
    /// None of it ran, since the account had too much queued.
    QueueFull(String),
    /// None of it ran, for the error with this body.
    Refused(String),
}

/// Part of a listing, newest first.
#[derive(Debug)]
pub struct Page {
    pub batches: Vec<Remote>,
    pub has_more: bool,
}

/// What came of one request. This is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// The body that a live request would have got.
    Reply(Box<RawValue>),
    Error {
        status: u16,
        body: String,
    },
    /// Its batch was cancelled before it ran.
    Cancelled,
    /// Petasos took it back before it ran, so it can be asked anew.
    Withdrawn,
    /// It may have run, and the provider no longer has the result.
    Lost,
}

#[derive(Deserialize)]
struct Listing<T> {
    data: Vec<T>,
    #[serde(default)]
    has_more: bool,
}

impl BatchMode {
    /// `None` if that provider has no batch API for this mode.
    pub fn of(provider: &str, mode: ApiMode) -> Option<Self> {
        match (provider, mode) {
            ("anthropic", ApiMode::AnthropicMessages) => Some(Self::Anthropic),
            ("openai", ApiMode::ChatCompletions) => Some(Self::Chat),
            ("openai", ApiMode::CodexResponses) => Some(Self::Responses),
            _ => None,
        }
    }

    pub fn limits(self) -> BatchLimits {
        match self {
            Self::Anthropic => BatchLimits { requests: 100_000, bytes: 256_000_000 },
            Self::Chat | Self::Responses => BatchLimits { requests: 50_000, bytes: 200_000_000 },
        }
    }

    /// The path that the routes are under, given that of the base URL.
    pub fn root(self, base: &str) -> String {
        let path = |mode| protocol(mode).path(base, "", Default::default());
        match self {
            Self::Anthropic => path(ApiMode::AnthropicMessages),
            Self::Chat | Self::Responses => {
                path(ApiMode::CodexResponses).trim_end_matches("/responses").into()
            }
        }
    }

    /// One request of a batch. `id` needs no escaping.
    pub fn line(self, id: &str, body: &RawValue) -> String {
        match self {
            Self::Anthropic => format!(r#"{{"custom_id":"{id}","params":{body}}}"#),
            Self::Chat | Self::Responses => {
                let url = self.endpoint();
                format!(r#"{{"custom_id":"{id}","method":"POST","url":"{url}","body":{body}}}"#)
            }
        }
    }

    /// The body that makes a batch of a file at OpenAI.
    pub fn create_body(self, file: &str, tag: &str) -> String {
        let body = json!({
            "input_file_id": file,
            "endpoint": self.endpoint(),
            "completion_window": "24h",
            "metadata": {openai::TAG: tag},
        });
        body.to_string()
    }

    pub fn read_batch(self, body: &[u8]) -> serde_json::Result<Remote> {
        match self {
            Self::Anthropic => serde_json::from_slice::<anthropic::Batch>(body).map(Into::into),
            Self::Chat | Self::Responses => {
                serde_json::from_slice::<openai::Batch>(body).map(Into::into)
            }
        }
    }

    pub fn read_page(self, body: &[u8]) -> serde_json::Result<Page> {
        fn page<T: Into<Remote>>(Listing { data, has_more }: Listing<T>) -> Page {
            Page { batches: data.into_iter().map(Into::into).collect(), has_more }
        }
        match self {
            Self::Anthropic => serde_json::from_slice(body).map(page::<anthropic::Batch>),
            Self::Chat | Self::Responses => serde_json::from_slice(body).map(page::<openai::Batch>),
        }
    }

    /// A line of results, with the id of its request.
    pub fn read_result(self, line: &str) -> serde_json::Result<(String, Answer)> {
        match self {
            Self::Anthropic => anthropic::read_result(line),
            Self::Chat | Self::Responses => openai::read_result(line),
        }
    }

    pub fn read_answer(self, answer: &Answer, issuer: &str) -> Result<Reply, DecodeError> {
        let reported = |status, body| Err(DecodeError::Reported(ErrorResponse::new(status, body)));
        match answer {
            Answer::Reply(body) => {
                let mut decoder = Decoder::new(protocol(self.api_mode()), &|_| {});
                decoder.feed(body.get().as_bytes())?;
                // Only OpenRouter's `cost` is in dollars.
                decoder.finish(issuer).map(|reply| Reply { cost: None, ..reply })
            }
            Answer::Error { status, body } => reported(*status, body.as_str()),
            Answer::Cancelled | Answer::Withdrawn => {
                reported(409, "its batch was cancelled at the provider")
            }
            Answer::Lost => Err(DecodeError::Garbled("the provider has deleted its result".into())),
        }
    }

    fn api_mode(self) -> ApiMode {
        match self {
            Self::Anthropic => ApiMode::AnthropicMessages,
            Self::Chat => ApiMode::ChatCompletions,
            Self::Responses => ApiMode::CodexResponses,
        }
    }

    fn endpoint(self) -> &'static str {
        if self == Self::Responses { "/v1/responses" } else { "/v1/chat/completions" }
    }
}

impl Answer {
    /// A passing fault, which nobody pays for.
    pub fn expired() -> Self {
        Self::Error { status: 408, body: "its batch ended before it ran".into() }
    }
}
