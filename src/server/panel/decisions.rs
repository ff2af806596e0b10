//! What waits for a person, oldest first.

use std::sync::Arc;

use axum::{Json, extract::State};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cache::Staleness;
use crate::{
    server::{
        App,
        http::{Answer, Params, Shared},
    },
    store::{Watch, inbox},
    types::{Pending, Result},
};

#[derive(Deserialize)]
pub struct Query {
    limit: usize,
    #[serde(default)]
    search: String,
    batch: Option<String>,
}

#[derive(Serialize)]
pub struct Decisions {
    total: usize,
    oldest: Vec<ListedDecision>,
}

#[derive(Serialize)]
struct ListedDecision {
    #[serde(flatten)]
    pending: Pending,
    session: Option<String>,
}

/// Waits that are posted, withdrawn or decided.
pub struct InboxChanges(Watch, inbox::Changes);

/// They were all open when they were read.
pub struct OpenDecisions {
    all: Arc<Vec<Pending>>,
    now: u64,
}

impl Staleness for InboxChanges {
    fn is_stale(&mut self) -> bool {
        self.0.is_stale() || self.1.next().now_or_never().is_some()
    }
}

impl OpenDecisions {
    pub async fn read(app: &App) -> Result<Self> {
        let kv = &**app.engine.kv();
        let watch = || InboxChanges(inbox::watch_posted(kv), inbox::Changes::new(kv));
        let read = async {
            let mut pending = app.engine.pending().await?;
            pending.retain(|it| it.kind().needs_person());
            Ok(pending)
        };
        Ok(Self {
            all: app.panel.decisions.get(watch, read).await?,
            now: app.engine.system().now(),
        })
    }

    /// A deadline passes without a write.
    pub fn iter(&self) -> impl Iterator<Item = &Pending> {
        self.all.iter().filter(|it| it.due_at.is_none_or(|due| due > self.now))
    }
}

pub async fn serve(State(app): Shared, Params(query): Params<Query>) -> Answer<Decisions> {
    let open = OpenDecisions::read(&app).await?;
    let words = query.search.trim().to_lowercase();
    let rows = query.batch.map(|batch| format!("{batch}-")).unwrap_or_default();
    let is_wanted = |it: &&Pending| it.run_id().starts_with(&rows) && mentions(it, &words);
    let wanted = Vec::from_iter(open.iter().filter(is_wanted));
    let mut oldest = Vec::new();
    for &pending in wanted.iter().take(query.limit) {
        let asked_at = pending.asked_at.unwrap_or_default();
        let session = app.panel.briefs.of(&app.engine, &pending.run_id, asked_at).await.session;
        oldest.push(ListedDecision { pending: pending.clone(), session });
    }
    Ok(Json(Decisions { total: wanted.len(), oldest }))
}

/// `words` are in lower case.
fn mentions(pending: &Pending, words: &str) -> bool {
    let has = |text: &str| text.to_lowercase().contains(words);
    let value_has = |value: &Value| value.as_str().map_or_else(|| has(&value.to_string()), has);
    let workflow = pending.workflow().unwrap_or_default();
    words.is_empty()
        || [pending.summary(), pending.id(), pending.run_id(), workflow].into_iter().any(has)
        || pending.inputs.iter().flat_map(|inputs| inputs.values()).any(value_has)
}
