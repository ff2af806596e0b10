//! What runs wait for, and people's decisions.

use axum::{Json, extract::State};
use serde::Deserialize;

use super::{Answer, Id, Refusal, Shared, extract::Body};
use crate::types::{Decision, Pending};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `decision` and `text`")]
pub struct Verdict {
    decision: Word,
    text: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Word {
    Approve,
    Reject,
    Answer,
    Done,
    NotDone,
}

pub async fn list(State(app): Shared) -> Answer<Vec<Pending>> {
    Ok(Json(app.runtime.pending().await?))
}

pub async fn decide(
    State(app): Shared,
    Id(id): Id,
    Body(body): Body<Verdict>,
) -> Answer<Vec<Pending>> {
    let decision = match (body.decision, body.text) {
        (Word::Approve, _) => Decision::Approve,
        (Word::Reject, why) => Decision::Reject(why.unwrap_or_default()),
        (Word::Answer, Some(answer)) => Decision::Answer(answer),
        (Word::Answer, None) => return Err(Refusal::invalid("give the answer as `text`")),
        (Word::Done, Some(result)) => Decision::Done(result),
        (Word::Done, None) => return Err(Refusal::invalid("give the effect's result as `text`")),
        (Word::NotDone, _) => Decision::NotDone,
    };
    Ok(Json(app.dispatcher.decide(&id, decision).await?))
}
