//! Starting, listing, showing, resuming, steering and cancelling runs.

use std::time::Duration;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::IntoResponse,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Answer, ApiError, Id, Params, Shared,
    budget::Resumption,
    extract::{self, Body, OptionalBody, RawBody},
    query::{self, Wait},
};
use crate::{
    api::Outcome,
    engine::{RunOrder, RunQuery},
    server::{
        App,
        dispatch::{RunView, Submission, Work},
    },
    types::{ErrorKind, Result, RunId, Scope, Status},
};

const MAX_SESSION_BYTES: usize = 200;

/// The object of `--json`, and what a client cannot know without being told.
#[derive(Serialize)]
pub struct RunObject {
    #[serde(flatten)]
    outcome: Outcome,
    workflow: String,
    session: Option<String>,
    inputs: Map<String, Value>,
    /// It counts as running, and has yet to get its turn.
    queued: bool,
    /// Milliseconds since 1970.
    started_at: u64,
    updated_at: u64,
}

impl RunObject {
    pub fn new(app: &App, view: RunView) -> Self {
        Self {
            workflow: view.start.name.clone(),
            session: view.start.session.clone(),
            inputs: view.start.inputs.clone(),
            queued: app.runs.is_queued(&view.index_entry.id),
            started_at: view.index_entry.started_at,
            updated_at: view.index_entry.updated_at,
            outcome: view.into_outcome(),
        }
    }

    async fn of(app: &App, id: &RunId) -> Result<Self> {
        Ok(Self::new(app, app.runs.view(id).await?))
    }

    fn http_status(&self) -> StatusCode {
        if self.outcome.status() == Status::Running { StatusCode::ACCEPTED } else { StatusCode::OK }
    }

    async fn after(wait: Option<Duration>, app: &App, id: &RunId) -> Result<Self> {
        Ok(Self::new(app, app.runs.view_once_stopped(id, wait.unwrap_or_default()).await?))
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
#[serde(deny_unknown_fields, expecting = "an object with `text`")]
pub struct TellBody {
    text: String,
    agent: Option<String>,
}

#[derive(Serialize)]
pub struct TellResponse {
    agents: Vec<Scope>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filters {
    status: String,
    workflow: String,
    session: String,
    since: String,
    search: String,
    sort: String,
    limit: Option<usize>,
    offset: usize,
    /// The id of the last run of the page before.
    after: Option<String>,
}

impl Filters {
    /// An empty filter is none, as a form sends it.
    async fn into_query(self, app: &App) -> Result<RunQuery, ApiError> {
        let given = |text: String| Some(text).filter(|it| !it.is_empty());
        let limit = query::page_size(self.limit)?;
        let order = given(self.sort).map(|word| word.parse()).transpose();
        let order = order.map_err(ApiError::invalid)?.unwrap_or_default();
        let after = match (self.after, order) {
            (None, _) => String::new(),
            (Some(id), RunOrder::Newest) => {
                RunView::read(&app.engine, &Id(id).of_run()?).await?.index_entry.key()
            }
            (Some(_), RunOrder::Cost) => {
                return Err(ApiError::invalid(
                    "`after` goes only with `sort=newest`; use `offset`",
                ));
            }
        };
        let statuses = self.status.split(',').filter(|it| !it.is_empty());
        let statuses: Result<_, _> = statuses.map(RunQuery::parse_status).collect();
        Ok(RunQuery {
            statuses: statuses.map_err(ApiError::invalid)?,
            workflow: given(self.workflow),
            session: given(self.session),
            since: query::duration("since", Some(&self.since))?,
            search: given(self.search),
            order,
            after,
            offset: self.offset,
            limit,
        })
    }
}

pub async fn create(
    State(app): Shared,
    headers: HeaderMap,
    Params(wait): Params<Wait>,
    Body(NewRun { workflow, inputs, session }): Body<NewRun>,
) -> Result<impl IntoResponse, ApiError> {
    let wait = wait.limit()?;
    let is_legal = |id: &String| {
        !id.trim().is_empty() && id.len() <= MAX_SESSION_BYTES && !id.contains(char::is_control)
    };
    if !session.as_ref().is_none_or(is_legal) {
        let why = format!("`session` must be 1 to {MAX_SESSION_BYTES} bytes of printable text");
        return Err(ApiError::invalid(why));
    }
    let (key, inputs) = (extract::idempotency_key(&headers)?, inputs.unwrap_or_default());
    let submission = Submission {
        workflow,
        work: Work::Steps { session },
        inputs,
        key,
        attempt: None,
        subscriber: None,
    };
    accepted(&app, &app.runs.submit(submission).await?, wait).await
}

/// The answer to a request that began run `id`. Only one that waited can be told 200.
pub async fn accepted(
    app: &App,
    id: &RunId,
    wait: Option<Duration>,
) -> Result<impl IntoResponse + use<>, ApiError> {
    let run = RunObject::after(wait, app, id).await?;
    let status = if wait.is_some() { run.http_status() } else { StatusCode::ACCEPTED };
    Ok((status, [(header::LOCATION, format!("/v1/runs/{id}"))], Json(run)))
}

pub async fn resume(
    State(app): Shared,
    id: Id,
    Params(wait): Params<Wait>,
    OptionalBody(body): OptionalBody<Resumption>,
) -> Result<impl IntoResponse, ApiError> {
    let (id, wait) = (id.of_run()?, wait.limit()?);
    app.runs.resume(&id, body.limits()?).await?;
    let run = RunObject::after(wait, &app, &id).await?;
    Ok((run.http_status(), Json(run)))
}

pub async fn list(State(app): Shared, Params(filters): Params<Filters>) -> Answer<Vec<RunObject>> {
    let mut runs = Vec::new();
    for index_entry in app.runs.find(&filters.into_query(&app).await?).await? {
        match RunObject::of(&app, &index_entry.id).await {
            // Pruned meanwhile, or not yet on the disk.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            found => runs.push(found?),
        }
    }
    Ok(Json(runs))
}

pub async fn show(State(app): Shared, id: Id, Params(wait): Params<Wait>) -> Answer<RunObject> {
    Ok(Json(RunObject::after(wait.limit()?, &app, &id.of_run()?).await?))
}

pub async fn tell(
    State(app): Shared,
    id: Id,
    Body(message): Body<TellBody>,
) -> Answer<TellResponse> {
    let agents = app.engine.tell(&id.of_run()?, message.agent.as_deref(), &message.text).await?;
    Ok(Json(TellResponse { agents }))
}

pub async fn cancel(
    State(app): Shared,
    id: Id,
    body: Result<RawBody, ApiError>,
) -> Answer<RunObject> {
    let id = id.of_run()?;
    match body.as_ref().map_or(Ok(None), subagent_in)? {
        Some(agent) => app.runs.cancel_agent(&id, &agent).await?,
        None => app.runs.cancel(&id).await?,
    }
    Ok(Json(RunObject::of(&app, &id).await?))
}

/// A body that does not mention `agent` is ignored, as the first release ignored all. One that does
/// must be well formed, or a slip would end the whole run.
fn subagent_in(body: &RawBody) -> Result<Option<String>, ApiError> {
    let json = match body.json::<Value>() {
        Err(error) if String::from_utf8_lossy(&body.0).contains("agent") => return Err(error),
        parsed => parsed.unwrap_or_default(),
    };
    match &json["agent"] {
        Value::Null => Ok(None),
        Value::String(agent) => Ok(Some(agent.clone())),
        _ => Err(ApiError::invalid("`agent` must be a subagent's path, as a string")),
    }
}
