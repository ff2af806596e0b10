//! A `run` step. Its command is a call like any tool's, so it too never runs twice by accident.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};

use super::{
    log::{CommandLog, StepLog},
    step::{Place, Stop},
};
use crate::{
    actors::call::{Call, Caller},
    tool::{
        CallContext, Equipped, Failure, Tool,
        command::{Invocation, execute},
        spec,
    },
    types::{CallResult, Decision, Effect, PendingKind, Record, ToolSpec},
    workflow::{CommandLine, EnvBlock, RunStep, ToolDef},
};

pub async fn run(place: &Place<'_>, step: &RunStep, log: &mut StepLog) -> Result<Value, Stop> {
    if log.command.result.is_none()
        && log.command.has_had_its_effect
        && !step.effect.is_repeatable()
    {
        ask_before_repeating(place, log).await?;
    }
    let result = match &log.command.result {
        Some(result) => result.clone(),
        None => perform(place, step, &log.command).await?,
    };
    let text = result.text.plain();
    if !result.is_ok() {
        return Err(text.trim_start_matches("ERROR: ").to_string().into());
    }
    let text =
        text.strip_suffix('\n').map_or(&*text, |line| line.strip_suffix('\r').unwrap_or(line));
    match &step.output {
        Some(shape) => Ok(shape
            .read(text)
            .map_err(|why| format!("its output does not fit its type: {why}"))?),
        None => Ok(text.into()),
    }
}

async fn perform(place: &Place<'_>, step: &RunStep, log: &CommandLog) -> Result<CallResult, Stop> {
    let stdin = step.stdin.as_ref().map(|text| text.render(&place.variables)).transpose()?;
    let env = step.env.as_ref().map(|env| env.expand(&|name| std::env::var(name).ok()));
    let (stdin, env) = (stdin.unwrap_or_default(), env.transpose()?);
    let command = Command::new(place, &step.command, stdin, env, step.effect);
    Ok(match command.call_at(place, log)?.perform().await? {
        Record::CallEnded { result, .. } => *result,
        _ => CallResult::default(),
    })
}

/// Records the result that a person gives, unless they let the command run again.
async fn ask_before_repeating(place: &Place<'_>, log: &mut StepLog) -> Result<(), Stop> {
    let call = log.command.number;
    let summary = format!(
        "the step {} ran, but its output did not fit its type, and running it again may repeat its effect",
        place.scope
    );
    let topic = format!("repeat {call}");
    if let Decision::Done(result) = place.ask(&topic, PendingKind::UnknownOutcome, summary).await? {
        let result = Box::new(CallResult::ok(result));
        place.record(log, Record::CallEnded { call, tool: name_at(place), result });
    }
    Ok(())
}

/// What a step's command is called where tools have their names. No tool's name holds a space.
fn name_at(place: &Place<'_>) -> String {
    format!("step {}", place.step.name)
}

/// A step's or a check's command, as a tool.
pub struct Command {
    spec: ToolSpec,
    line: CommandLine,
    stdin: String,
    env: Option<EnvBlock>,
    effect: Effect,
}

impl Command {
    pub fn new(
        place: &Place<'_>,
        line: &CommandLine,
        stdin: String,
        env: Option<EnvBlock>,
        effect: Effect,
    ) -> Self {
        Self {
            spec: spec(&name_at(place), "", json!({}), &[]),
            line: line.clone(),
            stdin,
            env,
            effect,
        }
    }

    pub fn call_at(self, place: &Place<'_>, log: &CommandLog) -> crate::types::Result<Call> {
        let (scope, team, variables) =
            (place.scope.clone(), place.frame.team.clone(), place.variables.clone());
        Ok(Call {
            run: place.run.clone(),
            caller: Caller::Step { scope, team, variables },
            number: log.number,
            id: String::new(),
            starts: log.starts,
            tool: Arc::new(Equipped::new(
                Arc::new(self),
                &ToolDef { retries: Some(0), ..ToolDef::default() },
            )?),
            arguments: Arc::new(json!({})),
            seen: Arc::default(),
        })
    }
}

impl Tool for Command {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    /// The step has its own.
    fn default_timeout(&self) -> Option<Duration> {
        None
    }

    fn call<'a>(
        &'a self,
        _: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        let invocation = Invocation {
            line: &self.line,
            variables: &context.variables,
            stdin: self.stdin.clone().into_bytes(),
            env: self.env.as_ref(),
            no_effect_exits: &[],
        };
        execute(invocation, context).map(|output| output.map(CallResult::ok)).boxed()
    }
}
