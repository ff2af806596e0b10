//! All that the panel lists: runs, batches, pending decisions, and the workflows that can be run.

use axum::{Json, extract::State};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    batch::{record, report::Summary},
    server::{
        App,
        http::{Answer, Id, Params, Shared},
    },
    store::{Among, Listing, list_runs},
    types::{Pending, Result, Status},
};

const MAX_LISTED: usize = 2000;
const ROWS_LISTED: usize = 50;

#[derive(Deserialize)]
pub struct Wanted {
    limit: usize,
}

#[derive(Serialize)]
pub struct Overview {
    runs: Vec<Listing>,
    batches: Vec<Batch>,
    pending: Vec<Pending>,
    workflows: Vec<Runnable>,
}

#[derive(Serialize)]
struct Batch {
    id: String,
    out: String,
    started_at: u64,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Serialize)]
struct Runnable {
    name: String,
    description: Option<String>,
    inputs: Value,
}

pub async fn serve(State(app): Shared, Params(wanted): Params<Wanted>) -> Answer<Overview> {
    let runnable = app.catalog.workflows().filter(|it| !it.definition().steps.is_empty());
    let workflows = runnable.map(|workflow| Runnable {
        name: workflow.name().into(),
        description: workflow.description().map(String::from),
        inputs: workflow.input_schema().clone(),
    });
    let workflows = workflows.collect();
    let runs = listed(&app, Among::Batch(None), wanted.limit).await?;
    let batches = record::list(&app.runtime).await?.into_iter().take(wanted.limit).map(|batch| {
        Batch { id: batch.id, out: batch.out, started_at: batch.started_at, summary: batch.summary }
    });
    let pending = app.runtime.pending().await?;
    Ok(Json(Overview { runs, batches: batches.collect(), pending, workflows }))
}

pub async fn newest_rows(State(app): Shared, Id(batch): Id) -> Answer<Vec<Listing>> {
    Ok(Json(listed(&app, Among::Batch(Some(&batch)), ROWS_LISTED).await?))
}

/// The server knows how its own runs stand, which saves reading their journals at every poll.
async fn listed(app: &App, among: Among<'_>, limit: usize) -> Result<Vec<Listing>> {
    let mut runs = Vec::new();
    for run in list_runs(&**app.runtime.keyed(), among, "", limit.min(MAX_LISTED)).await? {
        runs.push(if run.status.is_finished() || !app.dispatcher.holds(&run.id) {
            app.runtime.refreshed(run).await
        } else if app.dispatcher.is_queued(&run.id) {
            Listing { status: Status::Pending, ..run }
        } else {
            Listing { status: Status::Running, ..run }
        });
    }
    Ok(runs)
}
