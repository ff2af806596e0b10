//! Which stored runs a backtest tries.

use std::cmp::Reverse;

use super::Backtest;
use crate::{
    engine::{Engine, no_such_run},
    journal::{RunFilter, RunState, list_runs},
    types::{Error, Result, RunId, Scope, Status},
};

const PAGE: usize = 500;

/// Newest first, and never empty.
pub async fn select(engine: &Engine, backtest: &Backtest) -> Result<Vec<RunId>> {
    let name = backtest.workflow.name();
    let mut runs = match backtest.runs.as_slice() {
        [] => listed(engine, name).await?,
        ids => named(engine, name, ids).await?,
    };
    let stored = runs.len();
    let earliest = engine.time_ago(backtest.since);
    runs.retain(|(Reverse(started_at), _)| *started_at >= earliest);
    runs.sort_unstable();
    runs.dedup();
    if runs.is_empty() {
        return Err(Error::not_found(match stored {
            0 => format!(
                "there is no completed run of `{name}` to try. Runs are matched by the workflow's \
                 `name`, or else by its file's stem"
            ),
            _ => format!("none of the {stored} completed runs of `{name}` is recent enough to try"),
        }));
    }
    Ok(runs.into_iter().map(|(_, id)| id).collect())
}

/// Each with its start.
type Runs = Vec<(Reverse<u64>, RunId)>;

async fn listed(engine: &Engine, name: &str) -> Result<Runs> {
    let (mut runs, mut after) = (Vec::new(), String::new());
    loop {
        let page = list_runs(&**engine.kv(), RunFilter::All, &after, PAGE).await?;
        let Some(last) = page.last() else { return Ok(runs) };
        after = last.key();
        for run in page.into_iter().filter(|run| run.name == name) {
            // A kill may have come between a run's last record and its entry in the list.
            let run = engine.refreshed(run).await;
            runs.extend(
                (run.status == Status::Completed).then_some((Reverse(run.started_at), run.id)),
            );
        }
    }
}

async fn named(engine: &Engine, name: &str, ids: &[String]) -> Result<Runs> {
    let mut runs = Vec::new();
    for id in ids {
        let id = RunId::parse(id)?;
        let state = RunState::of(&engine.store().read(&id, 0, Some(&Scope::default())).await?);
        let Some(start) = state.start else {
            return Err(no_such_run(&id));
        };
        if start.name != name {
            return Err(Error::invalid(format!(
                "run {id} is a run of `{}`, and not of `{name}`",
                start.name
            )));
        }
        if state.ending.is_none_or(|ending| ending.status != Status::Completed) {
            return Err(Error::invalid(format!(
                "run {id} has not completed, so it cannot be tried"
            )));
        }
        runs.push((Reverse(state.started_at), id));
    }
    Ok(runs)
}
