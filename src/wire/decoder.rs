//! Turns the bytes of a successful response into a reply.
//!
//! The body is read by what it is, whatever was asked for and whatever its headers claim. The
//! result does not depend on how the bytes are cut into chunks.

use serde::Deserialize;
use serde_json::Value;

use super::{
    ErrorResponse, Protocol,
    draft::{Draft, Progress},
    event_stream::EventStream,
    sse::Sse,
};
use crate::types::{Delta, Reply};

const MAX_REPLY_MIB: usize = 32;

/// Why a response that began well gave no reply.
#[derive(Debug, PartialEq)]
pub enum Broken {
    /// The provider put an error in it.
    Reported(ErrorResponse),
    /// It ended early, or is not what the protocol says.
    Garbled(String),
    /// It passed the limit that this names.
    TooLarge(String),
}

/// The reading half of a [`Protocol`].
pub trait Reader: Send {
    /// Reads a reply that came as one document.
    fn whole(&mut self, body: &[u8], draft: &mut Draft<'_>) -> Result<(), Broken>;

    /// Reads one event of a stream.
    fn event(&mut self, name: &[u8], data: &[u8], draft: &mut Draft<'_>) -> Result<(), Broken>;

    /// What the protocol needs in order to replay the reasoning; null if nothing.
    fn payload(&mut self) -> Value;
}

pub struct Decoder<'a> {
    framing: Framing,
    reader: Box<dyn Reader>,
    draft: Draft<'a>,
    received: usize,
}

enum Framing {
    Unknown,
    Page,
    Document(Vec<u8>),
    Sse(Sse),
    EventStream(EventStream),
}

impl<'a> Decoder<'a> {
    pub fn new(protocol: &dyn Protocol, on_delta: &'a (dyn Fn(Delta<'_>) + Sync)) -> Self {
        Self {
            framing: Framing::Unknown,
            reader: protocol.reader(),
            draft: Draft::new(on_delta),
            received: 0,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Broken> {
        self.received = self.received.saturating_add(bytes.len());
        if self.received > MAX_REPLY_MIB << 20 {
            return Err(Broken::TooLarge(format!("{MAX_REPLY_MIB} MiB")));
        }
        let bytes = self.recognise(bytes);
        let Self { framing, reader, draft, .. } = self;
        let on_event = &mut |name: &[u8], data: &[u8]| event(&mut **reader, name, data, draft);
        match framing {
            Framing::Unknown | Framing::Page => {}
            Framing::Document(body) => body.extend_from_slice(bytes),
            Framing::Sse(events) => events.feed(bytes, on_event)?,
            Framing::EventStream(frames) => frames.feed(bytes, on_event)?,
        }
        Ok(())
    }

    /// Whether the stream has marked its end, so that no more bytes are needed.
    pub fn has_ended(&self) -> bool {
        self.draft.progress == Progress::Ended
    }

    pub fn finish(self, issuer: &str) -> Result<Reply, Broken> {
        let Self { framing, mut reader, mut draft, .. } = self;
        let mut cause = "the stream ended before the reply did";
        match framing {
            Framing::Page => cause = "the server sent a web page, not a reply; check `base_url`",
            Framing::Document(body) => {
                reader.whole(&body, &mut draft)?;
                draft.progress = Progress::Ended;
            }
            Framing::Sse(mut events) => {
                events.finish(&mut |name, data| event(&mut *reader, name, data, &mut draft))?;
            }
            Framing::Unknown | Framing::EventStream(_) => {}
        }
        if draft.progress == Progress::Writing {
            return Err(Broken::Garbled(cause.into()));
        }
        Ok(draft.into_reply(issuer, reader.payload()))
    }

    /// Settles the framing at the first byte that is not a space or part of a byte order mark.
    fn recognise<'b>(&mut self, mut bytes: &'b [u8]) -> &'b [u8] {
        while let (Framing::Unknown, Some((first, rest))) = (&self.framing, bytes.split_first()) {
            match first {
                b' ' | b'\t' | b'\r' | b'\n' | 0xEF | 0xBB | 0xBF => bytes = rest,
                b'{' | b'[' => self.framing = Framing::Document(Vec::new()),
                b'<' => self.framing = Framing::Page,
                0 | 1 => self.framing = Framing::EventStream(EventStream::default()),
                _ => self.framing = Framing::Sse(Sse::default()),
            }
        }
        bytes
    }
}

fn event(
    reader: &mut dyn Reader,
    name: &[u8],
    data: &[u8],
    draft: &mut Draft<'_>,
) -> Result<(), Broken> {
    match data {
        _ if draft.progress == Progress::Ended => Ok(()),
        _ if name == b"error" => Err(reported(data)),
        [b'{', ..] | b"[DONE]" => reader.event(name, data, draft),
        // A proxy's keep-alive.
        _ => Ok(()),
    }
}

pub fn reported(body: &[u8]) -> Broken {
    Broken::Reported(ErrorResponse::new(200, String::from_utf8_lossy(body)))
}

pub fn parse<'a, T: Deserialize<'a>>(data: &'a [u8]) -> Result<T, Broken> {
    // Checking the text once is cheaper than checking each string in it.
    let parsed =
        str::from_utf8(data).map_or_else(|_| serde_json::from_slice(data), serde_json::from_str);
    parsed.map_err(|cause| {
        // An error may have a shape that no reply has.
        match serde_json::from_slice::<Value>(data) {
            Ok(value) if !value.get(0).unwrap_or(&value)["error"].is_null() => reported(data),
            _ => Broken::Garbled(format!("the reply cannot be read: {cause}")),
        }
    })
}
