//! Keyed values: a subject for each key, which keeps its last message. The message's number is the
//! revision, and an empty one marks a deletion.

use std::collections::BTreeMap;

use futures_util::{FutureExt, future::BoxFuture};

use super::{
    JetStream, Stream,
    api::Which,
    frame::{Frame, Head},
    token,
};
use crate::{
    store::{Keyed, Revision, Space, Stored},
    types::{Error, Result},
};

/// The spaces of [`Stream::Board`].
const LISTED: [&str; 5] = ["cancel", "pending", "order", "stance", "purse"];

struct Slot<'a> {
    store: &'a JetStream,
    stream: Stream,
    subject: String,
    key: &'a str,
}

impl Keyed for JetStream {
    fn get_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
    ) -> BoxFuture<'a, Result<Option<Stored<String>>>> {
        async move { Slot::new(self, space, key).get().await }.boxed()
    }

    fn swap_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
        expected: Option<Revision>,
        value: Option<String>,
    ) -> BoxFuture<'a, Result<bool>> {
        async move { Slot::new(self, space, key).write(value, |now| now == expected).await }.boxed()
    }

    fn set_raw<'a>(
        &'a self,
        space: Space,
        key: &'a str,
        value: Option<String>,
    ) -> BoxFuture<'a, Result<()>> {
        async move { Slot::new(self, space, key).write(value, |_| true).await.map(drop) }.boxed()
    }

    fn list_raw<'a>(
        &'a self,
        space: Space,
        prefix: &'a str,
        after: &'a str,
        limit: usize,
    ) -> BoxFuture<'a, Result<Vec<Stored<String>>>> {
        async move {
            let folder = prefix.split_once('/').map_or("*".into(), |(folder, _)| token(folder));
            let stream = stream_of(space);
            let next_by_subj = &stream.subject(format!("{}.{folder}.*", space.0));
            let (mut found, mut seq) = (BTreeMap::new(), 1);
            // A key that changes meanwhile moves to the end, so it is met again and never missed.
            while let Some(frame) =
                self.api().frame(stream, Which::Next { seq, next_by_subj }).await?
            {
                seq = frame.seq + 1;
                let stored = self.stored(&frame).await?.filter(|stored| {
                    stored.key.starts_with(prefix) && (after.is_empty() || *stored.key > *after)
                });
                found.extend(stored.map(|stored| (stored.key.clone(), stored)));
                if found.len() > limit {
                    found.pop_last();
                }
            }
            Ok(found.into_values().collect())
        }
        .boxed()
    }

    fn lists_runs(&self) -> bool {
        false
    }
}

impl JetStream {
    /// `None` for a deletion, and for a large value that has just been replaced.
    async fn stored(&self, frame: &Frame) -> Result<Option<Stored<String>>> {
        let Some(body) = self.api().body(frame).await?.filter(|body| !body.is_empty()) else {
            return Ok(None);
        };
        let (key, value) = str::from_utf8(&body)
            .ok()
            .and_then(|body| body.split_once('\n'))
            .and_then(|(key, value)| Some((serde_json::from_str(key).ok()?, value.into())))
            .ok_or_else(|| {
                Error::storage(format!("value {} in JetStream is damaged", frame.seq))
            })?;
        Ok(Some(Stored { key, value, revision: Revision(frame.seq) }))
    }
}

impl<'a> Slot<'a> {
    fn new(store: &'a JetStream, space: Space, key: &'a str) -> Self {
        let folder = key.split_once('/').map_or("_".into(), |(folder, _)| token(folder));
        let stream = stream_of(space);
        let subject = stream.subject(format!("{}.{folder}.{}", space.0, token(key)));
        Self { store, stream, subject, key }
    }

    async fn get(&self) -> Result<Option<Stored<String>>> {
        let mut incomplete = None;
        while let Some(frame) = self.last().await?.filter(|frame| !frame.is_empty()) {
            if let Some(stored) = self.store.stored(&frame).await? {
                return Ok(Some(stored));
            }
            if incomplete.replace(frame.seq) == Some(frame.seq) {
                return Err(Error::storage(format!("JetStream has lost a part of {:?}", self.key)));
            }
        }
        Ok(None)
    }

    /// Writes or deletes, provided that `may` accepts the revision that this replaces.
    async fn write(
        &self,
        value: Option<String>,
        may: impl Fn(Option<Revision>) -> bool,
    ) -> Result<bool> {
        let api = self.store.api();
        let key = serde_json::to_string(self.key).map_err(Error::storage)?;
        let body = value.map(|value| format!("{key}\n{value}")).unwrap_or_default();
        loop {
            let last = self.last().await?;
            let revision = last.as_ref().filter(|it| !it.is_empty()).map(|it| Revision(it.seq));
            if !may(revision) || (revision.is_none() && body.is_empty()) {
                return Ok(may(revision));
            }
            let head = Head::after(last.as_ref().map_or(0, |last| last.seq), None);
            let Some(seq) = api.append(self.stream, &self.subject, head, body.as_bytes()).await?
            else {
                continue;
            };
            // The write stands even if what it leaves behind cannot be cleared away.
            if let Some(replaced) = last {
                let _ = api.discard_parts(&self.subject, &replaced.head).await;
            }
            if body.is_empty() {
                let _ = api.delete(self.stream, seq).await;
            }
            return Ok(true);
        }
    }

    async fn last(&self) -> Result<Option<Frame>> {
        self.store.api().last(self.stream, &self.subject).await
    }
}

fn stream_of(space: Space) -> Stream {
    if LISTED.contains(&space.0) { Stream::Board } else { Stream::Values }
}
