//! The record of every batch that a fleet has seen, and the deleting of those that are over.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{parcel::PARCELS, purse::PURSES};
use crate::{
    store::{Keyed, Space, Stored, jetstream::JetStream, now},
    types::Result,
};

const BATCHES: Space = Space("fleet_batch");

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Standing {
    Kept {
        /// See [`site`].
        site: String,
        /// `None` while some row has yet to end: the batch is then kept however old it is.
        finished: Option<Finished>,
    },
    /// Whoever sees this finishes the job.
    Erasing,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Finished {
    at: u64,
    expires_at: u64,
}

/// A name for this fleet's journals of a batch. It is another once those have expired.
pub async fn site(keyed: &dyn Keyed, batch: &str) -> Result<String> {
    Ok(match keyed.get::<Standing>(BATCHES, batch).await?.map(|stored| stored.value) {
        Some(Standing::Kept { site, .. }) => site,
        _ => format!("{:08x}", fastrand::u32(..)),
    })
}

/// Keeps a batch from expiring.
pub async fn reopen(store: &JetStream, batch: &str, site: String) -> Result<()> {
    let (keyed, open): (&dyn Keyed, _) = (store, Standing::Kept { site, finished: None });
    loop {
        match keyed.get::<Standing>(BATCHES, batch).await? {
            Some(stored @ Stored { value: Standing::Erasing, .. }) => erase(store, &stored).await?,
            stored => {
                if keyed.swap(BATCHES, batch, stored.map(|it| it.revision), &open).await? {
                    return Ok(());
                }
            }
        }
    }
}

/// Lets a batch expire after `keep`.
pub async fn finish(keyed: &dyn Keyed, batch: &str, keep: Duration) -> Result<()> {
    let finished = Some(Finished { at: now(), expires_at: now().saturating_add(millis(keep)) });
    if let Some(Stored { value: Standing::Kept { site, .. }, revision, .. }) =
        keyed.get(BATCHES, batch).await?
    {
        keyed.swap(BATCHES, batch, Some(revision), &Standing::Kept { site, finished }).await?;
    }
    Ok(())
}

/// Deletes the batches whose time is up.
pub async fn expire(store: &JetStream) -> Result<()> {
    sweep(store, |finished| finished.expires_at <= now()).await.map(drop)
}

/// Deletes the batches that finished more than `older_than` ago, and returns how many went.
pub async fn prune(store: &JetStream, older_than: Duration) -> Result<usize> {
    sweep(store, |finished| finished.at.saturating_add(millis(older_than)) <= now()).await
}

async fn sweep(store: &JetStream, is_due: impl Fn(Finished) -> bool) -> Result<usize> {
    let (keyed, mut erased): (&dyn Keyed, _) = (store, 0);
    for stored in keyed.list::<Standing>(BATCHES, "").await? {
        if matches!(stored.value, Standing::Kept { finished: Some(it), .. } if is_due(it)) {
            keyed.swap(BATCHES, &stored.key, Some(stored.revision), &Standing::Erasing).await?;
        } else if !matches!(stored.value, Standing::Erasing) {
            continue;
        }
        let marked = keyed.get::<Standing>(BATCHES, &stored.key).await?;
        if let Some(marked) = marked.filter(|it| matches!(it.value, Standing::Erasing)) {
            erase(store, &marked).await?;
            erased += 1;
        }
    }
    Ok(erased)
}

async fn erase(store: &JetStream, marked: &Stored<Standing>) -> Result<()> {
    let (keyed, batch): (&dyn Keyed, _) = (store, marked.key.as_str());
    store.erase_family(batch).await?;
    for parcel in keyed.list_raw(PARCELS, &format!("{batch}/"), "", usize::MAX).await? {
        keyed.remove(PARCELS, &parcel.key).await?;
    }
    keyed.remove(PURSES, batch).await?;
    keyed.swap_raw(BATCHES, batch, Some(marked.revision), None).await.map(drop)
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}
