//! What must outlive `prune`, because it is the only proof that a run has happened.

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    store::{KvStore, Namespace},
    types::{Error, Result, RunId, Status, digest},
};

/// The state of each batch's rows, under `BATCH/ROW`. A row's run is `BATCH-ROW` or `BATCH-ROW.N`.
pub const BATCH_ROWS: Namespace = Namespace("batch_row");
/// For each batch with rows that have yet to begin, the id of the batch whose runs they will reuse.
pub const REUSED_BATCHES: Namespace = Namespace("batch_reuse");
/// How each pruned run had ended, if an idempotency key began it.
const PRUNED: Namespace = Namespace("pruned");
const KEYED_ID_CHARS: usize = 24;

#[derive(Deserialize)]
struct Row {
    run: Option<RowRun>,
    status: Status,
    outdated: Option<String>,
    deferred: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct RowRun {
    id: RunId,
    reuses: Option<RunId>,
}

/// The id of the run that an idempotency key begins.
pub fn keyed_run_id(key: &str) -> Result<RunId> {
    RunId::parse(&digest(["idempotency key", key])[..KEYED_ID_CHARS])
}

/// Whether the run is a row whose batch has yet to learn that it ended as `status`, or that
/// the row's new run, which may never have started, reuses.
pub async fn is_needed_by_batch(kv: &dyn KvStore, id: &RunId, status: Status) -> Result<bool> {
    let Some((batch, row)) = id.as_str().split_once('-') else { return Ok(false) };
    if is_batch_reused(kv, batch).await? {
        return Ok(true);
    }
    let key = format!("{batch}/{}", row.split_once('.').map_or(row, |(name, _)| name));
    let row = kv.get::<Row>(BATCH_ROWS, &key).await?.map(|stored| stored.value);
    let Some(Row { run: Some(run), status: known, outdated, deferred }) = row else {
        return Ok(false);
    };
    Ok(match run.id == *id {
        true => known != status || deferred.is_some() || outdated.as_deref() == Some("changed"),
        false => run.reuses.as_ref() == Some(id) && !known.is_final(),
    })
}

pub async fn is_batch_reused(kv: &dyn KvStore, batch: &str) -> Result<bool> {
    Ok(kv.list::<String>(REUSED_BATCHES, "").await?.iter().any(|reused| reused.value == batch))
}

/// Call this before the run is erased.
pub async fn keep_key(kv: &dyn KvStore, id: &RunId, status: Status) -> Result<()> {
    let id = id.as_str();
    let is_keyed = id.len() == KEYED_ID_CHARS && id.bytes().all(|it| it.is_ascii_hexdigit());
    if is_keyed { kv.put(PRUNED, id, &status).await } else { Ok(()) }
}

/// Refuses to begin a run again whose key has outlived it.
pub async fn check_key_is_unused(kv: &dyn KvStore, id: &RunId) -> Result<()> {
    if id.as_str().len() != KEYED_ID_CHARS {
        return Ok(());
    }
    kv.get::<Status>(PRUNED, id.as_str()).await?.map_or(Ok(()), |stored| {
        Err(Error::conflict(format!(
            "this idempotency key already began run {id}, which was {} and has been pruned since. \
             It is not run again",
            stored.value
        )))
    })
}
