//! OpenAI's chat protocol. Each agent and each `chat` workflow is a model, and each completion is a run.

mod reply;
mod request;

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response, sse},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use self::{
    reply::{Envelope, Finished, Sent},
    request::ChatRequest,
};
use super::{
    ApiError, Params, Shared, events,
    extract::{self, Body, Id},
    query::Page,
};
use crate::{
    engine::{EventStream, LoadedWorkflow},
    server::{
        App, Catalog,
        dispatch::{ClientAttempt, Submission, Work},
    },
    types::{Error, RunId, digest},
    workflow::{AgentDef, suggest},
};

const RUN_HEADER: &str = "x-petasos-run-id";
const IGNORED_HEADER: &str = "x-petasos-ignored";
/// OpenAI's clients number their attempts here, from 0.
const RETRY_HEADER: &str = "x-stainless-retry-count";

pub async fn models(
    State(app): Shared,
    Params(page): Params<Page>,
) -> Result<Json<Value>, ApiError> {
    let models = page.of(all_models(&app.catalog).map(|(id, ..)| describe(&id)))?;
    Ok(Json(json!({"object": "list", "data": models})))
}

pub async fn model(State(app): Shared, Id(id): Id) -> Result<Json<Value>, ApiError> {
    find(&app.catalog, &id).map(|_| Json(describe(&id)))
}

fn describe(id: &str) -> Value {
    json!({"id": id, "object": "model", "created": 0, "owned_by": "petasos"})
}

pub async fn complete(
    State(app): Shared,
    headers: HeaderMap,
    Body(mut request): Body<ChatRequest>,
) -> Result<Response, ApiError> {
    let (workflow, agent) = find(&app.catalog, &request.model)?;
    let served = app.catalog.served(workflow.name())?;
    let (stops, ignored) = (request.take_stops(), request.ignored_fields());
    let is_direct = stops.is_empty()
        && agent.is_some_and(|agent| served.versions_of(agent).all(answers_at_once));
    let (history, prompt) = request.take_conversation()?;
    let is_streamed = request.stream.unwrap_or_default();
    let (subscriber, pieces) = oneshot::channel();
    let (key, inputs) = (extract::idempotency_key(&headers)?, request.inputs.unwrap_or_default());
    let attempt = headers.get(RETRY_HEADER).filter(|_| key.is_none()).map(|count| ClientAttempt {
        fingerprint: digest([json!([request.model, history, prompt, inputs]).to_string()]),
        is_retry: count != "0",
    });
    let submission = Submission {
        workflow: workflow.name().into(),
        work: Work::Turn { agent: agent.map(String::from), history, prompt },
        inputs,
        key,
        attempt,
        subscriber: (is_streamed && is_direct).then_some(subscriber),
    };
    let turn = Turn::begin(app.clone(), submission).await?;
    let id = turn.id.clone();
    let envelope = Envelope {
        run: id.clone(),
        model: request.model,
        created: app.engine.system().now() / 1000,
    };
    let response = if is_streamed {
        let usage = request.stream_options.and_then(|options| options.include_usage);
        let wants_usage = usage.unwrap_or_default();
        Streamed { turn, envelope, wants_usage, stops, sent: Sent::default() }.respond(pieces)
    } else {
        turn.finish(&stops).await.map(|it| Json(envelope.completion(&it))).into_response()
    };
    let ignored = (!ignored.is_empty()).then(|| [(IGNORED_HEADER, ignored.join(", "))]);
    Ok(([(RUN_HEADER, id.to_string())], ignored, response).into_response())
}

/// Each model with its workflow and agent. The model of a `chat` workflow has no agent.
fn all_models(catalog: &Catalog) -> impl Iterator<Item = (String, &LoadedWorkflow, Option<&str>)> {
    catalog.workflows().flat_map(|workflow| {
        let (name, definition) = (workflow.name(), workflow.definition());
        let whole = definition.chat.as_ref().map(|_| (name.into(), workflow, None));
        let agents = definition.agents.keys();
        whole
            .into_iter()
            .chain(agents.map(move |it| (format!("{name}/{it}"), workflow, Some(it.as_str()))))
    })
}

fn find<'a>(
    catalog: &'a Catalog,
    model: &str,
) -> Result<(&'a LoadedWorkflow, Option<&'a str>), ApiError> {
    let found = all_models(catalog).find(|(id, ..)| id == model);
    found.map(|(_, workflow, agent)| (workflow, agent)).ok_or_else(|| {
        let known: Vec<String> = all_models(catalog).map(|(id, ..)| id).collect();
        let advice = suggest::advice(model, known.iter().map(String::as_str));
        let why = format!("there is no WORKFLOW/AGENT {:?}; {advice}", suggest::excerpt(model));
        ApiError::new(StatusCode::NOT_FOUND, "model_not_found", why)
    })
}

/// Whether the agent's first words are its answer. One with tools may only be thinking aloud.
fn answers_at_once(agent: &AgentDef) -> bool {
    let AgentDef { tools, delegates, handoffs, skills, memory, settings, .. } = agent;
    tools.is_empty()
        && delegates.is_empty()
        && handoffs.is_empty()
        && skills.is_empty()
        && memory.is_none()
        && !settings.planning
}

/// A run that a client waits for. If the client leaves, and has no key to come back with, nobody
/// will ever read the answer, so the run is cancelled.
struct Turn {
    app: Arc<App>,
    id: RunId,
    is_awaited: bool,
}

impl Turn {
    /// In a task of its own, so that a client who leaves meanwhile still drops a turn.
    async fn begin(app: Arc<App>, submission: Submission) -> Result<Self, ApiError> {
        let is_awaited = submission.key.is_none();
        let begun = tokio::spawn(async move {
            Ok(Self { id: app.runs.submit(submission).await?, app, is_awaited })
        });
        begun.await.map_err(Error::failed)?
    }

    async fn finish(mut self, stops: &[String]) -> Result<Finished, ApiError> {
        let outcome = self.app.runs.settled(&self.id).await;
        self.is_awaited = false;
        Ok(Finished::of(&outcome?)?.cut_at(stops))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_awaited {
            let (app, id) = (self.app.clone(), self.id.clone());
            tokio::spawn(async move { app.runs.cancel(&id).await });
        }
    }
}

struct Streamed {
    turn: Turn,
    envelope: Envelope,
    wants_usage: bool,
    stops: Vec<String>,
    sent: Sent,
}

enum Source {
    Coming(oneshot::Receiver<EventStream>),
    Live(EventStream),
}

impl Streamed {
    fn respond(self, pieces: oneshot::Receiver<EventStream>) -> Response {
        let first = self.envelope.chunk(json!({"role": "assistant", "content": ""}), None);
        let rest = stream::unfold(Some((self, Source::Coming(pieces))), async |state| {
            let (mut streamed, source) = state?;
            Some(match streamed.next_piece(source).await {
                Some((chunk, events)) => (vec![chunk], Some((streamed, Source::Live(events)))),
                None => (streamed.closing().await, None),
            })
        });
        events::respond(stream::iter([first]).chain(rest.flat_map(stream::iter)).map(Ok))
    }

    async fn next_piece(&mut self, source: Source) -> Option<(sse::Event, EventStream)> {
        let mut events = match source {
            Source::Coming(pieces) => pieces.await.ok()?,
            Source::Live(events) => events,
        };
        loop {
            if let Some(text) = self.sent.advance(&events.next().await?) {
                return Some((self.envelope.chunk(json!({"content": text}), None), events));
            }
        }
    }

    async fn closing(self) -> Vec<sse::Event> {
        let Self { turn, envelope, wants_usage, stops, sent } = self;
        let frames = turn.finish(&stops).await.and_then(|finished| {
            let rest = Some(sent.rest(&finished.text)?).filter(|rest| !rest.is_empty());
            let frames = [
                rest.map(|rest| envelope.chunk(json!({"content": rest}), None)),
                Some(envelope.chunk(json!({}), Some(finished.reason))),
                wants_usage.then(|| envelope.usage_chunk(finished.usage)),
            ];
            Ok(frames.into_iter().flatten().collect())
        });
        let mut frames = frames.unwrap_or_else(|refusal| vec![reply::frame(&refusal.body())]);
        frames.push(sse::Event::default().data("[DONE]"));
        frames
    }
}
