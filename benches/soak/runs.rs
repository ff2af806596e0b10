//! The runs, and the checks that nothing of them was lost or repeated.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{Write, stdout},
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use petasos::{Effect, Outcome, Runtime, Status, Tool, Workflow};
use serde_json::Value;

use crate::{
    Failure, gauges, panics,
    script::{HELPERS, PAGES},
    support::kit::any_arguments,
};

const AT_ONCE: usize = 200;
const ROUNDS: u64 = 10;
const MOST_RESUMES: u64 = 20;
/// Every effect appends its name to this file.
const DEEDS: &str = "deeds";

static RESUMES: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
pub async fn all(runs: u64) -> Result<(), Failure> {
    panics::begin()?;
    let workflow = Workflow::parse_with(include_str!("flow.yaml"), tools())?;
    let runtime = Runtime::new().await?;
    let (each, mut effects, mut in_doubt) = (runs.div_ceil(ROUNDS), 0, 0);
    writeln!(stdout(), "{}", gauges::HEADING)?;
    for round in 0..ROUNDS {
        File::create(DEEDS)?;
        let numbers = stream::iter(round * each..(round + 1) * each);
        let claims = numbers.map(|number| run(&runtime, &workflow, number));
        let claims: Vec<Claim> = claims.buffer_unordered(AT_ONCE).try_concat().await?;
        check_effects(&claims)?;
        effects += claims.len();
        in_doubt += claims.iter().filter(|claim| !claim.is_done).count();
        // Lets the actors of the last runs finish stopping.
        tokio::time::sleep(Duration::from_secs(1)).await;
        writeln!(stdout(), "{}", gauges::line((round + 1) * each)?)?;
    }
    let [panics, resumes] = [&panics::INJECTED, &RESUMES].map(|it| it.load(Ordering::Relaxed));
    writeln!(stdout(), "Every run completed, through {panics} panics and {resumes} resumes.")?;
    Ok(writeln!(
        stdout(),
        "{effects} effects: none twice, none lost, {in_doubt} reported as failed."
    )?)
}

/// What a run's output says of one effect.
struct Claim {
    deed: String,
    is_done: bool,
}

async fn run(runtime: &Runtime, workflow: &Workflow, number: u64) -> Result<Vec<Claim>, Failure> {
    let kind = ["delegate", "read", "command"][number as usize % 3];
    let outcome = complete(runtime, workflow, format!("{kind} {number}")).await?;
    let text = outcome.text();
    let claim = |deed: String| Claim { is_done: text.contains(&format!("did {deed}")), deed };
    let is_whole = match kind {
        "delegate" => outcome.state("count") == Some(&Value::from(HELPERS)),
        "read" => text.ends_with(&format!("read {PAGES}")),
        _ => text.contains("did ") || text.contains("ERROR:"),
    };
    // A helper that every model has failed is reported to its lead, and may not have counted.
    if !is_whole && !text.contains(r#""status":"failed""#) {
        return Err(format!("run {number} lost something: {outcome:?}").into());
    }
    Ok(match kind {
        "delegate" => (0..HELPERS).map(|helper| claim(format!("{number}.{helper}"))).collect(),
        "command" => vec![claim(number.to_string())],
        _ => Vec::new(),
    })
}

/// A run fails if every model fails one request, or if its own actor panics. It is then resumed.
async fn complete(
    runtime: &Runtime,
    workflow: &Workflow,
    task: String,
) -> Result<Outcome, Failure> {
    let job = workflow.job().id(&task).input("task", task.as_str());
    let mut last = String::new();
    for _ in 0..MOST_RESUMES {
        last = match runtime.run(job.clone()).await {
            Ok(outcome) if outcome.status() == Status::Completed => return Ok(outcome),
            other => format!("{other:?}"),
        };
        RESUMES.fetch_add(1, Ordering::Relaxed);
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Err(format!("`{task}` never completed: {last}").into())
}

fn check_effects(claims: &[Claim]) -> Result<(), Failure> {
    let (file, mut done) = (fs::read_to_string(DEEDS)?, HashSet::new());
    if let Some(deed) = file.lines().find(|deed| !done.insert(*deed)) {
        return Err(format!("the effect {deed} ran twice").into());
    }
    match claims.iter().find(|claim| claim.is_done != done.contains(claim.deed.as_str())) {
        Some(Claim { deed, is_done: true }) => Err(format!("the effect {deed} was lost").into()),
        _ => Ok(()),
    }
}

fn tools() -> [Tool; 2] {
    let page = any_arguments("page", |arguments| {
        panics::perhaps();
        format!("page {} {}", arguments["n"], "lorem ipsum ".repeat(200))
    });
    let stamp = any_arguments("stamp", |arguments| {
        let deed = arguments["deed"].as_str().unwrap_or_default();
        let file = File::options().append(true).open(DEEDS);
        let written = file.and_then(|mut file| file.write_all(format!("{deed}\n").as_bytes()));
        panics::perhaps();
        written.map_or_else(|why| why.to_string(), |()| format!("did {deed}"))
    });
    [page.effect(Effect::ReadOnly), stamp]
}
