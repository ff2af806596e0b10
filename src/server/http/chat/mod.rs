//! OpenAI's chat protocol. Each agent is a model, and each completion is a run of one turn.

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
    Refusal, Shared, events,
    extract::{self, Body},
};
use crate::{
    runtime::{Events, Workflow},
    server::{
        App, Catalog,
        dispatch::{Order, Work},
    },
    store::now,
    types::{Error, RunId},
    workflow::{AgentDef, suggest},
};

const RUN_HEADER: &str = "x-petasos-run-id";

pub async fn models(State(app): Shared) -> Json<Value> {
    let models = agents(&app.catalog)
        .map(|(id, ..)| json!({"id": id, "object": "model", "created": 0, "owned_by": "petasos"}));
    Json(json!({"object": "list", "data": models.collect::<Value>()}))
}

pub async fn complete(
    State(app): Shared,
    headers: HeaderMap,
    Body(mut request): Body<ChatRequest>,
) -> Result<Response, Refusal> {
    let (workflow, agent) = find(&app.catalog, &request.model)?;
    let is_direct = app.catalog.offer(workflow.name())?.versions_of(agent).all(answers_at_once);
    let (history, prompt) = request.take_conversation()?;
    let is_streamed = request.stream.unwrap_or_default();
    let (audience, pieces) = oneshot::channel();
    let order = Order {
        workflow: workflow.name().into(),
        work: Work::Turn { agent: agent.into(), history, prompt },
        inputs: request.inputs.unwrap_or_default(),
        key: extract::idempotency_key(&headers)?,
        audience: (is_streamed && is_direct).then_some(audience),
    };
    let turn = Turn::begin(app.clone(), order).await?;
    let id = turn.id.clone();
    let envelope = Envelope { run: id.clone(), model: request.model, created: now() / 1000 };
    let response = if is_streamed {
        let usage = request.stream_options.and_then(|options| options.include_usage);
        let wants_usage = usage.unwrap_or_default();
        Streamed { turn, envelope, wants_usage, sent: Sent::default() }.respond(pieces)
    } else {
        turn.finish().await.map(|finished| Json(envelope.completion(&finished))).into_response()
    };
    Ok(([(RUN_HEADER, id.to_string())], response).into_response())
}

/// Each agent, under its name as a model.
fn agents(catalog: &Catalog) -> impl Iterator<Item = (String, &Workflow, &str)> {
    catalog.workflows().flat_map(|workflow| {
        workflow
            .definition()
            .agents
            .keys()
            .map(move |name| (format!("{}/{name}", workflow.name()), workflow, name.as_str()))
    })
}

fn find<'a>(catalog: &'a Catalog, model: &str) -> Result<(&'a Workflow, &'a str), Refusal> {
    let found = agents(catalog).find(|(id, ..)| id == model);
    found.map(|(_, workflow, agent)| (workflow, agent)).ok_or_else(|| {
        let known: Vec<String> = agents(catalog).map(|(id, ..)| id).collect();
        let advice = suggest::advice(model, known.iter().map(String::as_str));
        let why = format!("there is no WORKFLOW/AGENT {:?}; {advice}", suggest::excerpt(model));
        Refusal::new(StatusCode::NOT_FOUND, "model_not_found", why)
    })
}

/// Whether the agent's first words are its answer. One with tools may only be thinking aloud.
fn answers_at_once(agent: &AgentDef) -> bool {
    let AgentDef { tools, delegates, skills, memory, settings, .. } = agent;
    tools.is_empty()
        && delegates.is_empty()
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
    async fn begin(app: Arc<App>, order: Order) -> Result<Self, Refusal> {
        let is_awaited = order.key.is_none();
        let begun = tokio::spawn(async move {
            Ok(Self { id: app.dispatcher.submit(order).await?, app, is_awaited })
        });
        begun.await.map_err(Error::failed)?
    }

    async fn finish(mut self) -> Result<Finished, Refusal> {
        self.app.dispatcher.released(&self.id).await;
        self.is_awaited = false;
        Finished::of(&self.app.runtime.survey(&self.id).await?.into_outcome())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_awaited {
            let (app, id) = (self.app.clone(), self.id.clone());
            tokio::spawn(async move { app.dispatcher.cancel(&id).await });
        }
    }
}

struct Streamed {
    turn: Turn,
    envelope: Envelope,
    wants_usage: bool,
    sent: Sent,
}

enum Source {
    Coming(oneshot::Receiver<Events>),
    Live(Events),
}

impl Streamed {
    fn respond(self, pieces: oneshot::Receiver<Events>) -> Response {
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

    async fn next_piece(&mut self, source: Source) -> Option<(sse::Event, Events)> {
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
        let Self { turn, envelope, wants_usage, sent } = self;
        let frames = turn.finish().await.and_then(|finished| {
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
