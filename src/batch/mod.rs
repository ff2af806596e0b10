//! One workflow over the rows of a table, under one cap, paying for nothing twice.
//!
//! `batch_run` reads the table into a `plan`, has `resume` find what earlier starts did, and has
//! `scheduler` pass the rest to a `runner`. Each row's `state` is kept in the store, and the `output`
//! is written from those. `scoring` judges a row, `score` totals that, and `compare` pairs two batches.
//! `deferred` wakes the rows whose requests went through a provider's batch API.

mod batch_run;
mod canary;
mod causes;
mod compare;
pub(crate) mod deferred;
mod duplicates;
#[cfg(feature = "server")]
pub(crate) mod listing;
mod output;
mod plan;
pub(crate) mod record;
pub(crate) mod report;
mod resume;
mod reuse;
mod row_table;
pub(crate) mod rows;
pub(crate) mod runner;
mod scheduler;
mod score;
mod scoring;
pub(crate) mod state;
mod statistics;
mod trajectories;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

pub(crate) use canary::{Arm, Canary, CanaryFlag};
pub use compare::Comparison;
pub use report::BatchReport;
pub use score::Score;
pub(crate) use scoring::ScoreRule;
use tokio_util::sync::CancellationToken;

use self::runner::{Local, Runner};
use crate::{
    api::{Runtime, Workflow},
    engine::{LoadedWorkflow, RunRequest},
    types::{Error, Money, Result},
};

pub(crate) const DEFAULT_CONCURRENCY: usize = 32;

type Watcher = Arc<dyn Fn(&BatchReport) + Send + Sync>;

/// A workflow run once for each row of a table: CSV, TSV, JSON Lines, a JSON array or `.xlsx`.
///
/// Columns fill the inputs of the same name. The path of the output names the batch, so running it
/// again continues it, and finished rows are not paid for twice.
///
/// ```
/// # #[tokio::main] async fn main() -> petasos::Result<()> {
/// # let home = tempfile::tempdir().unwrap();
/// # let model = petasos::testing::replies(["Bonjour", "Merci"]);
/// # let runtime = petasos::Runtime::builder().home(home.path()).model(model).build().await?;
/// # let (words, french) = (home.path().join("words.csv"), home.path().join("french.jsonl"));
/// # std::fs::write(&words, "word\nHello\nThanks\n").unwrap();
/// use petasos::{Batch, Workflow};
///
/// let workflow = Workflow::parse(
///     r#"
///     inputs: {word: string}
///     steps:
///       french: {prompt: "Translate into French: {{ inputs.word }}"}
///     "#,
/// )?;
/// let report = Batch::new(workflow, words, french).concurrency(8).run(&runtime).await?;
/// assert_eq!((report.rows(), report.completed()), (2, 2));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Batch {
    pub(crate) workflow: LoadedWorkflow,
    pub(crate) rows: PathBuf,
    pub(crate) out: PathBuf,
    pub(crate) key: Option<String>,
    pub(crate) concurrency: usize,
    pub(crate) limit: Option<u64>,
    pub(crate) cap: Option<Money>,
    pub(crate) scores: Vec<ScoreRule>,
    pub(crate) dedupes: bool,
    pub(crate) defers: bool,
    pub(crate) reuses: Option<PathBuf>,
    pub(crate) retries_failed: bool,
    pub(crate) accepts_changes: bool,
    pub(crate) restarts: bool,
    pub(crate) sleeps: bool,
    pub(crate) trajectories: Option<PathBuf>,
    pub(crate) canary: Option<Canary>,
    pub(crate) workdir: Option<PathBuf>,
    /// In place of the default model, as `--model` gives it.
    pub(crate) model_name: Option<String>,
    pub(crate) model_price: Option<crate::types::FlatPrice>,
    pub(crate) watcher: Option<Watcher>,
}

crate::api::debug::debug_by!(Batch {});

impl Batch {
    /// A batch that reads the file `rows` and writes `out`: a table if it ends in `.csv` or
    /// `.tsv`, and else JSON Lines.
    pub fn new(workflow: Workflow, rows: impl Into<PathBuf>, out: impl Into<PathBuf>) -> Self {
        let workflow = workflow.into_inner();
        Self {
            workflow,
            rows: rows.into(),
            out: out.into(),
            key: None,
            concurrency: DEFAULT_CONCURRENCY,
            limit: None,
            cap: None,
            scores: Vec::new(),
            dedupes: false,
            defers: false,
            reuses: None,
            retries_failed: false,
            accepts_changes: false,
            restarts: false,
            sleeps: true,
            trajectories: None,
            canary: None,
            workdir: None,
            model_name: None,
            model_price: None,
            watcher: None,
        }
    }

    /// Knows each row by this column and not by its position, so that rows can be added anywhere
    /// or sorted between starts.
    pub fn key(self, column: impl Into<String>) -> Self {
        Self { key: Some(column.into()), ..self }
    }

    /// How many rows run at once: 32 by default, and at least one.
    pub fn concurrency(self, rows: usize) -> Self {
        Self { concurrency: rows.max(1), ..self }
    }

    /// Runs only the first rows.
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }

    /// Caps the cost of the whole batch, across its starts, until another cap is given. Every
    /// model then needs a price. A negative or non-finite cap is zero.
    pub fn max_cost_usd(self, dollars: f64) -> Self {
        Self { cap: Some(Money::from_dollars(dollars).unwrap_or_default()), ..self }
    }

    /// Scores each row with an expression, such as `output == row.label`, that gives a boolean or a
    /// number. `row` has all the row's columns, as text. A row that did not complete scores 0.
    ///
    /// Scoring makes no request. The scores stay with the batch until a start gives others.
    pub fn score(mut self, name: impl Into<String>, expression: impl Into<String>) -> Self {
        self.scores.push(ScoreRule { name: name.into(), expression: expression.into() });
        self
    }

    /// Runs rows with equal inputs once, in this start and in later ones. Each still has its line.
    pub fn dedupe(self) -> Self {
        Self { dedupes: true, ..self }
    }

    /// Sends the agents' requests through their providers' batch APIs, at half the price. Each turn
    /// may then take up to a day. The models must be Anthropic's or OpenAI's.
    ///
    /// Whatever was submitted outlives this start, and any later one collects it.
    pub fn deferred(self) -> Self {
        Self { defers: true, ..self }
    }

    /// Has each row copy, at no cost, the unchanged steps of its run in the batch that wrote `out`.
    /// Rows are paired by key if both batches have one, and else by position.
    pub fn reuse(self, out: impl Into<PathBuf>) -> Self {
        Self { reuses: Some(out.into()), ..self }
    }

    /// Also takes up the rows that failed or ran out of their own budget.
    pub fn retry_failed(self) -> Self {
        Self { retries_failed: true, ..self }
    }

    /// Goes on although the workflow has changed. Completed rows stay, and each of the others
    /// begins a new run, which copies the unchanged steps of its old one. If an unsafe call of that
    /// one has an unknown outcome, the row first waits for a person.
    ///
    /// With a [`key`](Self::key), it also runs the rows whose inputs have changed, and drops those
    /// that are gone.
    pub fn accept_changes(self) -> Self {
        Self { accepts_changes: true, ..self }
    }

    /// Forgets what earlier starts did, and runs every row again.
    pub fn restart(self) -> Self {
        Self { restarts: true, ..self }
    }

    /// Ends the batch as waiting when only timers and [deferred](Self::deferred) requests are left,
    /// and does not wait for them.
    pub fn no_wait(self) -> Self {
        Self { sleeps: false, ..self }
    }

    /// Writes each conversation to this file, as a ShareGPT line.
    pub fn trajectories(self, path: impl Into<PathBuf>) -> Self {
        Self { trajectories: Some(path.into()), ..self }
    }

    /// Sends `percent` of the rows, always the same ones, to another workflow.
    pub fn canary(self, workflow: Workflow, percent: f64) -> Self {
        let workflow = workflow.into_inner();
        Self { canary: Some(Canary { workflow, percent }), ..self }
    }

    /// As [`Job::workdir`](crate::Job::workdir), for every row.
    pub fn workdir(self, folder: impl Into<PathBuf>) -> Self {
        Self { workdir: Some(folder.into()), ..self }
    }

    /// Calls `watcher` when the counts change, a few times a second at most. It must not block.
    pub fn watch(self, watcher: impl Fn(&BatchReport) + Send + Sync + 'static) -> Self {
        Self { watcher: Some(Arc::new(watcher)), ..self }
    }

    /// Runs the rows that are left, until each has ended or waits, or something stops the batch.
    ///
    /// How it went is the report's [`status`](BatchReport::status). [`Runtime::shutdown`]
    /// interrupts it in good order. If this future is dropped, the rows in flight are interrupted,
    /// and the output is put in order by the next start.
    pub async fn run(self, runtime: &Runtime) -> Result<BatchReport> {
        let runner = Arc::new(Local::new(runtime.clone(), None));
        self.run_on(runtime, runner, runtime.engine().shutdown_signal()).await
    }

    /// Cancels the [deferred](Self::deferred) requests that have no answer yet, and waits until their
    /// providers have done so. It first stops the batch, in whichever process that runs.
    ///
    /// Replies that had come are kept. Running the batch again continues it.
    pub async fn cancel_deferred(self, runtime: &Runtime) -> Result<()> {
        Box::pin(deferred::cancel_batch(runtime.engine(), &self)).await
    }

    /// Sets side by side the two batches that wrote these outputs. Rows are paired by key if both
    /// have one, and else by position.
    pub async fn compare(
        runtime: &Runtime,
        a: impl AsRef<Path>,
        b: impl AsRef<Path>,
    ) -> Result<Comparison> {
        compare::compare(runtime.engine(), a.as_ref(), b.as_ref()).await
    }

    /// `runtime` keeps the batch's own records. Cancelling `stop` interrupts it in good order.
    pub(crate) async fn run_on(
        self,
        runtime: &Runtime,
        runner: Arc<dyn Runner>,
        stop: CancellationToken,
    ) -> Result<BatchReport> {
        self.canary.as_ref().map_or(Ok(()), Canary::check)?;
        if let Some(idle) = self.workflows().find(|it| it.definition().steps.is_empty()) {
            return Err(Error::invalid(format!("{} has no `steps` to run", idle.name())));
        }
        Box::pin(batch_run::run(self, runtime, runner, stop)).await
    }

    /// The request of a workflow's rows, without an id or inputs.
    fn request(&self, workflow: &LoadedWorkflow, batch_id: &str) -> RunRequest {
        RunRequest {
            batch: Some(batch_id.into()),
            model_name: self.model_name.clone(),
            model_price: self.model_price,
            workdir: self.workdir.clone(),
            // So that a row which is resumed gets the budget that the file has now.
            limits: workflow.definition().budget,
            ..RunRequest::steps(workflow)
        }
    }

    fn workflows(&self) -> impl Iterator<Item = &LoadedWorkflow> {
        std::iter::once(&self.workflow).chain(self.canary.as_ref().map(|canary| &canary.workflow))
    }
}
