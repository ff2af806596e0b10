//! Deleting old runs, with all that is kept for them outside their journals.

use std::{collections::HashSet, time::Duration};

use super::{retention, shared::Engine, suspects::SUSPECTS};
use crate::{
    isolation::RunCopies,
    journal::{RunFilter, RunIndexEntry, RunState, list_runs},
    services::{
        call::once, control::CANCELLATIONS, notify::NOTIFYING, past, session, shared_budget,
        steering,
    },
    store::{Claim, inbox},
    tool::{RunProcesses, blocking, forget_writes, memory},
    types::{Error, PendingKind, Record, Result},
};

const PAGE: usize = 500;

impl Engine {
    /// Deletes the completed and cancelled runs that stopped more than `older_than` ago, the signals
    /// as old that no run waits for, and the `once` keys that have expired. Returns how many runs went.
    pub async fn prune(&self, older_than: Duration) -> Result<usize> {
        let kv = &**self.kv();
        let before = self.time_ago(Some(older_than));
        let (mut pruned, mut after, mut first_error) = (HashSet::new(), String::new(), None);
        loop {
            let page = list_runs(kv, RunFilter::All, &after, PAGE).await?;
            let Some(last) = page.last() else { break };
            after = last.key();
            let old: Vec<_> = page.iter().filter(|indexed| indexed.updated_at <= before).collect();
            let erased = old.iter().map(|indexed| self.erase(indexed, before));
            // One damaged run must not stop the others from being pruned.
            let erased = futures_util::future::join_all(erased).await;
            for (indexed, erased) in old.into_iter().zip(erased) {
                // On a full disk there may be room for the commit of one run, and not of many.
                let erased =
                    if erased.is_ok() { erased } else { self.erase(indexed, before).await };
                match erased {
                    Ok(is_gone) => pruned.extend(is_gone.then(|| indexed.id.clone())),
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
        }
        session::forget_pruned(kv, |run| pruned.contains(run)).await?;
        let swept = past::forget_unreferenced(&**self.store()).await;
        first_error = first_error.or(swept.err());
        memory::forget_pruned(kv, |run| pruned.contains(run)).await?;
        steering::forget_pruned(kv, |run| pruned.contains(run)).await?;
        inbox::forget_signals(kv, before).await?;
        once::forget_expired(kv, self.system().now()).await?;
        shared_budget::forget_ended_periods(kv, before, self.system().now()).await?;
        first_error.map_or(Ok(pruned.len()), Err)
    }

    /// Deletes one run, if its journal agrees that it ended for good before `before`.
    async fn erase(&self, indexed: &RunIndexEntry, before: u64) -> Result<bool> {
        let kv = &**self.kv();
        let Some(Claim { log, entries }) = self.store().claim(&indexed.id).await? else {
            return Ok(false);
        };
        let state = RunState::of(&entries);
        let is_due = match state.ending.as_ref().map(|ending| ending.status) {
            Some(status) if status.is_final() => {
                let is_due = state.updated_at <= before
                    && state.deferrals.is_empty()
                    && !state.notifications.are_owed()
                    && !retention::is_needed_by_batch(kv, &indexed.id, status).await?
                    && !self.is_still_reused(&indexed.id).await?;
                if is_due {
                    retention::keep_key(kv, &indexed.id, status).await?;
                }
                is_due
            }
            _ => entries.is_empty(),
        };
        if is_due {
            self.keep_spending(indexed, &entries).await?;
            forget_writes(kv, &format!("{}\t", indexed.id)).await?;
            RunProcesses::new(self.home(), &indexed.id).forget();
            let copies = RunCopies::new(self.home(), &indexed.id);
            if copies.has_any() {
                let remove = move || copies.finish_merges().and_then(|()| copies.remove_all());
                blocking(remove).await.map_err(Error::failed)?;
            }
            for record in entries.iter().flat_map(|entry| &entry.records) {
                // Other runs may still need the decision on a `once` key.
                if let Record::Asked(pending) = record
                    && !matches!(pending.kind, PendingKind::UnknownOutcome | PendingKind::Timer)
                {
                    inbox::forget(kv, &pending.id).await?;
                }
            }
            if let Some(session) = state.start.as_ref().and_then(|start| start.session.as_ref()) {
                past::keep_turns(kv, session, &entries).await?;
            }
            self.store().erase(&indexed.id).await?;
            let id = indexed.id.as_str();
            tokio::try_join!(
                indexed.remove(kv),
                kv.remove(CANCELLATIONS, id),
                kv.remove(NOTIFYING, id),
                kv.remove(SUSPECTS, id)
            )?;
        }
        log.release().await?;
        Ok(is_due)
    }
}
