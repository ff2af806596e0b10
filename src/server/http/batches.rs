//! The home's batches and their rows, whichever process runs them.

use axum::{Json, extract::State};
use serde::Deserialize;

use super::{Answer, Id, Params, Shared, query::page_size};
use crate::{
    batch::{
        listing::{self, ListedBatch, ListedRow, RowQuery},
        record::{self, BatchRecord},
    },
    server::App,
    types::{Error, Result},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Query {
    /// In the output's path and the workflow's name.
    #[serde(default)]
    search: String,
    limit: Option<usize>,
    #[serde(default)]
    offset: usize,
}

pub async fn list(State(app): Shared, Params(query): Params<Query>) -> Answer<Vec<ListedBatch>> {
    let (limit, words) = (page_size(query.limit)?, query.search.trim().to_lowercase());
    let mut records = record::list(&app.engine).await?;
    records.retain(|it| {
        [&it.out, &it.summary.workflow].iter().any(|text| text.to_lowercase().contains(&words))
    });
    let mut batches = Vec::new();
    for record in records.into_iter().skip(query.offset).take(limit) {
        batches.push(ListedBatch::read(&app.engine, record).await?);
    }
    Ok(Json(batches))
}

pub async fn show(State(app): Shared, Id(id): Id) -> Answer<ListedBatch> {
    Ok(Json(ListedBatch::read(&app.engine, find(&app, &id).await?).await?))
}

pub async fn rows(
    State(app): Shared,
    Id(id): Id,
    Params(query): Params<RowQuery>,
) -> Answer<Vec<ListedRow>> {
    let limit = page_size(query.limit)?;
    Ok(Json(listing::rows(&app.engine, &find(&app, &id).await?, &query, limit).await?))
}

async fn find(app: &App, id: &str) -> Result<BatchRecord> {
    let found = record::list(&app.engine).await?.into_iter().find(|batch| batch.id == id);
    found.ok_or_else(|| Error::not_found(format!("there is no batch {id:?}")))
}
