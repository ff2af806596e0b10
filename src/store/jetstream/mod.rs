//! The store of a fleet: NATS JetStream, which many machines share.
//!
//! All that must not happen twice rests on one thing, a write that expects the last message on its
//! subject. The formats are in `docs/fleets.md`.

mod access;
mod api;
mod consumer;
mod frame;
mod journal;
mod keyed;
mod log;
mod members;
mod seats;
mod streams;

use std::sync::Arc;

pub use access::Access;
pub use consumer::{Delivery, Queue, Tail};
use dashmap::DashSet;
use futures_util::{FutureExt, future::BoxFuture};
pub use members::{Member, Membership, Role};
use tokio::sync::oneshot;

use self::{api::Api, streams::Stream};
use super::{Claim, Keyed, Store};
use crate::types::{Entry, Error, Result, RunId, Scope, digest};

#[derive(Clone)]
pub struct JetStream(Arc<Shared>);

struct Shared {
    api: Api,
    members: Membership,
    /// The runs that this process holds, or is still giving up.
    held: DashSet<RunId>,
}

impl JetStream {
    /// Connects, and makes the streams if they are missing.
    pub async fn open(access: &Access, role: Role) -> Result<Self> {
        let api = access.connect().await?;
        streams::prepare(&api, access.replicas).await?;
        let members = Membership::new(api.clone(), role);
        Ok(Self(Arc::new(Shared { api, members, held: DashSet::new() })))
    }

    /// The server's URL, without credentials.
    pub fn address(&self) -> &str {
        &self.api().address
    }

    pub fn members(&self) -> &Membership {
        &self.0.members
    }

    pub fn queue(&self, name: &str) -> Queue {
        Queue::new(self.api().clone(), token(name))
    }

    /// Replaces the result of one of a family's runs.
    pub async fn report(&self, family: &str, run: &RunId, body: &[u8]) -> Result<()> {
        self.api().send(&result_subject(family, &token(run.as_str())), body).await.map(drop)
    }

    /// The results of a family that are reported from now on.
    pub async fn results(&self, family: &str) -> Result<Tail> {
        let (filter, any) = (result_subject(family, "*"), Stream::Results.subject(">"));
        let last = self.api().last(Stream::Results, &any).await?.map_or(0, |frame| frame.seq);
        Ok(Tail::new(self.api().clone(), Stream::Results, filter, last + 1))
    }

    /// Deletes the journals and the results of the runs whose ids are `family`, a `-` and more.
    pub async fn erase_family(&self, family: &str) -> Result<()> {
        self.api().erase(Stream::Runs, &journal::subjects_of(family)).await?;
        self.api().erase(Stream::Results, &result_subject(family, "*")).await
    }

    fn api(&self) -> &Api {
        &self.0.api
    }

    fn let_go(&self, run: &RunId) {
        self.0.held.remove(run);
    }
}

impl Store for JetStream {
    fn keyed(&self) -> Arc<dyn Keyed> {
        Arc::new(self.clone())
    }

    fn claim<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<Option<Claim>>> {
        async move {
            if !self.0.held.insert(run.clone()) {
                return Ok(None);
            }
            let (answer, answered) = oneshot::channel();
            tokio::spawn(log::claim(self.clone(), run.clone(), answer));
            answered.await.map_err(Error::storage)?
        }
        .boxed()
    }

    fn is_claimed<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<bool>> {
        async move {
            let last = self.api().last(Stream::Runs, &journal::subject(run)).await?;
            match last.and_then(|last| last.head.owner) {
                Some(owner) if owner == self.members().me => Ok(self.0.held.contains(run)),
                Some(owner) => self.members().is_alive(&owner).await,
                None => Ok(false),
            }
        }
        .boxed()
    }

    fn read<'a>(
        &'a self,
        run: &'a RunId,
        after: u64,
        scope: Option<&'a Scope>,
    ) -> BoxFuture<'a, Result<Vec<Entry>>> {
        async move {
            let last = self.api().last(Stream::Runs, &journal::subject(run)).await?;
            let mut entries = journal::entries(self.api(), run, last, after).await?;
            entries.retain(|entry| scope.is_none_or(|scope| entry.scope == *scope));
            Ok(entries)
        }
        .boxed()
    }

    fn erase<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<()>> {
        async move { self.api().erase(Stream::Runs, &journal::subject(run)).await }.boxed()
    }
}

fn result_subject(family: &str, run: &str) -> String {
    Stream::Results.subject(format!("{}.{run}", token(family)))
}

/// Any text as one token of a subject: itself if it is short and plain, else its digest. What is
/// kept as it is, is shorter than a digest, so the two never meet.
fn token(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    if (1..32).contains(&text.len()) && text.bytes().all(is_plain) {
        text.into()
    } else {
        digest([text])
    }
}
