//! `batch`: a workflow over the rows of a table.

mod bar;
#[cfg(feature = "nats")]
mod fleet;
mod summary;

use std::{path::PathBuf, pin::pin, sync::Arc};

use clap::{Args, builder::RangedU64ValueParser};
use tokio_util::sync::CancellationToken;

use self::bar::Bar;
pub use self::summary::with_interval;
use super::{exit::Exit, flags::dollars, metrics::MetricsArgs, print, signals::Signals};
use crate::{
    api::{Runtime, Workflow},
    batch::{
        Batch, BatchReport, CanaryFlag, DEFAULT_CONCURRENCY, ScoreRule,
        runner::{Local, Runner},
    },
    types::{Money, Result, Status},
};

#[derive(Args)]
pub struct BatchArgs {
    /// The workflow, in YAML or JSON
    file: PathBuf,
    /// The table: CSV, TSV, JSON Lines, a JSON array or .xlsx
    rows: PathBuf,
    /// Where the results go: a table if it ends in .csv, else JSON Lines. The same file again
    /// continues the batch
    #[arg(long, short, value_name = "OUT")]
    out: PathBuf,
    /// Know each row by this column, and not by its position
    #[arg(long, value_name = "COLUMN")]
    key: Option<String>,
    /// How many rows run at once [default: 32]; with --nats, how many are queued or running
    /// [default: 10000]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    concurrency: Option<usize>,
    /// Run only the first N rows, and project the cost of them all
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    /// Cap the cost of the whole batch, across restarts, in dollars
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_cost: Option<Money>,
    /// Score each row with a boolean or a number, as in 'right=output == row.label'
    #[arg(long, value_name = "NAME=EXPRESSION")]
    score: Vec<ScoreRule>,
    /// Run rows with equal inputs once
    #[arg(long)]
    dedupe: bool,
    /// Send the requests through the provider's batch API, at half the price; each turn may take a
    /// day
    #[arg(long)]
    deferred: bool,
    /// Copy each row's unchanged steps from its run in the batch that wrote this file
    #[arg(long, value_name = "OUT")]
    reuse: Option<PathBuf>,
    /// Also take up the rows that failed or ran out of their own budget
    #[arg(long)]
    retry_failed: bool,
    /// Go on with a changed workflow, keeping the completed rows; with --key, also with changed or
    /// deleted rows
    #[arg(long)]
    accept_changes: bool,
    /// Forget what this batch has done, and run every row again
    #[arg(long, conflicts_with_all = ["retry_failed", "accept_changes"])]
    restart: bool,
    /// Exit with 3 when only timers and deferred requests are left, and do not wait for them
    #[arg(long)]
    no_wait: bool,
    /// Write each conversation to this file, as a ShareGPT line
    #[arg(long, value_name = "PATH")]
    trajectories: Option<PathBuf>,
    /// Send a share of the rows to another workflow, and compare the two
    #[arg(long, value_name = "FILE=PERCENT")]
    canary: Option<CanaryFlag>,
    /// The default model: `provider/name`, `local`, or a name under `models`
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    /// The default model's price, in dollars per million tokens of input and of output
    #[arg(long, value_name = "IN,OUT", value_parser = super::flags::price)]
    price: Option<crate::types::FlatPrice>,
    /// Where commands run and file tools work [default: the current directory]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Print the summary as one JSON object
    #[arg(long)]
    json: bool,
    /// Show no progress, and no summary unless something is left to do
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    metrics: MetricsArgs,
    #[cfg(feature = "nats")]
    #[command(flatten)]
    fleet: fleet::FleetArgs,
}

pub async fn batch(args: BatchArgs) -> Result<Exit> {
    let mut signals = Signals::listen()?;
    let bar = Arc::new(Bar::new(args.quiet));
    let batch = args.batch()?.watch({
        let bar = bar.clone();
        move |report| bar.show(&report.0)
    });
    let runtime = Runtime::new().await?;
    #[cfg(feature = "nats")]
    if let Some(fleet) = args.fleet.connect(&args).await? {
        let batch =
            Batch { concurrency: args.concurrency.unwrap_or(fleet::DEFAULT_WINDOW), ..batch };
        let on_signal = |signal| fleet::on_signal(&fleet, signal);
        let (report, signalled) =
            drive(batch, &runtime, fleet.clone(), &mut signals, on_signal).await;
        bar.end();
        args.fleet.close(&fleet, report.as_ref().ok(), signalled).await;
        return conclude(&args, report, signalled);
    }
    args.metrics.start(&runtime).await?;
    let listener = bar.clone();
    let runner = Local::new(runtime.clone(), Some(Box::new(move |event| listener.hear(event))));
    let (report, signalled) = drive(batch, &runtime, Arc::new(runner), &mut signals, drop).await;
    bar.end();
    runtime.shutdown().await;
    conclude(&args, report, signalled)
}

/// Runs the batch, and stops it in good order at a signal, which it returns.
async fn drive(
    batch: Batch,
    runtime: &Runtime,
    runner: Arc<dyn Runner>,
    signals: &mut Signals,
    on_signal: impl Fn(Exit),
) -> (Result<BatchReport>, Option<Exit>) {
    let (stop, mut signalled) = (CancellationToken::new(), None);
    let mut work = pin!(batch.run_on(runtime, runner, stop.clone()));
    loop {
        tokio::select! {
            report = &mut work => return (report, signalled),
            signal = signals.next(), if signalled.is_none() => {
                signalled = Some(signal);
                on_signal(signal);
                stop.cancel();
            }
        }
    }
}

fn conclude(
    args: &BatchArgs,
    report: Result<BatchReport>,
    signalled: Option<Exit>,
) -> Result<Exit> {
    let report = match (report, signalled) {
        (Err(error), Some(signal)) => {
            print::note(format!("{error}. The same command continues the batch"));
            return Ok(signal);
        }
        (report, _) => report?,
    };
    if args.json {
        print::json(&report)?;
    }
    if report.status() != Status::Completed || !args.quiet {
        #[cfg(feature = "nats")]
        let pending = if args.fleet.is_given() { "pending --nats URL" } else { "pending" };
        #[cfg(not(feature = "nats"))]
        let pending = "pending";
        summary::explain(&report.0, &args.out, pending);
    }
    Ok(signalled.filter(|_| report.status() == Status::Interrupted).unwrap_or(exit(&report)))
}

impl BatchArgs {
    /// `None` if the batch's own work, and not a model's replies, sets its pace.
    pub fn live_rows_at_once(&self) -> Option<usize> {
        #[cfg(feature = "nats")]
        if self.fleet.is_given() {
            return None;
        }
        (!self.deferred).then(|| self.concurrency.unwrap_or(DEFAULT_CONCURRENCY))
    }

    fn batch(&self) -> Result<Batch> {
        let batch = Batch::new(Workflow::load(&self.file)?, &self.rows, &self.out);
        Ok(Batch {
            key: self.key.clone(),
            concurrency: self.concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            limit: self.limit,
            cap: self.max_cost,
            scores: self.score.clone(),
            dedupes: self.dedupe,
            defers: self.deferred,
            reuses: self.reuse.clone(),
            retries_failed: self.retry_failed,
            accepts_changes: self.accept_changes,
            restarts: self.restart,
            sleeps: !self.no_wait,
            trajectories: self.trajectories.clone(),
            canary: self.canary.as_ref().map(CanaryFlag::load).transpose()?,
            workdir: self.workdir.clone(),
            model_name: self.model.clone(),
            model_price: self.price,
            ..batch
        })
    }
}

fn exit(report: &BatchReport) -> Exit {
    match report.status() {
        Status::Failed if report.error().is_none() => Exit::RowsFailed,
        status => Exit::of(status),
    }
}
