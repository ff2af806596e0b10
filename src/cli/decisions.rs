//! What runs wait for: listing it, and recording decisions and signals.

use clap::Args;

use super::{exit::Exit, nats::NatsArgs, print, questions::deadline};
use crate::{
    api::Runtime,
    batch::record::of_row,
    types::{Decision, Error, Pending, Result, RunId},
};

#[derive(Args)]
pub struct PendingArgs {
    /// Only those of this run
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
    /// Print a JSON list
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// The decision's id, as `petasos pending` lists it
    id: Option<String>,
    /// In place of an id: all of this run's
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
}

#[derive(Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(Args)]
pub struct RejectArgs {
    #[command(flatten)]
    target: Target,
    /// The reason, which the model is told
    #[arg(long, short, value_name = "WHY")]
    message: Option<String>,
    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(Args)]
#[command(override_usage = "petasos answer <ID> <TEXT>\n       petasos answer --run <RUN> <TEXT>")]
pub struct AnswerArgs {
    /// The question's id, unless --run is given, and the answer
    #[arg(required = true, num_args = 1..=2, value_names = ["ID", "TEXT"], allow_negative_numbers = true)]
    words: Vec<String>,
    /// In place of an id: all of this run's questions
    #[arg(long, value_name = "RUN")]
    run: Option<String>,
    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("verdict").required(true))]
pub struct ResolveArgs {
    #[command(flatten)]
    target: Target,
    /// It did happen, with this result
    #[arg(long, value_name = "RESULT", group = "verdict", allow_negative_numbers = true)]
    done: Option<String>,
    /// It did not happen: run it again
    #[arg(long, group = "verdict")]
    not_done: bool,
    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(Args)]
pub struct SignalArgs {
    /// Its name, as a `wait_for` gives it
    name: String,
    /// Its data [default: null]
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    data: Option<String>,
    #[command(flatten)]
    nats: NatsArgs,
}

pub async fn pending(args: PendingArgs) -> Result<Exit> {
    let runtime = args.nats.runtime().await?;
    let pending = match &args.run {
        Some(run) => runtime.engine().pending_of(&RunId::parse(run)?).await?,
        None => runtime.pending().await?,
    };
    if args.json {
        print::json(&pending)?;
    } else if pending.is_empty() {
        print::note("Nothing is pending.");
    } else {
        let heading = Vec::from(["ID", "RUN", "KIND", "SUMMARY"].map(String::from));
        let rows = std::iter::once(heading).chain(pending.iter().flat_map(rows_of));
        print::table(&Vec::from_iter(rows))?;
    }
    Ok(Exit::Completed)
}

/// Further lines of a summary stay in its column, where they cannot pass for another entry.
fn rows_of(pending: &Pending) -> Vec<Vec<String>> {
    let summary = format!("{}{}", pending.summary().trim_end_matches('\n'), deadline(pending));
    let first = [pending.id(), pending.run_id(), pending.kind().as_str()];
    let starts = std::iter::once(first).chain(std::iter::repeat([""; 3]));
    let rows = starts.zip(summary.split('\n')).map(|([id, run, kind], line)| {
        Vec::from([id, run, kind, line].map(|cell| print::one_line(cell).into_owned()))
    });
    rows.collect()
}

pub async fn approve(args: ApproveArgs) -> Result<Exit> {
    decide(&args.nats, args.target, Decision::Approve).await
}

pub async fn reject(args: RejectArgs) -> Result<Exit> {
    decide(&args.nats, args.target, Decision::Reject(args.message.unwrap_or_default())).await
}

pub async fn answer(AnswerArgs { mut words, run, nats }: AnswerArgs) -> Result<Exit> {
    let (text, id) = (words.pop().unwrap_or_default(), words.pop());
    if id.is_some() == run.is_some() {
        return Err(Error::invalid(
            "write `petasos answer ID TEXT`, or `petasos answer --run RUN TEXT`",
        ));
    }
    decide(&nats, Target { id, run }, Decision::Answer(text)).await
}

pub async fn resolve(args: ResolveArgs) -> Result<Exit> {
    decide(&args.nats, args.target, args.done.map_or(Decision::NotDone, Decision::Done)).await
}

pub async fn signal(SignalArgs { name, data, nats }: SignalArgs) -> Result<Exit> {
    let data: serde_json::Value =
        serde_json::from_str(data.as_deref().unwrap_or("null")).map_err(|why| {
            Error::invalid(format!(
                "the signal's data is not JSON: {why}. Text needs double quotes"
            ))
        })?;
    let runtime = nats.runtime().await?;
    let reached = runtime.signal(&name, data).await?;
    if reached.is_empty() {
        print::note("Recorded. No run waits for it now; one that comes to will get it.");
    }
    for pending in reached {
        print::note(format!("Recorded. {}", how_to_go_on(&nats, &runtime, &pending).await?));
    }
    Ok(Exit::Completed)
}

async fn how_to_go_on(nats: &NatsArgs, runtime: &Runtime, settled: &Pending) -> Result<String> {
    let next = match nats.is_given() || of_row(runtime.engine(), settled.run_id()).await?.is_some()
    {
        true => "start its batch again".into(),
        false => format!("continue with: petasos resume {}", print::shell_word(settled.run_id())),
    };
    Ok(format!("Unless the run is at work, {next}"))
}

async fn decide(nats: &NatsArgs, target: Target, decision: Decision) -> Result<Exit> {
    let runtime = nats.runtime().await?;
    let mut ids = Vec::from_iter(target.id);
    if let Some(run) = &target.run {
        let pending = runtime.engine().pending_of(&RunId::parse(run)?).await?.into_iter();
        ids.extend(pending.filter(|it| it.kind().accepts(&decision)).map(|it| it.id));
        if ids.is_empty() {
            return Err(Error::not_found(format!(
                "run {run} waits for no such decision; see `petasos pending`"
            )));
        }
    }
    for id in ids {
        for settled in runtime.decide(&id, decision.clone()).await? {
            print::note(format!(
                "Recorded for {id}. {}",
                how_to_go_on(nats, &runtime, &settled).await?
            ));
        }
    }
    Ok(Exit::Completed)
}
