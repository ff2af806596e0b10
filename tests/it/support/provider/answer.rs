//! What a script can answer, in any API mode.

use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Answer {
    pub(super) kind: Kind,
    pub(super) reply: Reply,
    pub(super) delay: Duration,
    pub(super) headers: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Reply,
    Failure { status: u16, message: String },
    Raw { chunks: Vec<Vec<u8>>, end: End },
}

/// What follows a raw answer's chunks.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    Clean,
    Dropped,
    Endless,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    pub text: String,
    pub reasoning: String,
    /// Each call's name and arguments.
    pub calls: Vec<(String, String)>,
    pub cut_off: bool,
    pub tokens: Option<(u64, u64)>,
    pub cached: u64,
}

impl Answer {
    pub fn text(text: impl Into<String>) -> Self {
        let mut answer = Self::of(Kind::Reply);
        answer.reply.text = text.into();
        answer
    }

    /// A JSON string is sent as the arguments' own text, so it can be broken.
    pub fn call(name: &str, arguments: Value) -> Self {
        Self::of(Kind::Reply).and_call(name, arguments)
    }

    pub fn failure(status: u16, message: impl Into<String>) -> Self {
        Self::of(Kind::Failure { status, message: message.into() })
    }

    /// A body of status 200, as an HTTP chunk each.
    pub fn raw(chunks: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self::chunks(chunks, End::Clean)
    }

    /// As [`raw`](Self::raw), but the connection then breaks.
    pub fn broken(chunks: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self::chunks(chunks, End::Dropped)
    }

    /// One chunk, again and again until the client hangs up.
    pub fn endless(chunk: impl Into<Vec<u8>>) -> Self {
        Self::chunks([chunk], End::Endless)
    }

    pub fn and_call(mut self, name: &str, arguments: Value) -> Self {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), Into::into);
        self.reply.calls.push((name.into(), arguments));
        self
    }

    /// Adds reasoning, signed so that only this model takes it back, and only unchanged.
    pub fn reasoning(mut self, reasoning: &str) -> Self {
        self.reply.reasoning = reasoning.into();
        self
    }

    /// The reply ran into the output limit.
    pub fn cut_off(mut self) -> Self {
        self.reply.cut_off = true;
        self
    }

    /// By default the input is [`Request::tokens`](super::Request::tokens) and the output is 10.
    pub fn tokens(mut self, input: u64, output: u64) -> Self {
        self.reply.tokens = Some((input, output));
        self
    }

    /// How many of the input tokens were read from the cache.
    pub fn cached(mut self, tokens: u64) -> Self {
        self.reply.cached = tokens;
        self
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    fn chunks(chunks: impl IntoIterator<Item = impl Into<Vec<u8>>>, end: End) -> Self {
        Self::of(Kind::Raw { chunks: chunks.into_iter().map(Into::into).collect(), end })
    }

    fn of(kind: Kind) -> Self {
        Self { kind, reply: Reply::default(), delay: Duration::ZERO, headers: Vec::new() }
    }
}
