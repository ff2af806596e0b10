//! Who is alive in a fleet. A member is alive while the server still has its last heartbeat.
//!
//! That decides only when its runs may be taken. Being wrong is safe, since taking a run fences it.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Stream,
    api::{Api, Which},
};
use crate::types::Result;

/// A member that has been silent for this long is taken for dead.
pub const LEASE: Duration = Duration::from_secs(12);
const BEAT_EVERY: Duration = Duration::from_secs(2);

/// One process, for as long as it runs.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Member(Arc<str>);

#[derive(Clone, Copy, Debug)]
pub enum Role {
    Worker,
    /// A command that submits, looks or decides.
    Visitor,
}

pub struct Membership {
    api: Api,
    pub me: Member,
    heart: Mutex<Option<AbortOnDropHandle<()>>>,
}

impl Membership {
    pub fn new(api: Api, role: Role) -> Self {
        let me = Member(format!("{}.{:012x}", role.token(), fastrand::u64(..1 << 48)).into());
        Self { api, me, heart: Mutex::default() }
    }

    /// Returns once the others can see this member. Joining again does nothing.
    pub async fn join(&self) -> Result<()> {
        let mut heart = self.heart.lock().await;
        if heart.is_none() {
            let (api, subject) = (self.api.clone(), Stream::Members.subject(&self.me));
            api.publish(&subject, "".into()).await?;
            *heart = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    tokio::time::sleep(BEAT_EVERY).await;
                    // Not waited for: a beat that an outage swallows must not delay the next.
                    let _ = api.client.publish(subject.clone(), "".into()).await;
                }
            })));
        }
        Ok(())
    }

    /// Lets the others take over at once, rather than when the lease runs out.
    pub async fn leave(&self) -> Result<()> {
        if self.heart.lock().await.take().is_none() {
            return Ok(());
        }
        self.api.purge(Stream::Members, &Stream::Members.subject(&self.me)).await
    }

    pub async fn is_alive(&self, member: &Member) -> Result<bool> {
        let last_by_subj = &Stream::Members.subject(member);
        Ok(self.api.get(Stream::Members, Which::Last { last_by_subj }).await?.is_some())
    }

    pub async fn workers(&self) -> Result<Vec<Member>> {
        #[derive(Serialize)]
        struct Query {
            subjects_filter: String,
        }
        #[derive(Deserialize)]
        struct Info {
            state: State,
        }
        #[derive(Deserialize)]
        struct State {
            #[serde(default)]
            subjects: HashMap<String, u64>,
        }
        let subjects_filter = Stream::Members.subject(format!("{}.*", Role::Worker.token()));
        let operation = format!("STREAM.INFO.{}", Stream::Members.name());
        let info = self.api.call::<Info>(&operation, &Query { subjects_filter }).await;
        let subjects = info.map_err(|fault| self.api.explain(fault))?.state.subjects;
        let prefix = Stream::Members.subject("");
        let names = subjects.keys().filter_map(|subject| subject.strip_prefix(&prefix));
        Ok(names.map(|name| Member(name.into())).collect())
    }
}

impl Role {
    fn token(self) -> &'static str {
        match self {
            Self::Worker => "worker",
            Self::Visitor => "visitor",
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
