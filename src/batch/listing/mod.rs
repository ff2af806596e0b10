//! A stored batch as it stands now, for a process that does not run it: its summary and its rows.
//!
//! Each call reads all of the batch's states, and keeps only what it returns.

mod present;

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};

use self::present::{PresentRow, PresentRows};
use super::{
    canary::Arm,
    causes::{self, Causes},
    record::BatchRecord,
    report::{Counts, Summary},
    score::ScoreTotals,
    scoring::{RowScore, digest_of},
    state::RowStatus,
};
use crate::{
    engine::Engine,
    types::{Result, Status, Usage},
};

#[derive(Serialize)]
pub struct ListedBatch {
    id: String,
    out: String,
    key: Option<String>,
    started_at: u64,
    /// Rows have moved on since it stopped, so its output lacks their news until its next start.
    is_behind: bool,
    /// Some row waits for a person, a time or a signal.
    has_pending: bool,
    #[serde(flatten)]
    summary: Summary,
}

#[derive(Default, Serialize)]
pub struct ListedRow {
    /// The first release did not store it beside a key.
    row: Option<u64>,
    key: Option<String>,
    status: RowStatus,
    run_id: Option<String>,
    run_status: Option<Status>,
    is_on_fleet: bool,
    /// What it waited for has come, and it goes on when its batch does.
    is_due: bool,
    /// It has a request with a provider's batch API, or on its way there.
    is_deferred: bool,
    arm: Option<Arm>,
    output: Value,
    error: Option<String>,
    scores: IndexMap<String, Number>,
    score_errors: IndexMap<String, String>,
    usage: Usage,
    worked_ms: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RowQuery {
    status: Option<RowStatus>,
    /// In the key, the output or the error, or the row's number.
    search: Option<String>,
    /// The `error` of one of the summary's `failures`.
    like: Option<String>,
    #[serde(default)]
    sort: RowOrder,
    pub limit: Option<usize>,
    #[serde(default)]
    offset: usize,
}

/// By number, or the dearest, the slowest or the worst by the first score first.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RowOrder {
    #[default]
    Row,
    Cost,
    Time,
    Score,
}

impl ListedBatch {
    pub async fn read(engine: &Engine, record: BatchRecord) -> Result<Self> {
        let mut summary = record.summary.clone();
        let is_whole = summary.status == Status::Completed;
        let is_behind = !is_whole && recount(engine, &record, &mut summary).await?;
        let BatchRecord { id, out, key, started_at, .. } = record;
        Ok(Self { id, out, key, started_at, is_behind, has_pending: summary.has_pending, summary })
    }
}

/// Says whether rows have moved on since the batch stopped.
async fn recount(engine: &Engine, record: &BatchRecord, summary: &mut Summary) -> Result<bool> {
    (summary.all, summary.deferred) = (Counts::of_pending(summary.all.rows), None);
    summary.arms.iter_mut().for_each(|it| (it.tally, it.worked_ms) = Default::default());
    let (mut causes, mut scores) = (Causes::default(), ScoreTotals::new(&record.scores));
    let (rules, mut has_moved) = (digest_of(&record.scores), false);
    let mut rows = PresentRows::of(engine, record).await?;
    while let Some(PresentRow { number, state, is_changed, .. }) = rows.next().await? {
        // Rows that have left the table keep their states for a moment after a start.
        if summary.all.pending == 0 {
            break;
        }
        summary.all.restate(None, &state);
        summary.restate_arms(None, &state);
        summary.restate_deferred(None, &state);
        summary.has_pending |= state.has_pending();
        has_moved |= is_changed;
        let number = number.unwrap_or_default();
        let is_scored = match state.row_status() {
            RowStatus::Completed => state.scores.as_ref().is_some_and(|it| it.rules == rules),
            RowStatus::Failed => true,
            RowStatus::Running => false,
            _ => state.has_begun() && summary.status != Status::Running,
        };
        if state.row_status() == RowStatus::Failed {
            causes.add(number, &state);
        }
        if is_scored {
            scores.add(number, &state);
        }
    }
    summary.all.usage += rows.dropped_usage;
    summary.failures = causes.commonest_first();
    scores.write_to(summary);
    let is_behind = has_moved && summary.status != Status::Running;
    if is_behind && matches!(summary.status, Status::Waiting | Status::Failed) {
        summary.status =
            if summary.all.waiting > 0 { Status::Waiting } else { Status::Interrupted };
    }
    Ok(is_behind)
}

/// One page of the rows that fit `query`. Of a row that has not begun, only the number is known.
pub async fn rows(
    engine: &Engine,
    record: &BatchRecord,
    query: &RowQuery,
    limit: usize,
) -> Result<Vec<ListedRow>> {
    let (rules, end) = (digest_of(&record.scores), query.offset.saturating_add(limit));
    let like = query.like.as_deref().map(causes::pattern);
    let search = query.search.as_deref().unwrap_or_default().trim().to_lowercase();
    let (mut first, mut offered) = (BTreeMap::new(), 0_u64);
    let mut offer = |row: ListedRow| {
        if query.status.is_none_or(|it| it == row.status) && row.mentions(&search) {
            offered += 1;
            first.insert((row.rank(query.sort), row.row, offered), row);
            if first.len() > end {
                first.pop_last();
            }
        }
    };
    let mut rows = PresentRows::of(engine, record).await?;
    while let Some(row) = rows.next().await? {
        let has_cause = |like: &String| {
            row.state.row_status() == RowStatus::Failed
                && causes::pattern(&causes::error_of(&row.state)) == *like
        };
        if like.as_ref().is_none_or(has_cause) {
            offer(ListedRow::new(row, record, &rules));
        }
    }
    for number in rows.not_begun().filter(|_| like.is_none()) {
        offer(ListedRow { row: Some(number), ..ListedRow::default() });
    }
    Ok(first.into_values().skip(query.offset).collect())
}

impl ListedRow {
    fn new(present: PresentRow, record: &BatchRecord, rules: &str) -> Self {
        let PresentRow { number: row, state, is_due, .. } = present;
        let (status, usage) = (state.row_status(), state.usage);
        let key = state.run.as_ref().and_then(|run| run.key.clone());
        let mut listed = Self { row, key, status, usage, ..Self::default() };
        if !state.has_begun() {
            return listed;
        }
        if status == RowStatus::Failed || state.scores.as_ref().is_some_and(|it| it.rules == rules)
        {
            for (at, rule) in record.scores.iter().enumerate() {
                listed.scores.insert(rule.name.clone(), state.score(at).number());
                if let RowScore::Error(why) = state.score(at) {
                    listed.score_errors.insert(rule.name.clone(), why.clone());
                }
            }
        }
        let run = state.run.as_ref();
        Self {
            run_id: run.map(|run| run.id.clone()),
            run_status: run.map(|_| if is_due { Status::Waiting } else { state.status }),
            is_on_fleet: run.is_some_and(|run| run.site.is_some()),
            is_due,
            is_deferred: state.has_holds(),
            arm: run.map(|run| run.arm),
            output: state.output,
            error: state.error,
            worked_ms: state.worked_ms,
            ..listed
        }
    }

    /// `words` are in lower case.
    fn mentions(&self, words: &str) -> bool {
        let has = |text: &str| text.to_lowercase().contains(words);
        words.is_empty()
            || self.row.is_some_and(|row| words.parse() == Ok(row))
            || self.run_id.as_deref() == Some(words)
            || [&self.key, &self.error].into_iter().flatten().any(|text| has(text))
            || match &self.output {
                Value::Null => false,
                Value::String(text) => has(text),
                other => has(&other.to_string()),
            }
    }

    /// The lowest is listed first.
    fn rank(&self, order: RowOrder) -> i128 {
        match order {
            RowOrder::Row => 0,
            RowOrder::Cost => -i128::from(self.usage.cost().unwrap_or_default().nanos()),
            RowOrder::Time => -i128::from(self.worked_ms),
            RowOrder::Score => {
                let score = self.scores.values().next().and_then(Number::as_f64);
                score.map_or(i128::MAX, |score| (score * 1e12) as i128)
            }
        }
    }
}
