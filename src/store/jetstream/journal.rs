//! A journal as JetStream keeps it: a subject, whose messages each hold some entries, a line each.
//!
//! It is read from its end, along the numbers that chain its messages, so the size of the stream
//! does not matter.

use serde_json::value::RawValue;

use super::{
    Stream,
    api::{Api, Which},
    frame::Frame,
    token,
};
use crate::{
    store::{decode, encode},
    types::{Entry, Error, Result, RunId, Scope},
};

/// The runs whose ids agree up to the first `-` are a family, and can be deleted in one request.
pub fn subject(run: &RunId) -> String {
    let (family, rest) = run
        .as_str()
        .split_once('-')
        .map_or((run.as_str(), "_".into()), |(family, rest)| (family, token(rest)));
    Stream::Runs.subject(format!("{}.{rest}", token(family)))
}

pub fn subjects_of(family: &str) -> String {
    Stream::Runs.subject(format!("{}.*", token(family)))
}

pub fn line(entry: &Entry) -> Result<String> {
    let scope = serde_json::to_string(&entry.scope).map_err(Error::storage)?;
    Ok(format!("[{},{},{scope},{}]\n", entry.seq, entry.at, encode(&entry.records)?))
}

/// The entries after number `after`, up to those in `last`.
pub async fn entries(
    api: &Api,
    run: &RunId,
    last: Option<Frame>,
    after: u64,
) -> Result<Vec<Entry>> {
    let damaged = |why: &dyn std::fmt::Display| {
        Error::storage(format!("the journal of run {run} in JetStream is damaged: {why}"))
    };
    let missing =
        || damaged(&"a message is missing. No limit may be set on the stream's age or size");
    let (mut entries, mut next) = (Vec::new(), last);
    while let Some(frame) = next.take() {
        let body = api.body(&frame).await?.ok_or_else(missing)?;
        for line in body.rsplit(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            let (seq, at, scope, records): (u64, u64, Scope, &RawValue) =
                serde_json::from_slice(line).map_err(|why| damaged(&why))?;
            if entries.last().is_some_and(|later: &Entry| later.seq != seq + 1) {
                return Err(damaged(&format!("entry {} is missing", seq + 1)));
            }
            if seq <= after {
                entries.reverse();
                return Ok(entries);
            }
            let records = decode(run, seq, records.get().as_bytes())?;
            entries.push(Entry { seq, at, scope, records });
        }
        if frame.head.prev != 0 {
            let earlier = api.frame(Stream::Runs, Which::At { seq: frame.head.prev }).await?;
            next = Some(earlier.ok_or_else(missing)?);
        }
    }
    entries.reverse();
    Ok(entries)
}
