//! Whether a model answers, found out with one tiny request for each of its keys.

use std::time::{Duration, Instant};

use super::{Key, Keys, Resolved};
use crate::{
    types::{Message, Prompt, Text, ToolChoice},
    wire::{Dialect, Fault, FaultClass},
};

const PATIENCE: Duration = Duration::from_secs(60);
/// The least that every protocol accepts.
const MAX_TOKENS: u64 = 16;
/// A server may refuse one part of a request after another before it takes the rest.
const MOST_REFUSALS: usize = 4;

/// How long each key took to get an answer, with no retry and no fallback. A model that has no key
/// is asked once.
pub async fn probe(model: &Resolved) -> Vec<Result<Duration, Fault>> {
    let keys = Keys::new(model.credentials.clone());
    let mut outcomes = Vec::new();
    for slot in 0..model.credentials.slots() {
        let began = Instant::now();
        let answer = async { ask(model, keys.key(slot).await?.as_ref()).await };
        let late = |_| Fault::new(FaultClass::Transient, format!("no answer within {PATIENCE:?}"));
        let answer = tokio::time::timeout(PATIENCE, answer).await.map_err(late).flatten();
        outcomes.push(answer.map(|()| began.elapsed()));
    }
    outcomes
}

async fn ask(model: &Resolved, key: Option<&Key>) -> Result<(), Fault> {
    let prompt = Prompt {
        system: &Text::default(),
        tools: &[],
        messages: &[Message::user("Say OK.")],
        tool_choice: ToolChoice::Auto,
        output_schema: None,
        temperature: None,
        max_tokens: Some(MAX_TOKENS),
    };
    let (mut dialect, mut refusals) = (Dialect::default(), 0);
    loop {
        let attempt = model.attempt(prompt, key, dialect, &|_| {}).await;
        match (attempt.result, attempt.better_dialect) {
            (Err(_), Some(better)) if refusals < MOST_REFUSALS => dialect = dialect.union(better),
            // A model that reasons has no tokens left for words.
            (Err(fault), _) if fault.class != FaultClass::Empty => return Err(fault),
            _ => return Ok(()),
        }
        refusals += 1;
    }
}
