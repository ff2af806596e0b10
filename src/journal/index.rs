//! The list of runs, newest first. It is a cache: each run's journal says what is true.

use serde::{Deserialize, Serialize};

use super::{
    run_state::RunState,
    search_text::{SearchText, Trigrams},
};
use crate::store::{KvStore, Namespace};
use crate::types::{Result, RunId, Status, Usage, digest};

pub(super) const RUNS: Namespace = Namespace("run");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunIndexEntry {
    pub id: RunId,
    pub name: String,
    /// `Running` stays here when a process is killed.
    pub status: Status,
    pub started_at: u64,
    pub updated_at: u64,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
}

impl RunIndexEntry {
    pub fn of(id: &RunId, state: &RunState) -> Option<Self> {
        let start = state.start.as_ref()?;
        Some(Self {
            id: id.clone(),
            name: start.name.clone(),
            status: state.ending.as_ref().map_or(Status::Running, |ending| ending.status),
            started_at: state.started_at,
            updated_at: state.updated_at,
            usage: state.usage,
            group: start.group.clone(),
            session: start.session.clone(),
        })
    }

    /// Sorts the runs of one group from the newest to the oldest.
    pub fn key(&self) -> String {
        format!("{}{:016x}/{}", prefix(self.group.as_deref()), u64::MAX - self.started_at, self.id)
    }

    pub async fn remove(&self, kv: &dyn KvStore) -> Result<()> {
        kv.remove(RUNS, &self.key()).await
    }
}

/// An entry as it is stored.
#[derive(Serialize)]
pub struct StoredIndexEntry {
    #[serde(flatten)]
    pub entry: RunIndexEntry,
    /// Without it, a search reads the journal. A batch's rows are never searched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) trigrams: Option<Trigrams>,
}

impl StoredIndexEntry {
    pub fn of(id: &RunId, state: &RunState) -> Option<Self> {
        let entry = RunIndexEntry::of(id, state)?;
        let trigrams = entry.group.is_none().then(|| SearchText::of_run(id, state).trigrams());
        Some(Self { entry, trigrams })
    }

    pub async fn save(&self, kv: &dyn KvStore) -> Result<()> {
        if kv.lists_runs() { kv.put(RUNS, &self.entry.key(), self).await } else { Ok(()) }
    }
}

/// Fires when a run's entry is written or removed.
#[cfg(feature = "server")]
pub fn watch_runs(kv: &dyn KvStore) -> crate::store::Watch {
    kv.watch(RUNS)
}

/// One page of runs, from the one after the key `after`.
pub async fn list_runs(
    kv: &dyn KvStore,
    among: RunFilter<'_>,
    after: &str,
    limit: usize,
) -> Result<Vec<RunIndexEntry>> {
    let prefix = match among {
        RunFilter::All => String::new(),
        RunFilter::Batch(id) => prefix(id),
    };
    let page = kv.page::<RunIndexEntry>(RUNS, &prefix, after, limit).await?;
    Ok(page.into_iter().map(|stored| stored.value).collect())
}

#[derive(Clone, Copy, Debug)]
pub enum RunFilter<'a> {
    All,
    /// The rows of this batch; with `None`, the runs that are no row of any.
    Batch(Option<&'a str>),
}

pub(super) fn prefix(group: Option<&str>) -> String {
    format!("{}/", group.map(|group| digest([group])).unwrap_or_default())
}
