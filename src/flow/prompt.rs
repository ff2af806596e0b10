//! A `prompt` step: one conversation, sent back to work for as long as its checks allow.
//!
//! If its agent works in a copy, the merge of that copy is its last check.

use serde_json::{Value, json};

use super::{
    context::{Move, StepContext},
    task::{CommandTask, ConversationTask, Task, TaskResult},
};
use crate::{
    agent::{check_feedback, check_given_up},
    types::{Effect, Ending, MAX_CONFLICTS, MergeResult, Record, Status, legal_tool_name},
    workflow::{Judge, PLAIN_AGENT, PromptStep, Schema, Variables},
};

/// An answer, and the position of the check that is looking at it.
#[derive(Debug)]
pub struct Checking {
    answer: Value,
    check: usize,
}

enum Verdict {
    Passed,
    Refused(String),
    /// The check itself did not complete.
    Missing(Ending),
}

pub fn advance(
    context: &StepContext<'_>,
    step: &PromptStep,
    checking: &mut Option<Checking>,
    result: Option<TaskResult>,
) -> Result<Move, String> {
    let next = match (checking.take(), result) {
        (None, Some(TaskResult::Ended(ending))) if ending.status == Status::Completed => {
            let check = if context.state.is_merging { step.checks.len() } else { 0 };
            Checking { answer: ending.output, check }
        }
        (None, Some(TaskResult::Ended(ending))) => return Ok(Move::End(ending)),
        (None, _) => return converse(context, step),
        (Some(current), None) => current,
        (Some(Checking { answer, check }), Some(TaskResult::Merge(result))) => {
            return after_merge(context, answer, check, result);
        }
        (Some(Checking { answer, check }), Some(result)) => match verdict(result) {
            Verdict::Passed => Checking { answer, check: check + 1 },
            Verdict::Refused(said) => return send_back(context, step, check, &said),
            Verdict::Missing(ending) => {
                return Ok(Move::End(Ending { output: answer, ..ending.within("its check") }));
            }
        },
    };
    if next.check < step.checks.len() {
        return start_check(context, step, checking.insert(next));
    }
    if context.view.copy_of(context.scope).is_none() {
        return Ok(Move::complete(next.answer));
    }
    *checking = Some(next);
    Ok(Move::start(context.scope, Task::Merge))
}

fn after_merge(
    context: &StepContext<'_>,
    answer: Value,
    check: usize,
    result: MergeResult,
) -> Result<Move, String> {
    let conflicts = context.state.refusals_by(check);
    match result {
        MergeResult::Done => Ok(Move::complete(answer)),
        MergeResult::Conflict { advice, .. } if conflicts < MAX_CONFLICTS => {
            Ok(Move::Record(Record::CheckFailed { check, feedback: advice.into() }))
        }
        MergeResult::Conflict { files, .. } => Err(MergeResult::given_up(&files)),
        MergeResult::Failed(why) => Err(why),
    }
}

fn converse(context: &StepContext<'_>, step: &PromptStep) -> Result<Move, String> {
    let task = ConversationTask {
        model: step.model.clone(),
        attachments: attachments(step, context.variables)?,
        output: step.output.clone(),
        thread: Some(context.scope.clone()),
        rework: context.state.rework.clone(),
        ..conversation(context, &step.agent, step.prompt.render(context.variables)?)
    };
    let name = legal_tool_name(step.agent.as_deref().unwrap_or(PLAIN_AGENT));
    Ok(Move::start(
        &context.scope.child(context.state.of_this_start(&name)),
        Task::Conversation(task),
    ))
}

fn conversation(
    context: &StepContext<'_>,
    agent: &Option<String>,
    prompt: String,
) -> ConversationTask {
    ConversationTask {
        instance: context.instance.clone(),
        agent: agent.clone(),
        model: None,
        prompt,
        attachments: Vec::new(),
        variables: context.variables.clone(),
        output: None,
        thread: None,
        rework: None,
    }
}

pub fn attachments(step: &PromptStep, variables: &Variables) -> Result<Vec<String>, String> {
    let mut paths = Vec::new();
    for entry in &step.attach {
        match entry.render(variables)? {
            Value::Array(many) => paths.extend(many),
            one => paths.push(one),
        }
    }
    let path = |value: &Value| {
        value.as_str().map(String::from).ok_or(format!("`attach` needs paths, and has {value}"))
    };
    paths.iter().filter(|value| !value.is_null()).map(path).collect()
}

fn start_check(
    context: &StepContext<'_>,
    step: &PromptStep,
    Checking { answer, check }: &Checking,
) -> Result<Move, String> {
    let answer = answer.as_str().map_or_else(|| answer.to_string(), String::from);
    let task = match &step.checks[*check].judge {
        Judge::Command(line) => Task::Command(CommandTask {
            instance: context.instance.clone(),
            name: context.command_name(),
            line: line.clone(),
            stdin: answer,
            env: None,
            variables: context.variables.clone(),
            effect: Effect::Idempotent,
            call: None,
        }),
        Judge::Agent { agent, prompt } => {
            let prompt = prompt.render(context.variables)?;
            let prompt = format!("{prompt}\n\nThe answer to judge:\n{answer}");
            let output = Some(Schema::from_schema(json!({
                "type": "object",
                "properties": {"pass": {"type": "boolean"}, "feedback": {"type": "string"}},
                "required": ["pass"],
            }))?);
            Task::Conversation(ConversationTask { output, ..conversation(context, agent, prompt) })
        }
    };
    let round = context.state.rework.as_ref().map_or(0, |(count, _)| *count);
    let name = context.state.of_this_start(&format!("check.{round}.{check}"));
    Ok(Move::start(&context.scope.child(name), task))
}

fn verdict(result: TaskResult) -> Verdict {
    match result {
        TaskResult::Called(end) if end.result.is_ok() => Verdict::Passed,
        TaskResult::Called(end) if end.was_refused => {
            Verdict::Missing(Ending::failed(end.result.cause()))
        }
        TaskResult::Called(end) => Verdict::Refused(end.result.cause()),
        TaskResult::Ended(ending) if ending.status != Status::Completed => Verdict::Missing(ending),
        TaskResult::Ended(ending) if ending.output["pass"] == true => Verdict::Passed,
        TaskResult::Ended(Ending { output, .. }) => {
            let feedback = output["feedback"].as_str().filter(|text| !text.trim().is_empty());
            Verdict::Refused(feedback.unwrap_or("The judge gave no reason.").into())
        }
        TaskResult::Decided(_)
        | TaskResult::Merge(_)
        | TaskResult::Copied(_)
        | TaskResult::Elapsed => Verdict::Missing(Ending::failed("it gave no verdict")),
    }
}

fn send_back(
    context: &StepContext<'_>,
    step: &PromptStep,
    check: usize,
    said: &str,
) -> Result<Move, String> {
    let retries = step.checks[check].retries;
    let refusals = context.state.refusals_by(check);
    if refusals >= retries as usize {
        return Err(check_given_up(said, retries));
    }
    Ok(Move::Record(Record::CheckFailed { check, feedback: check_feedback(said).into() }))
}
