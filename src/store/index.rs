//! The list of runs, newest first. It is a cache: each run's journal says what is true.

use serde::{Deserialize, Serialize};

use super::{Keyed, Progress, Space};
use crate::types::{Result, RunId, Status, Usage, digest};

const RUNS: Space = Space("run");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub id: RunId,
    pub name: String,
    /// `Running` stays here when a process is killed.
    pub status: Status,
    pub started_at: u64,
    pub updated_at: u64,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl Listing {
    pub fn of(id: &RunId, progress: &Progress) -> Option<Self> {
        let start = progress.start.as_ref()?;
        Some(Self {
            id: id.clone(),
            name: start.name.clone(),
            status: progress.ending.as_ref().map_or(Status::Running, |ending| ending.status),
            started_at: progress.started_at,
            updated_at: progress.updated_at,
            usage: progress.usage,
            group: start.group.clone(),
        })
    }

    /// Sorts the runs of one group from the newest to the oldest.
    pub fn key(&self) -> String {
        format!("{}{:016x}/{}", prefix(self.group.as_deref()), u64::MAX - self.started_at, self.id)
    }

    pub async fn save(&self, keyed: &dyn Keyed) -> Result<()> {
        if keyed.lists_runs() { keyed.put(RUNS, &self.key(), self).await } else { Ok(()) }
    }

    pub async fn remove(&self, keyed: &dyn Keyed) -> Result<()> {
        keyed.remove(RUNS, &self.key()).await
    }
}

/// One page of runs, from the one after the key `after`.
pub async fn list_runs(
    keyed: &dyn Keyed,
    among: Among<'_>,
    after: &str,
    limit: usize,
) -> Result<Vec<Listing>> {
    let prefix = match among {
        Among::All => String::new(),
        Among::Batch(id) => prefix(id),
    };
    let page = keyed.page::<Listing>(RUNS, &prefix, after, limit).await?;
    Ok(page.into_iter().map(|stored| stored.value).collect())
}

#[derive(Clone, Copy, Debug)]
pub enum Among<'a> {
    All,
    /// The rows of this batch; with `None`, the runs that are no row of any.
    Batch(Option<&'a str>),
}

fn prefix(group: Option<&str>) -> String {
    format!("{}/", group.map(|group| digest([group])).unwrap_or_default())
}
