//! What the store keeps of a batch: one record, found by the path of its output, and a state for
//! each row that has begun. This is a stored format.

use std::{path::Path, time::Duration};

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::{
    output::Seal,
    report::Summary,
    state::{RowState, Standing},
};
use crate::{
    runtime::Runtime,
    store::{Keyed, Log, Space, Stored, now},
    types::{Error, ErrorKind, Money, Result, RunId, Status, digest},
};

const BATCHES: Space = Space("batch");
const ROWS: Space = Space("batch_row");
const VERSION: u32 = 1;
const PAGE: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BatchRecord {
    version: u32,
    /// Each of its runs' ids begins with this.
    pub id: String,
    /// Absolute.
    pub out: String,
    pub key: Option<String>,
    /// Where the journals of this start are; `None` for the home.
    #[serde(skip)]
    pub site: Option<String>,
    pub fingerprint: String,
    pub canary_fingerprint: Option<String>,
    pub cap: Option<Money>,
    /// `None` while the output is being written to.
    pub seal: Option<Seal>,
    /// Milliseconds since 1970.
    pub started_at: u64,
    pub updated_at: u64,
    pub summary: Summary,
}

/// The rows' states of one batch.
#[derive(Clone)]
pub struct RowStates {
    runtime: Runtime,
    prefix: String,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl BatchRecord {
    pub(super) fn new(out: &Path) -> Self {
        let (key, fingerprint, canary_fingerprint, cap, seal, summary) = Default::default();
        Self {
            version: VERSION,
            id: format!("{}{:08x}", family(out), fastrand::u32(..)),
            out: out.to_string_lossy().into(),
            key,
            site: None,
            fingerprint,
            canary_fingerprint,
            cap,
            seal,
            started_at: now(),
            updated_at: now(),
            summary,
        }
    }

    pub(super) async fn load(keyed: &dyn Keyed, out: &Path) -> Result<Option<Self>> {
        let name = name(out);
        if let Some(stored) = keyed.get::<Versioned>(BATCHES, &name).await?
            && stored.value.version > VERSION
        {
            return Err(Error::storage(format!(
                "the batch of {} was begun by a newer Petasos. Upgrade to continue it",
                out.display()
            )));
        }
        Ok(keyed.get(BATCHES, &name).await?.map(|stored| stored.value))
    }

    pub(super) async fn save(&mut self, keyed: &dyn Keyed) -> Result<()> {
        self.updated_at = now();
        keyed.put(BATCHES, &name(self.out.as_ref()), self).await
    }

    pub(super) fn rows(&self, runtime: &Runtime) -> RowStates {
        RowStates { runtime: runtime.clone(), prefix: format!("{}/", self.id) }
    }
}

impl RowStates {
    pub async fn save(&self, name: &str, state: &RowState) -> Result<()> {
        self.runtime.keyed().put(ROWS, &format!("{}{name}", self.prefix), state).await
    }

    /// Some states, each with its row's name, from the one after the name `after`.
    pub async fn page(&self, after: &str) -> Result<Vec<(String, RowState)>> {
        let after = format!("{}{after}", self.prefix);
        let page = self.runtime.keyed().page(ROWS, &self.prefix, &after, PAGE).await?;
        let named = |Stored { mut key, value, .. }| (key.split_off(self.prefix.len()), value);
        Ok(page.into_iter().map(named).collect())
    }

    /// Deletes them all, and cancels the runs that would otherwise wait for ever.
    pub async fn forget(&self, journals: &Runtime) -> Result<()> {
        loop {
            let page = self.page("").await?;
            if page.is_empty() {
                return Ok(());
            }
            try_join_all(page.iter().map(|(name, state)| async move {
                abandon(journals, state).await?;
                self.runtime.keyed().remove(ROWS, &format!("{}{name}", self.prefix)).await
            }))
            .await?;
        }
    }
}

/// Ends a row's run for good, unless it has completed.
pub async fn abandon(journals: &Runtime, state: &RowState) -> Result<()> {
    let Some(run) = state.run.as_ref().filter(|_| state.standing() != Standing::Completed) else {
        return Ok(());
    };
    match journals.cancel(&run.id).await {
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Conflict) => {
            Err(error)
        }
        _ => Ok(()),
    }
}

/// The right to work on the batch of `out`, or `None` if a live process has it.
pub async fn claim(runtime: &Runtime, out: &Path) -> Result<Option<Box<dyn Log>>> {
    Ok(runtime.store().claim(&claim_name(out)).await?.map(|claim| claim.log))
}

/// The batches of a home, the newest first.
pub async fn list(runtime: &Runtime) -> Result<Vec<BatchRecord>> {
    let mut batches = Vec::new();
    for Stored { value: mut batch, .. } in runtime.keyed().list::<BatchRecord>(BATCHES, "").await? {
        let summary = &mut batch.summary;
        if summary.status == Status::Running
            && !runtime.store().is_claimed(&claim_name(batch.out.as_ref())).await?
        {
            summary.status = Status::Interrupted;
            summary.all.pending += std::mem::take(&mut summary.all.running);
        }
        batches.push(batch);
    }
    batches.sort_by_key(|batch| std::cmp::Reverse(batch.started_at));
    Ok(batches)
}

/// The batch that a run is a row of.
pub async fn of_row(runtime: &Runtime, run_id: &str) -> Result<Option<BatchRecord>> {
    let Some((id, _)) = run_id.split_once('-') else { return Ok(None) };
    Ok(list(runtime).await?.into_iter().find(|batch| batch.id == id))
}

/// Deletes the batches whose output is gone, and that stopped more than `older_than` ago. Returns
/// how many went.
pub async fn prune(runtime: &Runtime, older_than: Duration) -> Result<usize> {
    let mut pruned = 0;
    for batch in list(runtime).await? {
        let out = Path::new(&batch.out);
        if u128::from(now().saturating_sub(batch.updated_at)) >= older_than.as_millis()
            && batch.version <= VERSION
            && matches!(out.try_exists(), Ok(false))
            && let Some(claim) = claim(runtime, out).await?
        {
            runtime.keyed().remove(BATCHES, &name(out)).await?;
            batch.rows(runtime).forget(runtime).await?;
            claim.release().await?;
            pruned += 1;
        }
    }
    Ok(pruned)
}

/// How the ids begin of all the batches that have written to `out`.
pub fn family(out: &Path) -> String {
    name(out)[..4].into()
}

fn name(out: &Path) -> String {
    digest([out.to_string_lossy().as_bytes()])
}

fn claim_name(out: &Path) -> RunId {
    RunId::reserved("batch", &name(out))
}
