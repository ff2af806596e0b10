//! Checking an answer, by a command or by another role.

use serde_json::{Value, json};

use super::{
    command::Command,
    log::CommandLog,
    step::{Place, Stop, completed},
};
use crate::{
    actors::{conversation::Brief, run::converse},
    tool::Cause,
    types::{Effect, User},
    workflow::{Check, CommandLine, Judge, Shape, Template},
};

/// The position of the first check that refuses `answer`, and what it said.
pub async fn first_refusal(
    place: &Place<'_>,
    checks: &[Check],
    answer: &Value,
    round: u32,
) -> Result<Option<(usize, String)>, Stop> {
    let answer = answer.as_str().map_or_else(|| answer.to_string(), String::from);
    for (position, check) in checks.iter().enumerate() {
        let scope = place.scope.child(format!("check.{round}.{position}"));
        let place = Place { scope, variables: place.variables.clone(), ..*place };
        let refusal = match &check.judge {
            Judge::Command(line) => by_command(&place, line, &answer).await?,
            Judge::Agent { agent, prompt } => {
                by_agent(&place, agent.as_deref(), prompt, &answer).await?
            }
        };
        if let Some(said) = refusal {
            return Ok(Some((position, said)));
        }
    }
    Ok(None)
}

/// It records nothing, so after a crash it simply runs again.
async fn by_command(
    place: &Place<'_>,
    line: &CommandLine,
    answer: &str,
) -> Result<Option<String>, Stop> {
    let call = Command::new(place, line, answer.into(), None, Effect::Idempotent)
        .call_at(place, &CommandLog::default())?;
    place.run.sync().await?;
    match call.invoke().await? {
        Ok(_) => Ok(None),
        Err(failure) if failure.cause == Cause::Refused => {
            Err(format!("its check: {}", failure.message).into())
        }
        Err(failure) => Ok(Some(failure.message)),
    }
}

async fn by_agent(
    place: &Place<'_>,
    agent: Option<&str>,
    prompt: &Template,
    answer: &str,
) -> Result<Option<String>, Stop> {
    let Place { run, frame, scope, .. } = place;
    let text = format!("{}\n\nThe answer to judge:\n{answer}", prompt.render(&place.variables)?);
    let task = User { text: text.into(), images: Vec::new() };
    let verdict = Shape::from_schema(json!({
        "type": "object",
        "properties": {"pass": {"type": "boolean"}, "feedback": {"type": "string"}},
        "required": ["pass"],
    }))?;
    let brief = Brief {
        output: Some(verdict),
        attempt: run.attempt,
        ..Brief::new(
            scope.clone(),
            frame.team.clone(),
            frame.team.role(agent)?,
            task,
            place.variables.clone(),
        )
    };
    let verdict = completed(converse(run, brief).await?.ending.within("its check"))?;
    let feedback = verdict["feedback"].as_str().filter(|text| !text.trim().is_empty());
    Ok((verdict["pass"] != true).then(|| feedback.unwrap_or("The judge gave no reason.").into()))
}
