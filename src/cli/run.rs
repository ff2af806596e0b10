//! `run`, `ask` and `resume`: one job, watched to its end.

use std::{io::Read, path::PathBuf, time::Duration};

use clap::Args;

use super::{
    exit::Exit,
    live::LiveView,
    metrics::MetricsArgs,
    people, print,
    progress::{Detail, Progress, Watcher},
    screen,
    signals::Signals,
};
use crate::{
    batch::record::of_row,
    runtime::{Budget, Job, Outcome, Runtime, Subject, Workflow},
    types::{Error, Limits, Money, Result, Status},
    workflow::{decode_text, parse_duration},
};

/// The most that a template can render, so no larger input could be used.
const MAX_INPUT_BYTES: u64 = 16 << 20;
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

/// The model and the budget.
#[derive(Args, Clone)]
pub struct TermsArgs {
    /// The default model: `provider/name`, `local`, or a name under `models`
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    /// Cap the replies that models complete
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_iterations: Option<u64>,
    /// Cap the cost, in dollars
    #[arg(long, value_name = "USD", value_parser = dollars)]
    max_cost: Option<Money>,
    /// Cap input and output tokens together
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// Cap the time worked, such as `90s` or `2h`
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_time: Option<Duration>,
}

#[derive(Args, Clone)]
pub struct InputArgs {
    /// Set an input
    #[arg(short = 'i', long = "input", value_name = "NAME=VALUE", value_parser = pair)]
    values: Vec<(String, String)>,
    /// Set an input to a file's text; the path `-` is standard input
    #[arg(long = "input-file", value_name = "NAME=PATH", value_parser = pair)]
    files: Vec<(String, String)>,
    /// Where commands run and file tools work [default: the current directory]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
}

/// Who is asked.
#[derive(Args)]
pub struct PartnerArgs {
    /// A workflow that has the agent and its models
    #[arg(long, short, value_name = "FILE")]
    file: Option<PathBuf>,
    /// The agent [default: the file's only one]
    #[arg(long, value_name = "NAME", requires = "file")]
    agent: Option<String>,
    #[command(flatten)]
    inputs: InputArgs,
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

impl TermsArgs {
    pub fn apply(&self, job: Job) -> Job {
        let (iterations, cost, tokens, time) =
            (self.max_iterations, self.max_cost, self.max_tokens, self.max_time);
        let budget = Budget(Limits { iterations, cost, tokens, time, ..Limits::default() });
        Job { model_name: self.model.clone(), budget, ..job }
    }
}

impl InputArgs {
    fn apply(&self, mut job: Job) -> Result<Job> {
        let from_files = self.files.iter().map(|(name, path)| Ok((name.clone(), read_text(path)?)));
        let given =
            self.values.iter().cloned().map(Ok).chain(from_files).collect::<Result<Vec<_>>>()?;
        let shape = job.workflow().map(|workflow| workflow.definition().inputs.clone());
        let mut mistakes = Vec::new();
        for (name, text) in given {
            let Some(shape) = &shape else {
                return Err(Error::invalid("inputs need a workflow: name one with --file"));
            };
            // Text that cannot be converted stays text, so that the run's own check of its inputs
            // lists it with all the other mistakes.
            let value = shape.field_from_text(&name, &text).unwrap_or(text.into());
            if job.inputs.insert(name.clone(), value).is_some() {
                mistakes.push(format!("the input `{name}` is given twice"));
            }
        }
        if !mistakes.is_empty() {
            return Err(Error::invalid(mistakes.join("\n")));
        }
        Ok(Job { workdir: self.workdir.clone(), ..job })
    }
}

impl PartnerArgs {
    pub fn job(&self, prompt: String) -> Result<Job> {
        let Some(file) = &self.file else { return self.inputs.apply(Job::prompt(prompt)) };
        let workflow = Workflow::load(file)?;
        let names: Vec<&str> = workflow.definition().agents.keys().map(String::as_str).collect();
        let agent = match (&self.agent, names.as_slice()) {
            (Some(agent), _) => Some(agent.clone()),
            (None, [] | [_]) => names.first().map(|only| only.to_string()),
            (None, _) => {
                return Err(Error::invalid(format!(
                    "choose an agent with --agent: {}",
                    names.join(", ")
                )));
            }
        };
        self.inputs.apply(Job::of(Subject::Ask { workflow, agent, prompt }))
    }
}

fn read_text(path: &str) -> Result<String> {
    let refuse = |why: &dyn std::fmt::Display| Error::invalid(format!("cannot read {path}: {why}"));
    let source: Box<dyn Read> = match path {
        "-" => Box::new(std::io::stdin()),
        _ => Box::new(std::fs::File::open(path).map_err(|why| refuse(&why))?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes).map_err(|why| refuse(&why))?;
    if bytes.len() as u64 > MAX_INPUT_BYTES {
        return Err(refuse(&"it is over the limit of 16 MiB"));
    }
    decode_text(&bytes).map_err(|why| refuse(&why))
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("it needs an `=` after the name")
}

pub fn dollars(text: &str) -> Result<Money, &'static str> {
    text.trim_start_matches('$')
        .parse()
        .ok()
        .and_then(Money::from_dollars)
        .ok_or("it must be an amount such as 0.50")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("it must be a time such as 30s, 5m, 2h or 7d")
}
