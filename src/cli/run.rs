//! `run`, `ask` and `resume`: one job, watched to its end.

use std::{path::PathBuf, time::Duration};

use clap::Args;

use super::{
    exit::Exit,
    flags::{InputArgs, PartnerArgs, TermsArgs, read_text},
    live::LiveView,
    metrics::MetricsArgs,
    people, print,
    progress::{Detail, Progress, Watcher},
    screen,
    signals::Signals,
};
use crate::{
    batch::record::of_row,
    runtime::{Job, Outcome, Runtime, Workflow},
    types::{Error, Result, Status},
};

const TICK: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct RunArgs {
    /// The workflow, in YAML or JSON
    file: PathBuf,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    identity: IdentityArgs,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Args)]
pub struct AskArgs {
    /// What to ask; `-` reads it from standard input
    prompt: String,
    #[command(flatten)]
    partner: PartnerArgs,
    #[command(flatten)]
    identity: IdentityArgs,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// The run's id
    run: String,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Args)]
struct IdentityArgs {
    /// Name the run; the same id again continues it, or returns its stored result
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// Continue the history of this session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
}

#[derive(Args)]
struct CommonArgs {
    #[command(flatten)]
    terms: TermsArgs,
    /// Print the run as one JSON object
    #[arg(long)]
    json: bool,
    /// Show no progress
    #[arg(long, short)]
    quiet: bool,
    /// Show every prompt, reply, result and charge
    #[arg(long, short, conflicts_with = "quiet")]
    verbose: bool,
    #[command(flatten)]
    metrics: MetricsArgs,
}

pub async fn run(args: RunArgs) -> Result<Exit> {
    let job = args.inputs.apply(Workflow::load(&args.file)?.job())?;
    conduct(args.identity.apply(job), args.common).await
}

pub async fn ask(args: AskArgs) -> Result<Exit> {
    let prompt = if args.prompt == "-" { read_text("-")? } else { args.prompt };
    conduct(args.identity.apply(args.partner.job(prompt)?), args.common).await
}

pub async fn resume(args: ResumeArgs) -> Result<Exit> {
    conduct(Job::resume(args.run), args.common).await
}

async fn conduct(job: Job, args: CommonArgs) -> Result<Exit> {
    let mut signals = Signals::listen()?;
    let runtime = Runtime::new().await?;
    check_is_outside_any_cap(&runtime, &job).await?;
    args.metrics.start(&runtime).await?;
    let mut watcher = args.watcher();
    let followed = follow(&runtime, args.terms.apply(job), &mut *watcher, &mut signals).await;
    runtime.shutdown().await;
    let (outcome, exit) = followed?;
    let Some(outcome) = outcome else { return Ok(exit) };
    if args.json {
        print::json(&outcome)?;
    } else if !outcome.output().is_null() {
        print::result(outcome.text())?;
    }
    if outcome.status() != Status::Completed || !args.quiet {
        explain(&outcome);
    }
    Ok(exit)
}

async fn check_is_outside_any_cap(runtime: &Runtime, job: &Job) -> Result<()> {
    let Some(id) = &job.id else { return Ok(()) };
    match of_row(runtime, id).await?.filter(|batch| batch.cap.is_some()) {
        Some(batch) if runtime.outcome(id).await?.status() != Status::Completed => {
            Err(Error::invalid(format!(
                "run {id} is a row of the batch of {}, whose cap it shares. Start that batch again",
                batch.out
            )))
        }
        _ => Ok(()),
    }
}

/// Runs `job` until it ends, a signal comes, or it waits for a person who is not at a terminal.
/// There is no outcome if the signal came before the run began.
pub async fn follow(
    runtime: &Runtime,
    mut job: Job,
    watcher: &mut (impl Watcher + ?Sized),
    signals: &mut Signals,
) -> Result<(Option<Outcome>, Exit)> {
    loop {
        watcher.begin();
        let mut run = tokio::select! {
            run = runtime.start(job.clone()) => run?,
            signal = signals.next() => return Ok((None, signal)),
        };
        let (mut events, mut signalled) = (run.events(), None);
        let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                signal = signals.next() => {
                    signalled.get_or_insert(signal);
                    run.interrupt();
                }
                _ = ticks.tick() => watcher.tick(),
                event = events.next() => match event {
                    Some(event) => watcher.show(&event),
                    None => break,
                },
            }
        }
        watcher.end();
        let outcome = run.outcome().await?;
        let exit = signalled
            .filter(|_| !outcome.status().is_finished())
            .unwrap_or(Exit::of(outcome.status()));
        if exit != Exit::Waiting {
            return Ok((Some(outcome), exit));
        }
        tokio::select! {
            has_decided = people::ask_here(runtime, outcome.pending()) => if !has_decided? {
                return Ok((Some(outcome), exit));
            },
            signal = signals.next() => return Ok((Some(outcome), signal)),
        }
        job = job.id(outcome.run_id());
    }
}

/// Says how the run ended, and what can be done about it.
pub fn explain(outcome: &Outcome) {
    let (id, status) = (print::shell_word(outcome.run_id()), outcome.status());
    print::note(format!("run {id} {status}: {}", print::usage(outcome.usage())));
    if let Some(error) = outcome.error() {
        print::note(if status == Status::Failed {
            format!("error: {error}")
        } else {
            error.into()
        });
    }
    if status == Status::Waiting {
        outcome.pending().iter().for_each(|pending| print::note(people::instructions(pending)));
    }
    match status {
        Status::Waiting => print::note(format!("Then continue with: petasos resume {id}")),
        Status::Interrupted => print::note(format!("Continue with: petasos resume {id}")),
        Status::Failed => {
            print::note(format!("Once that is mended, continue with: petasos resume {id}"))
        }
        Status::Exhausted => print::note(format!(
            "Continue with: petasos resume {id} and a larger --max-iterations, --max-cost, --max-tokens or --max-time"
        )),
        _ => {}
    }
}

impl CommonArgs {
    fn watcher(&self) -> Box<dyn Watcher> {
        let detail = if self.verbose { Detail::Verbose } else { Detail::Normal };
        match (self.quiet, screen::can_redraw()) {
            (true, _) => Box::new(Progress::new(Detail::Quiet)),
            (false, true) => Box::new(LiveView::new(detail)),
            (false, false) => Box::new(Progress::new(detail)),
        }
    }
}

impl IdentityArgs {
    fn apply(self, job: Job) -> Job {
        Job { id: self.run_id, session: self.session, ..job }
    }
}
