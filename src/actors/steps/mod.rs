//! Running a workflow: each step as soon as its own needs have ended.
//!
//! A resumed run walks the graph from its beginning, and each step that has ended answers from the
//! journal.

mod check;
mod command;
mod log;
mod prompt;
mod step;

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{
    context::{Paused, RunContext},
    crew::Crew,
};
use crate::{
    state::Write,
    team::Team,
    types::{Ending, Scope, Status},
    workflow::{Definition, Schedule, Variables},
};

/// One workflow at work: the run's own, or one that a step uses.
pub struct Frame {
    pub team: Arc<Team>,
    pub scope: Scope,
    /// Holds `inputs`.
    pub inputs: Variables,
}

pub fn run_workflow(run: &Arc<RunContext>, frame: Frame) -> BoxFuture<'_, Result<Ending, Paused>> {
    async move { walk(run, &frame).await }.boxed()
}

/// Gives the workflow's `state` its first values, where no key of that name exists yet.
pub fn seed_state(run: &RunContext, team: &Team, scope: &Scope) {
    for (key, value) in &team.definition.state {
        let _ = run.state.put(
            Write { key, value: value.clone(), replaces: 0, id: "first", by: scope },
            &run.journal,
        );
    }
}

async fn walk(run: &Arc<RunContext>, frame: &Frame) -> Result<Ending, Paused> {
    let definition = &*frame.team.definition;
    seed_state(run, &frame.team, &frame.scope);
    let mut schedule = Schedule::new(definition);
    let mut endings = vec![Ending::new(Status::Pending); definition.steps.len()];
    let mut crew = Crew::new(&run.desk, usize::MAX);
    let mut setback: Option<Ending> = None;
    loop {
        for ready in schedule.take_ready() {
            let step = &definition.steps[ready.step];
            let place = Arc::new(step::Place {
                run,
                frame,
                step,
                scope: frame.scope.child(&step.name),
                variables: with_steps(frame, &endings, step.names.iter().copied()),
                is_skipped: ready.skip,
            });
            crew.add(ready.step, place.scope.clone(), move || {
                let place = place.clone();
                async move { place.run_step().await }.boxed()
            });
        }
        let Some((position, ending)) = crew.next().await else { break };
        let step = &definition.steps[position];
        if step::is_setback(&ending, step) {
            crew.wind_down();
            setback =
                step::worse(setback, ending.clone().within(format_args!("step `{}`", step.name)));
        } else {
            schedule.end(position, ending.status == Status::Skipped);
        }
        endings[position] = ending;
    }
    match setback {
        Some(failure) if failure.status == Status::Failed => {
            Ok(Ending { output: Value::Null, ..failure })
        }
        Some(exhausted) => {
            let output = output(run, frame, &endings).unwrap_or_else(|_| last_output(&endings));
            Ok(Ending { output, ..exhausted })
        }
        None if crew.has_paused() => Err(Paused),
        None => Ok(output(run, frame, &endings).map_or_else(Ending::failed, Ending::completed)),
    }
}

fn output(run: &RunContext, frame: &Frame, endings: &[Ending]) -> Result<Value, String> {
    let Definition { output: Some(template), .. } = &*frame.team.definition else {
        return Ok(last_output(endings));
    };
    template.render(
        &with_steps(frame, endings, 0..endings.len()).with("state", &run.state.at(u64::MAX)),
    )
}

fn last_output(endings: &[Ending]) -> Value {
    let has_output = |ending: &&Ending| match ending.status {
        Status::Completed => true,
        Status::Exhausted => !ending.output.is_null(),
        _ => false,
    };
    endings.iter().rfind(has_output).map(|ending| ending.output.clone()).unwrap_or_default()
}

fn with_steps(
    frame: &Frame,
    endings: &[Ending],
    positions: impl Iterator<Item = usize>,
) -> Variables {
    let describe = |position: usize| {
        let Ending { status, output, error, .. } = &endings[position];
        (
            &frame.team.definition.steps[position].name,
            json!({"output": output, "status": status, "error": error}),
        )
    };
    frame.inputs.clone().with("steps", &positions.map(describe).collect::<IndexMap<_, _>>())
}
