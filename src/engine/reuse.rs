//! Reading the run that a new one reuses, and keeping it for as long as that needs it.

use std::sync::Arc;

use super::{request::RunRequest, shared::Engine, workflow::LoadedWorkflow};
use crate::{
    journal::{RunFilter, RunState, list_runs},
    services::reuse::SourceRun,
    store::{KvStore, Namespace},
    types::{Entry, Error, ErrorKind, Origin, Record, Result, Reuse, RunId, Scope, Start, digest},
    workflow::{Definition, suggest::advice},
};

/// The id of each run that reuses another, under `OTHER/ID`.
const REUSERS: Namespace = Namespace("reuser");
const LAST: &str = "last";
const PAGE: usize = 200;

impl Engine {
    /// Checks what the new run `id` is to reuse, and puts the right id in place of `last`, or
    /// of a row's run that began no step.
    pub(super) async fn resolve_reuse(
        &self,
        id: &RunId,
        start: &mut Start,
        file: &Definition,
    ) -> Result<()> {
        let older = match replaced_run(start) {
            Some(replaced) => self.run_behind(replaced).await?,
            None => None,
        };
        let Some(Reuse { run, from }) = start.reuses.as_deref_mut() else { return Ok(()) };
        from.iter().try_for_each(|step| check_step(file, step))?;
        if let Some(older) = older {
            *run = older;
        } else if run.as_str() == LAST {
            *run = self.newest_run_of(&start.name).await?;
        }
        let other = self.start_of(run).await?;
        match other.ok_or_else(|| {
            Error::not_found(format!("there is no run {:?} to reuse", run.as_str()))
        })? {
            other if ran_steps(&other) => {
                self.kv().put(REUSERS, &(prefix(run) + id.as_str()), id).await
            }
            _ => Err(Error::invalid(format!(
                "run {run} ran no workflow's steps, so it has none to reuse"
            ))),
        }
    }

    /// `run`, which has `entries`, for one that began with `start` to reuse under the workflow `now`.
    pub(super) async fn source_run(
        &self,
        run: &RunId,
        entries: &[Entry],
        start: &Start,
        now: &LoadedWorkflow,
    ) -> Result<Box<SourceRun>> {
        let mut starts = Vec::new();
        for (position, entry) in entries.iter().enumerate() {
            starts.extend(entry.records.iter().filter_map(|record| match record {
                Record::RunStarted(start) => Some((position, start.clone())),
                Record::Revised(revision) => Some((position, revision.start.clone())),
                _ => None,
            }));
        }
        let ends = starts.iter().skip(1).map(|(position, _)| *position).chain([entries.len()]);
        let mut files = Vec::new();
        for ((_, began), written) in starts.iter().zip(ends) {
            let file = self.workflow_of(began, now).await;
            let cannot = |error: Error| {
                Error::new(error.kind(), format!("run {run} cannot be reused: {error}"))
            };
            files.push((file.map_err(cannot)?.definition().clone(), began.clone(), written));
        }
        Ok(Box::new(SourceRun::new(run.clone(), entries, &files, start)))
    }

    /// The workflow that a run began with, as it was stored, with the Rust tools of `now`.
    pub(super) async fn workflow_of(
        &self,
        start: &Start,
        now: &LoadedWorkflow,
    ) -> Result<LoadedWorkflow> {
        let Origin::Workflow(digest) = &start.origin else {
            return Err(Error::invalid("it was not started from a workflow"));
        };
        let known = self.0.restored.lock().clone().filter(|(known, _)| known == digest);
        if let Some(workflow) =
            Some(now.clone()).filter(|it| it.began(start)).or(known.map(|it| it.1))
        {
            return Ok(workflow);
        }
        let snapshot = self.stored_workflow(digest).await?;
        let names = Vec::from_iter(now.rust_tools().iter().map(|tool| tool.spec().name.clone()));
        // Without the tools themselves, which may hold the runtime that keeps this.
        let workflow = LoadedWorkflow::new(snapshot.restore(&names)?, Default::default());
        *self.0.restored.lock() = Some((digest.clone(), workflow.clone()));
        Ok(workflow)
    }

    /// Why a run of `now` could not reuse that of a batch's row, if it could not.
    pub async fn obstacle_to_reuse(
        &self,
        run: &RunId,
        now: &LoadedWorkflow,
    ) -> Result<Option<String>> {
        let Some(start) = self.start_of(run).await? else {
            return Ok(Some(format!("run {run} has been pruned, or has expired")));
        };
        match self.workflow_of(&start, now).await {
            Ok(_) => Ok(None),
            Err(error) if error.kind() != ErrorKind::Storage => Ok(Some(error.to_string())),
            Err(error) => match &start.origin {
                // The first release's workers did not store it.
                Origin::Workflow(digest) if !self.has_workflow(digest).await? => {
                    Ok(Some(format!("the workflow of run {run} was not stored")))
                }
                _ => Err(error),
            },
        }
    }

    /// A row whose earlier run is lost runs afresh, and does not stop its batch.
    pub async fn without_lost_reuse(&self, mut row: RunRequest) -> Result<RunRequest> {
        if let Some((Reuse { run, .. }, now)) = row.reuse.as_ref().zip(row.workflow())
            && let Some(why) = Box::pin(self.obstacle_to_reuse(run, now)).await?
        {
            tracing::info!(run = row.id, why, "a row reuses nothing");
            row.reuse = None;
        }
        Ok(row)
    }

    /// False for a run that has been erased, too.
    pub async fn has_started(&self, run: &RunId) -> Result<bool> {
        Ok(self.start_of(run).await?.is_some())
    }

    /// Forgets what the runs whose ids begin with `family` reused, once they have been erased.
    pub async fn forget_reusers(kv: &dyn KvStore, family: &str) -> Result<()> {
        let mut after = String::new();
        loop {
            let page = kv.page::<RunId>(REUSERS, "", &after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after.clone_from(&last.key);
            let erased = page.iter().filter(|it| it.value.as_str().starts_with(family));
            futures_util::future::try_join_all(erased.map(|it| kv.remove(REUSERS, &it.key)))
                .await?;
        }
    }

    /// Whether a run that can still go on reuses this one. It forgets those that cannot.
    pub(super) async fn is_still_reused(&self, run: &RunId) -> Result<bool> {
        for reuser in self.kv().list::<RunId>(REUSERS, &prefix(run)).await? {
            let is_claimed = self.store().is_claimed(&reuser.value).await?;
            let state =
                RunState::of(&self.store().read(&reuser.value, 0, Some(&Scope::default())).await?);
            let is_over = state.ending.is_some_and(|it| it.status.is_final());
            if !is_over && (is_claimed || state.start.is_some()) {
                return Ok(true);
            }
            // The run that replaces it will reuse this one.
            if self.run_behind(&reuser.value).await?.is_some() {
                return Ok(true);
            }
            self.kv().remove(REUSERS, &reuser.key).await?;
        }
        Ok(false)
    }

    async fn newest_run_of(&self, name: &str) -> Result<RunId> {
        let mut after = String::new();
        loop {
            let page = list_runs(&**self.kv(), RunFilter::Batch(None), &after, PAGE).await?;
            for run in page.iter().filter(|run| run.name == name) {
                if self.start_of(&run.id).await?.is_some_and(|start| ran_steps(&start)) {
                    return Ok(run.id.clone());
                }
            }
            let none = || Error::not_found(format!("`{name}` has no earlier run to reuse"));
            after = page.last().ok_or_else(none)?.key();
        }
    }

    /// The run that `id` replaced, if `id` began no step. What the row has done is then still there.
    async fn run_behind(&self, id: &RunId) -> Result<Option<RunId>> {
        let start = self.start_of(id).await?;
        let Some(older) = start.as_deref().and_then(replaced_run) else { return Ok(None) };
        let has_begun = has_begun_a_step(&self.store().read(id, 0, None).await?);
        Ok((!has_begun && self.has_started(older).await?).then(|| older.clone()))
    }

    async fn start_of(&self, run: &RunId) -> Result<Option<Arc<Start>>> {
        Ok(RunState::of(&self.store().read(run, 0, Some(&Scope::default())).await?).start)
    }
}

pub(super) fn ran_steps(start: &Start) -> bool {
    matches!(start.origin, Origin::Workflow(_)) && start.turn.is_none()
}

/// `step` is a name, or a path such as `review/2/draft`.
fn check_step(file: &Definition, step: &str) -> Result<()> {
    let files = file.with_used();
    let names =
        Vec::from_iter(files.iter().flat_map(|it| it.all_steps()).map(|it| it.name.as_str()));
    let is_known =
        |part: &&str| names.contains(part) || (step.contains('/') && part.parse::<u32>().is_ok());
    step.split('/').find(|part| !is_known(part)).map_or(Ok(()), |part| {
        Err(Error::invalid(format!(
            "{} has no step `{part}`; {}",
            file.name,
            advice(part, names.iter().copied())
        )))
    })
}

fn prefix(run: &RunId) -> String {
    format!("{}/", digest([run.as_str()]))
}

/// The run of its own batch that a row reuses: the one whose place it takes, or a duplicate's original.
pub(super) fn replaced_run(start: &Start) -> Option<&RunId> {
    let (batch, reuse) = start.group.as_deref().zip(start.reuses.as_deref())?;
    let (reused_batch, _) = reuse.run.as_str().split_once('-')?;
    (reused_batch == batch).then_some(&reuse.run)
}

pub(super) fn has_begun_a_step(entries: &[Entry]) -> bool {
    entries.iter().flat_map(|entry| &entry.records).any(Record::starts_or_ends_a_step)
}
