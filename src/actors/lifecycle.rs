//! A run from its launch to its last record: the work, what can cut it short, and the tidying up.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;

use super::{
    CANCELLATIONS, Finished, Work,
    call::{self, panic_text},
    context::{Paused, RunContext},
    conversation::{Brief, Conclusion},
    run::{RunMessage, converse},
    steps::{self, Frame},
};
use crate::{
    store::Listing,
    telemetry,
    types::{Ending, Obstacle, Record, Result, Scope, Status, legal_tool_name},
    workflow::Variables,
};

const LOOK_FOR_DECISIONS_EVERY: Duration = Duration::from_millis(200);
/// A Rust tool that blocks its thread cannot be stopped, and must not keep the run from ending.
const LONGEST_WAIT_FOR_ACTORS: Duration = Duration::from_secs(2);
/// A kill loses count of at most one such part of a budget of time.
const TICKS_IN_A_BUDGET: u32 = 100;
const SHORTEST_TICK: Duration = Duration::from_millis(100);

pub async fn run(run: &Arc<RunContext>, work: Work) -> Finished {
    let _active = telemetry::runs::ActiveRun::of(&run.start.name);
    let concluded = tokio::select! {
        biased;
        () = run.control.halted() => None,
        () = time_is_up(run) => None,
        worked = AssertUnwindSafe(work_until_paused(run, &work).boxed()).catch_unwind() => match worked {
            Ok(conclusion) => conclusion.ok(),
            Err(panic) => Some(Ending::failed(format!("Petasos panicked: {}", panic_text(&*panic))).into()),
        },
        () = deliver_decisions(run) => None,
    };
    let Conclusion { mut ending, messages } = match (run.control.halted_with(), concluded) {
        (Some(halt), _) => halt.into(),
        (None, Some(conclusion)) => conclusion,
        (None, None) => run.pause.get().cloned().unwrap_or(Ending::new(Status::Waiting)).into(),
    };
    if let (Status::Failed, Work::Steps(team)) = (ending.status, &work) {
        ending.output = team.definition.on_failure.clone().unwrap_or_default();
    }
    let _ = tokio::time::timeout(LONGEST_WAIT_FOR_ACTORS, run.tenancies.vacated()).await;
    let stored = stop(run, ending.clone()).boxed().await;
    let mut progress = run.journal.progress(Clone::clone);
    if let Err(error) = stored {
        // What the journal lacks has not happened, whatever this process saw.
        let output = if ending.status == Status::Failed {
            ending.output.clone()
        } else {
            Default::default()
        };
        progress.ending =
            Some(Ending { output, ..Ending::failed(error).because_of(Obstacle::Storage) });
    }
    let ending = progress.ending.as_ref().unwrap_or(&ending);
    telemetry::spans::ended(&run.span, ending.status);
    telemetry::runs::run_stopped(&run.start.name, ending, progress.worked(), progress.usage);
    Finished { progress, messages }
}

async fn work_until_paused(run: &Arc<RunContext>, work: &Work) -> Result<Conclusion, Paused> {
    run.desk.collect().await.map_err(|error| run.fail(error))?;
    loop {
        let began = run.desk.mark();
        if let Ok(conclusion) = perform(run, work).await {
            return Ok(conclusion);
        }
        run.desk.collect().await.map_err(|error| run.fail(error))?;
        if !run.desk.has_news(&Scope::default(), began) {
            return Err(Paused);
        }
    }
}

async fn perform(run: &Arc<RunContext>, work: &Work) -> Result<Conclusion, Paused> {
    let inputs = Variables::default().with("inputs", &run.start.inputs);
    let root = Scope::default();
    match work {
        Work::Steps(team) => {
            let frame = Frame { team: team.clone(), scope: root, inputs };
            steps::run_workflow(run, frame).await.map(Conclusion::from)
        }
        Work::Turn { team, role, task, earlier, output } => {
            steps::seed_state(run, team, &root);
            let scope = root.child(legal_tool_name(&role.name));
            let brief = Brief {
                earlier: earlier.clone(),
                output: output.clone(),
                attempt: run.attempt,
                ..Brief::new(scope, team.clone(), role.clone(), task.clone(), inputs)
            };
            converse(run, brief).await
        }
        Work::Code { team, code } => {
            call::run_code(run, team, code, inputs).boxed().await.map(Conclusion::from)
        }
    }
}

async fn time_is_up(run: &RunContext) {
    let Some(limit) = run.clock.limit else { return std::future::pending().await };
    let tick = (limit / TICKS_IN_A_BUDGET).max(SHORTEST_TICK);
    while let Some(left) = run.clock.left().filter(|left| !left.is_zero()) {
        tokio::time::sleep(left.min(tick)).await;
        run.journal.append(&Scope::default(), vec![Record::Ticked]);
    }
    run.control.halt(Ending::exhausted((), format!("the budget of {limit:?} of time is spent")));
}

/// Lets the parts that wait for a person go on while others are still working.
async fn deliver_decisions(run: &RunContext) {
    run.desk.has_asked().await;
    let mut delivered = run.desk.mark();
    loop {
        tokio::time::sleep(LOOK_FOR_DECISIONS_EVERY).await;
        if let Err(error) = run.desk.collect().boxed().await {
            run.fail(error);
            return;
        }
        let mark = run.desk.mark();
        if std::mem::replace(&mut delivered, mark) != mark {
            let _ = run.actor.cast(RunMessage::Wake);
        }
    }
}

async fn stop(run: &RunContext, ending: Ending) -> Result<()> {
    let (keyed, status) = (&*run.workspace.keyed, ending.status);
    run.journal.append(&Scope::default(), vec![Record::RunStopped(Box::new(ending))]);
    // The list of runs, the pending decisions and a request to cancel only point at the journal,
    // so failing to tidy them changes nothing about the run.
    let _ = run.desk.withdraw_settled().await;
    if status == Status::Cancelled {
        let _ = keyed.remove(CANCELLATIONS, run.id.as_str()).await;
    }
    let listing = run.journal.progress(|progress| Listing::of(&run.id, progress));
    let list = async {
        if let Some(listing) = listing {
            let _ = listing.save(keyed).await;
        }
    };
    let release = async { run.journal.release().await };
    tokio::join!(biased; list, release).1
}
