//! Trying a workflow on its stored runs, with no effect.
//!
//! `selection` picks the runs. For each, `recording` reads what the old run asked and was told, and
//! `trial` runs the workflow on a store that is thrown away, while `replay` answers from the
//! recording. `report` compares the two.
//!
//! Invariant: only what is paid is written to the runtime's store, and no call runs unless it is
//! read-only or reaches only its own run.

mod old_workflow;
mod recording;
mod replay;
mod report;
mod selection;
mod text;
mod trial;

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
pub use report::BacktestReport;
use tokio_util::sync::CancellationToken;

use self::{old_workflow::OldWorkflows, report::Verdict, trial::Trials};
use crate::{
    api::{Runtime, Workflow},
    engine::LoadedWorkflow,
    services::{run_budget::SharedCap, shared_cap::Cap},
    types::{Error, Money, Result, Status},
};

/// A cap that stops a backtest wastes what this many runs had paid.
pub(crate) const DEFAULT_CONCURRENCY: usize = 8;

/// A workflow tried on the inputs of the stored, completed runs of its name, causing no effect.
///
/// A request, a call or a decision that an old run had gets its answer again, for nothing. A new
/// request is paid for, and a new call runs only if it is read-only.
///
/// ```
/// # #[tokio::main] async fn main() -> petasos::Result<()> {
/// # let home = tempfile::tempdir().unwrap();
/// # let model = petasos::testing::replies(["Bonjour"]);
/// # let runtime = petasos::Runtime::builder().home(home.path()).model(model).build().await?;
/// use petasos::{Backtest, Workflow};
///
/// let text = "steps: {french: {prompt: Say hello in French.}}";
/// runtime.run(Workflow::parse(text)?.job()).await?;
///
/// let edited = Workflow::parse(&format!("{text}\noutput: '{{{{ steps.french.output }}}}!'"))?;
/// let report = Backtest::new(edited).run(&runtime).await?;
/// assert_eq!((report.runs(), report.changed(), report.usage().iterations()), (1, 1, 0));
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Backtest {
    pub(crate) workflow: LoadedWorkflow,
    pub(crate) since: Option<Duration>,
    pub(crate) runs: Vec<String>,
    pub(crate) limit: Option<usize>,
    pub(crate) cap: Option<Money>,
    pub(crate) concurrency: usize,
    /// In place of the default model, as `--model` gives it.
    pub(crate) model_name: Option<String>,
}

crate::api::debug::debug_by!(Backtest {});

impl Backtest {
    /// A backtest on all of the completed runs that have `workflow`'s name, batches' rows included.
    pub fn new(workflow: Workflow) -> Self {
        Self {
            workflow: workflow.into_inner(),
            since: None,
            runs: Vec::new(),
            limit: None,
            cap: None,
            concurrency: DEFAULT_CONCURRENCY,
            model_name: None,
        }
    }

    /// Tries only the runs that began within this time.
    pub fn since(self, age: Duration) -> Self {
        Self { since: Some(age), ..self }
    }

    /// Tries only these runs. One that is no completed run of the workflow is an error.
    pub fn only(self, run_ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { runs: run_ids.into_iter().map(Into::into).collect(), ..self }
    }

    /// Tries only the newest runs that can be tried, and at least one.
    pub fn limit(self, runs: usize) -> Self {
        Self { limit: Some(runs.max(1)), ..self }
    }

    /// Caps what the whole backtest pays. Every model then needs a price. A negative or non-finite
    /// cap is zero.
    pub fn max_cost_usd(self, dollars: f64) -> Self {
        Self { cap: Some(Money::from_dollars(dollars).unwrap_or_default()), ..self }
    }

    /// How many runs are tried at once: 8 by default, and at least one.
    pub fn concurrency(self, runs: usize) -> Self {
        Self { concurrency: runs.max(1), ..self }
    }

    /// Tries the runs, newest first. It is an error if there is none that can be tried.
    ///
    /// The cap or [`Runtime::shutdown`] stops it early, with a report on the runs that had ended.
    pub async fn run(self, runtime: &Runtime) -> Result<BacktestReport> {
        Box::pin(self.run_until(runtime, runtime.engine().shutdown_signal(), |_, _| {})).await
    }

    /// `on_progress` gets the report so far, and how many runs there are to try.
    pub(crate) async fn run_until(
        self,
        runtime: &Runtime,
        stop: CancellationToken,
        mut on_progress: impl FnMut(&BacktestReport, usize),
    ) -> Result<BacktestReport> {
        let engine = runtime.engine();
        let runs = selection::select(engine, &self).await?;
        let trials = Trials {
            engine,
            workflow: &self.workflow,
            model_name: self.model_name.as_deref(),
            cap: self.cap.map(|cap| Arc::new(Cap::new(cap)) as Arc<dyn SharedCap>),
            old_workflows: OldWorkflows::default(),
            stop: &stop,
        };
        let limit = self.limit.unwrap_or(usize::MAX);
        // Neither count includes a run that was left out, so the next run takes its place.
        let (mut candidates, mut begun) = (runs.len(), 0);
        let (mut queue, mut under_way) = (runs.into_iter().enumerate(), FuturesUnordered::new());
        let mut report = BacktestReport::new();
        loop {
            let has_stopped = stop.is_cancelled() || report.status() == Status::Exhausted;
            while !has_stopped
                && begun < limit
                && under_way.len() < self.concurrency
                && let Some((position, id)) = queue.next()
            {
                under_way.push(Box::pin(trials.run(position, id)));
                begun += 1;
            }
            let Some(trial) = under_way.next().await else { break };
            if matches!(trial.verdict, Verdict::LeftOut(_)) {
                candidates -= 1;
                begun -= 1;
            }
            report.add(trial);
            on_progress(&report, candidates.min(limit));
        }
        report.finish(candidates.min(limit), trials.old_workflows.warnings());
        match report.why_none_was_tried() {
            Some(why) => Err(Error::invalid(why)),
            None => Ok(report),
        }
    }
}
