//! Listing runs, and what they wait for.

use std::{
    collections::{HashMap, hash_map},
    str::FromStr,
    time::Duration,
};

use super::shared::Engine;
use crate::{
    journal::{RunIndexEntry, RunScan},
    store::inbox,
    types::{ErrorKind, Money, Pending, Result, RunId, Status},
    workflow::suggest::{advice, excerpt},
};

const RUN_STATUSES: [Status; 8] = {
    use Status::*;
    [Pending, Running, Waiting, Interrupted, Completed, Exhausted, Failed, Cancelled]
};

/// Which runs to list. The rows of batches are never among them.
#[derive(Clone, Default)]
pub struct RunQuery {
    /// With none, any.
    pub statuses: Vec<Status>,
    pub workflow: Option<String>,
    pub session: Option<String>,
    /// How long ago they may have started.
    pub since: Option<Duration>,
    /// A piece of the id, the session, the inputs or the output, in either case.
    pub search: Option<String>,
    pub order: RunOrder,
    /// Only those that are older than the run with this key in the index.
    pub after: String,
    pub offset: usize,
    pub limit: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum RunOrder {
    #[default]
    Newest,
    /// The dearest first, and of equals the newest.
    Cost,
}

impl FromStr for RunOrder {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        match word {
            "newest" => Ok(Self::Newest),
            "cost" => Ok(Self::Cost),
            _ => Err(format!("runs sort by `newest` or `cost`, not by `{}`", excerpt(word))),
        }
    }
}

impl RunQuery {
    pub fn parse_status(word: &str) -> Result<Status, String> {
        RUN_STATUSES.into_iter().find(|status| status.as_str() == word).ok_or_else(|| {
            let advice = advice(word, RUN_STATUSES.map(Status::as_str));
            format!("no run has the status `{}`; {advice}", excerpt(word))
        })
    }
}

impl Engine {
    /// `known_status` may overrule the index, as a server does for the runs in its queue.
    pub async fn find_runs(
        &self,
        query: &RunQuery,
        known_status: impl Fn(&RunIndexEntry) -> Option<Status>,
    ) -> Result<Vec<RunIndexEntry>> {
        let earliest = self.time_ago(query.since);
        let is_wanted = |run: &RunIndexEntry| {
            run.started_at >= earliest
                && query.workflow.as_ref().is_none_or(|name| *name == run.name)
                && (query.session.is_none() || query.session == run.session)
        };
        let mut scan = RunScan::new(&**self.store(), query.after.clone(), query.search.as_deref());
        let (mut found, enough) = (Vec::new(), query.offset.saturating_add(query.limit));
        let cost = |run: &RunIndexEntry| match query.order {
            RunOrder::Newest => Money::ZERO,
            RunOrder::Cost => run.usage.cost().unwrap_or_default(),
        };
        // The cost that a run must pass to be listed, once there are enough.
        let floor =
            |found: &[RunIndexEntry]| found.last().filter(|_| found.len() >= enough).map(cost);
        while let Some(page) = scan.next().await? {
            for run in page.into_iter().filter(is_wanted) {
                let run = self.refreshed(run).await;
                let status = known_status(&run).unwrap_or(run.status);
                if (query.statuses.is_empty() || query.statuses.contains(&status))
                    && floor(&found).is_none_or(|floor| cost(&run) > floor)
                    && scan.confirms(&run.id).await
                {
                    let position = found.partition_point(|other| cost(other) >= cost(&run));
                    found.insert(position, RunIndexEntry { status, ..run });
                    found.truncate(enough);
                }
                if query.order == RunOrder::Newest && found.len() >= enough {
                    return Ok(found.split_off(query.offset));
                }
            }
        }
        Ok(found.split_off(query.offset.min(found.len())))
    }

    /// The index is written only when a run starts or stops, so a running or killed run's entry is
    /// brought up to date from its journal.
    pub async fn refreshed(&self, indexed: RunIndexEntry) -> RunIndexEntry {
        if indexed.status != Status::Running {
            return indexed;
        }
        match self.snapshot_without_history(&indexed.id).await {
            Ok(mut now) => {
                now.charge_lost_holds();
                RunIndexEntry { status: now.status(), usage: now.state.usage, ..indexed }
            }
            Err(_) => RunIndexEntry { status: Status::Interrupted, ..indexed },
        }
    }

    /// All that runs wait for, oldest first.
    pub async fn pending(&self) -> Result<Vec<Pending>> {
        let mut pending = inbox::undecided(&**self.kv(), self.system().now()).await?;
        // Format 1 posted less than its journals say.
        let mut journals = HashMap::new();
        for old in pending.iter_mut().filter(|it| it.workflow.is_none()) {
            let recorded = match journals.entry(old.run_id.clone()) {
                hash_map::Entry::Occupied(known) => known.into_mut(),
                hash_map::Entry::Vacant(unknown) => {
                    let run = self.snapshot_without_history(&old.run_id).await;
                    unknown.insert(run.map(|it| it.state.pending).unwrap_or_default())
                }
            };
            if let Some((_, whole)) = recorded.get(&old.id) {
                old.clone_from(whole);
            }
        }
        Ok(oldest_first(pending))
    }

    /// Like [`Self::pending`], at a cost that does not depend on other runs.
    pub async fn pending_of(&self, run: &RunId) -> Result<Vec<Pending>> {
        let recorded = match self.snapshot_without_history(run).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            found => found?.state.pending,
        };
        let (kv, mut open) = (&**self.kv(), Vec::new());
        for (_, pending) in recorded.into_values() {
            if inbox::is_posted(kv, &pending).await?
                && inbox::outcome(kv, &pending, self.system().now()).await?.is_none()
            {
                open.push(pending);
            }
        }
        Ok(oldest_first(open))
    }
}

fn oldest_first(mut pending: Vec<Pending>) -> Vec<Pending> {
    pending.sort_by(|a, b| (a.asked_at, &a.id, &a.run_id).cmp(&(b.asked_at, &b.id, &b.run_id)));
    pending
}
