//! A `prompt` step: one conversation, sent back to work for as long as its checks allow.

use serde_json::Value;

use super::{
    check,
    log::StepLog,
    step::{Place, Stop, completed},
};
use crate::{
    actors::{
        conversation::{Brief, Earlier},
        run::converse,
    },
    tool::attachment,
    types::{Ending, Record, Status, User, clip, legal_tool_name},
    workflow::PromptStep,
};

const QUOTED_CHARS: usize = 2_000;

pub async fn run(place: &Place<'_>, step: &PromptStep, log: &mut StepLog) -> Result<Value, Stop> {
    let Place { run, frame, .. } = place;
    let role = frame.team.role(step.agent.as_deref())?;
    let scope = place.scope.child(legal_tool_name(&role.name));
    let task =
        if run.journal.has_records(&scope) { User::default() } else { task(place, step).await? };
    loop {
        let brief = Brief {
            output: step.output.clone(),
            earlier: Earlier::Thread(format!("{}/{}", run.start.name, place.scope)),
            attempt: run.attempt,
            rework: log.rework.clone(),
            ..Brief::new(
                scope.clone(),
                frame.team.clone(),
                role.clone(),
                task.clone(),
                place.variables.clone(),
            )
        };
        let answer = completed(converse(run, brief).await?.ending)?;
        let round = log.rework.as_ref().map_or(0, |(count, _)| *count);
        let (check, said) = match check::first_refusal(place, &step.checks, &answer, round).await {
            Ok(None) => return Ok(answer),
            Ok(Some(refusal)) => refusal,
            Err(Stop::Ended(ending)) if ending.status == Status::Exhausted => {
                return Err(Stop::Ended(Ending { output: answer, ..ending }));
            }
            Err(stop) => return Err(stop),
        };
        let retries = step.checks[check].retries;
        if log.refusals.iter().filter(|refuser| **refuser == check).count() >= retries as usize {
            return Err(format!(
                "its check still failed after {retries} retries: {}",
                clip(&said, QUOTED_CHARS)
            )
            .into());
        }
        let feedback = format!(
            "Your answer did not pass a check:\n{said}\n\nMend that, and answer again in full."
        );
        place.record(log, Record::CheckFailed { check, feedback: feedback.into() });
    }
}

async fn task(place: &Place<'_>, step: &PromptStep) -> Result<User, Stop> {
    let mut paths = Vec::new();
    for entry in &step.attach {
        match entry.render(&place.variables)? {
            Value::Array(many) => paths.extend(many),
            one => paths.push(one),
        }
    }
    let path = |value: &Value| {
        value.as_str().map(String::from).ok_or(format!("`attach` needs paths, and has {value}"))
    };
    let paths =
        paths.iter().filter(|value| !value.is_null()).map(path).collect::<Result<Vec<_>, _>>()?;
    let prompt = step.prompt.render(&place.variables)?;
    Ok(attachment::attach(prompt, paths, &place.run.workspace).await?)
}
