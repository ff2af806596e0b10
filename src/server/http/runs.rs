//! Starting, listing, showing and cancelling runs.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Answer, Id, Params, Refusal, Shared,
    extract::{self, Body},
};
use crate::{
    runtime::{Outcome, queued::Survey},
    server::{
        App,
        dispatch::{Order, Work},
    },
    store::{Among, list_runs},
    types::{ErrorKind, Result, RunId},
};

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 1000;
const MAX_SESSION_BYTES: usize = 200;

/// The object of `--json`, and what a client cannot know without being told.
#[derive(Serialize)]
pub struct RunObject {
    #[serde(flatten)]
    outcome: Outcome,
    workflow: String,
    session: Option<String>,
    /// It counts as running, and has yet to get its turn.
    queued: bool,
    /// Milliseconds since 1970.
    started_at: u64,
    updated_at: u64,
}

impl RunObject {
    pub fn new(app: &App, survey: Survey) -> Self {
        Self {
            workflow: survey.start.name.clone(),
            session: survey.start.session.clone(),
            queued: app.dispatcher.is_queued(&survey.listing.id),
            started_at: survey.listing.started_at,
            updated_at: survey.listing.updated_at,
            outcome: survey.into_outcome(),
        }
    }

    async fn of(app: &App, id: &RunId) -> Result<Self> {
        Ok(Self::new(app, app.dispatcher.survey(id).await?))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `workflow` and `inputs`")]
pub struct NewRun {
    workflow: String,
    inputs: Option<Map<String, Value>>,
    session: Option<String>,
}

#[derive(Deserialize)]
pub struct Page {
    limit: Option<usize>,
    /// The id of the last run of the page before.
    after: Option<String>,
}

pub async fn create(
    State(app): Shared,
    headers: HeaderMap,
    Body(NewRun { workflow, inputs, session }): Body<NewRun>,
) -> Result<impl IntoResponse, Refusal> {
    let is_legal = |id: &String| {
        !id.trim().is_empty() && id.len() <= MAX_SESSION_BYTES && !id.contains(char::is_control)
    };
    if !session.as_ref().is_none_or(is_legal) {
        let why = format!("`session` must be 1 to {MAX_SESSION_BYTES} bytes of printable text");
        return Err(Refusal::invalid(why));
    }
    let (key, inputs) = (extract::idempotency_key(&headers)?, inputs.unwrap_or_default());
    let order = Order { workflow, work: Work::Steps { session }, inputs, key, audience: None };
    let id = app.dispatcher.submit(order).await?;
    let location = [(header::LOCATION, format!("/v1/runs/{id}"))];
    Ok((StatusCode::ACCEPTED, location, Json(RunObject::of(&app, &id).await?)))
}

pub async fn list(State(app): Shared, Params(page): Params<Page>) -> Answer<Vec<RunObject>> {
    let limit = page.limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=MAX_PAGE).contains(&limit) {
        return Err(Refusal::invalid(format!("`limit` must be 1 to {MAX_PAGE}")));
    }
    let after = match page.after {
        Some(id) => app.runtime.survey(&Id(id).of_run()?).await?.listing.key(),
        None => String::new(),
    };
    let mut runs = Vec::new();
    for listing in list_runs(&**app.runtime.keyed(), Among::Batch(None), &after, limit).await? {
        match RunObject::of(&app, &listing.id).await {
            // Pruned meanwhile, or not yet on the disk.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => runs.push(found?),
        }
    }
    Ok(Json(runs))
}

pub async fn show(State(app): Shared, id: Id) -> Answer<RunObject> {
    Ok(Json(RunObject::of(&app, &id.of_run()?).await?))
}

pub async fn cancel(State(app): Shared, id: Id) -> Answer<RunObject> {
    let id = id.of_run()?;
    app.dispatcher.cancel(&id).await?;
    Ok(Json(RunObject::of(&app, &id).await?))
}
