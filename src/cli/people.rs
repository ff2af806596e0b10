//! Decisions: listing them, recording them, and asking for them at a terminal.

use std::io::IsTerminal;

use clap::Args;

use super::{exit::Exit, nats::NatsArgs, print};
use crate::{
    batch::record::of_row,
    runtime::Runtime,
    types::{Decision, Error, ErrorKind, Pending, PendingKind, Result},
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

pub async fn pending(args: PendingArgs) -> Result<Exit> {
    let mut pending = args.nats.runtime().await?.pending().await?;
    pending.retain(|it| args.run.as_ref().is_none_or(|run| run == it.run_id()));
    if args.json {
        print::json(&pending)?;
    } else if pending.is_empty() {
        print::note("Nothing is pending.");
    } else {
        let row = |it: &Pending| {
            [it.id(), it.run_id(), it.kind().as_str(), it.summary()]
                .map(|cell| print::one_line(cell).into())
        };
        let rows = std::iter::once(["ID", "RUN", "KIND", "SUMMARY"].map(String::from))
            .chain(pending.iter().map(row));
        print::table(&rows.map(Vec::from).collect::<Vec<_>>())?;
    }
    Ok(Exit::Completed)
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

async fn decide(nats: &NatsArgs, target: Target, decision: Decision) -> Result<Exit> {
    let runtime = nats.runtime().await?;
    let mut ids = Vec::from_iter(target.id);
    if let Some(run) = &target.run {
        let fits = |pending: &Pending| pending.run_id() == run && pending.kind().accepts(&decision);
        ids.extend(runtime.pending().await?.into_iter().filter(fits).map(|pending| pending.id));
        if ids.is_empty() {
            return Err(Error::not_found(format!(
                "run {run} waits for no such decision; see `petasos pending`"
            )));
        }
    }
    for id in ids {
        for settled in runtime.decide(&id, decision.clone()).await? {
            let next = match nats.is_given() || of_row(&runtime, settled.run_id()).await?.is_some()
            {
                true => "start its batch again".into(),
                false => {
                    format!("continue with: petasos resume {}", print::shell_word(settled.run_id()))
                }
            };
            print::note(format!("Recorded for {id}. Unless the run is at work, {next}"));
        }
    }
    Ok(Exit::Completed)
}

/// What is pending, and the commands that settle it.
pub fn instructions(pending: &Pending) -> String {
    let id = pending.id();
    let commands = match pending.kind() {
        PendingKind::Approval => format!("petasos approve {id}\n  petasos reject {id} -m WHY"),
        PendingKind::Question => format!("petasos answer {id} TEXT"),
        PendingKind::UnknownOutcome => {
            format!("petasos resolve {id} --done RESULT\n  petasos resolve {id} --not-done")
        }
    };
    format!("{}\n  {commands}", heading(pending))
}

/// Asks whoever is at the terminal, and says whether anything was decided.
pub async fn ask_here(runtime: &Runtime, pending: &[Pending]) -> Result<bool> {
    if !(std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
        return Ok(false);
    }
    let mut has_decided = false;
    for pending in pending {
        print::note(heading(pending));
        let Some(decision) = prompt_for(pending.kind()).await else { continue };
        match runtime.decide(pending.id(), decision).await {
            Err(error) if error.kind() == ErrorKind::Conflict => print::note(error),
            other => drop(other?),
        }
        has_decided = true;
    }
    Ok(has_decided)
}

fn heading(pending: &Pending) -> String {
    let title = match pending.kind() {
        PendingKind::Approval => "Approval needed",
        PendingKind::Question => "A question",
        PendingKind::UnknownOutcome => "Unknown outcome",
    };
    // Indented, so that no line of a model's can pass for one of ours.
    format!("{title}: {}", pending.summary().replace('\n', "\n  | "))
}

/// `None` leaves it for later.
async fn prompt_for(kind: PendingKind) -> Option<Decision> {
    Some(match kind {
        PendingKind::Question => Decision::Answer(
            read_line("Your answer (Enter for later): ").await.filter(|it| !it.is_empty())?,
        ),
        PendingKind::Approval if yes_or_no("Approve?").await? => Decision::Approve,
        PendingKind::Approval => Decision::Reject(read_line("Why not? ").await.unwrap_or_default()),
        PendingKind::UnknownOutcome if yes_or_no("Did it happen?").await? => {
            Decision::Done(read_line("Its result: ").await?)
        }
        PendingKind::UnknownOutcome => Decision::NotDone,
    })
}

async fn yes_or_no(question: &str) -> Option<bool> {
    loop {
        match read_line(&format!("{question} [y/n, Enter for later] "))
            .await?
            .to_lowercase()
            .as_str()
        {
            "y" | "yes" => return Some(true),
            "n" | "no" => return Some(false),
            "" => return None,
            _ => {}
        }
    }
}

/// `None` at the end of the input, and at Ctrl-C.
async fn read_line(prompt: &str) -> Option<String> {
    let prompt = prompt.to_string();
    let read = move || {
        // The prompt goes to the terminal itself, since standard output may be the run's result.
        let config = rustyline::Config::builder().behavior(rustyline::Behavior::PreferTerm).build();
        rustyline::DefaultEditor::with_config(config).ok()?.readline(&prompt).ok()
    };
    tokio::task::spawn_blocking(read).await.ok()?.map(|line| line.trim().to_string())
}
