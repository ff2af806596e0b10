//! `delegate_task`: subagents that run together, each with a fresh history.

use std::time::Duration;

use futures_util::{FutureExt, future::BoxFuture};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    tool::{Assignment, CallContext, Failure, Tool, parse, spec},
    types::{CallResult, Effect, Ending, MAX_RESULT_CHARS, ToolSpec, clip},
};

pub const DELEGATE_TASK: &str = "delegate_task";

pub struct Delegate(ToolSpec);

#[derive(Deserialize)]
struct Arguments {
    tasks: Vec<Task>,
}

#[derive(Deserialize)]
struct Task {
    agent: String,
    goal: String,
    context: Option<String>,
}

impl Delegate {
    /// `delegates` are the names and descriptions of the agents that may be given work.
    pub fn new(delegates: &[(String, Option<String>)]) -> Self {
        let mut description = String::from(
            "Hand tasks to other agents, which run at the same time. Each sees only its own goal and \
             context. The agents:",
        );
        for (name, about) in delegates {
            description += &format!(
                "\n- {name}{}",
                about.as_ref().map(|it| format!(": {it}")).unwrap_or_default()
            );
        }
        let names: Vec<&String> = delegates.iter().map(|(name, _)| name).collect();
        let task = json!({
            "type": "object",
            "properties": {
                "agent": {"type": "string", "enum": names},
                "goal": {"type": "string", "minLength": 1},
                "context": {"type": ["string", "null"]},
            },
            "required": ["agent", "goal"],
        });
        let fields = json!({"tasks": {"type": "array", "items": task, "minItems": 1}});
        Self(spec(DELEGATE_TASK, &description, fields, &["tasks"]))
    }
}

impl Tool for Delegate {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    /// Called again, it finds the same children in the journal.
    fn effect(&self) -> Effect {
        Effect::Idempotent
    }

    fn default_timeout(&self) -> Option<Duration> {
        None
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        async move {
            let Arguments { tasks } = parse(arguments)?;
            let endings = context.host.delegate(tasks.iter().map(assign).collect()).await?;
            let whole = report(&tasks, &endings, usize::MAX);
            // Shortening each child alike keeps the list valid JSON, and every child in it.
            let each = MAX_RESULT_CHARS * 3 / 4 / tasks.len().max(1);
            let is_long = whole.chars().nth(MAX_RESULT_CHARS).is_some();
            let condensed = is_long.then(|| report(&tasks, &endings, each).into());
            Ok(CallResult { condensed, ..CallResult::ok(whole) })
        }
        .boxed()
    }
}

fn assign(task: &Task) -> Assignment {
    let goal = match task.context.as_deref().filter(|context| !context.trim().is_empty()) {
        Some(context) => format!("{}\n\nContext:\n{context}", task.goal),
        None => task.goal.clone(),
    };
    Assignment { team: None, agent: task.agent.clone(), goal, output: None }
}

fn report(tasks: &[Task], endings: &[Ending], chars_each: usize) -> String {
    let line = |(task, ending): (&Task, &Ending)| {
        let output = ending.output.as_str().map(|text| clip(text, chars_each));
        let error = ending.error.as_deref().map(|text| clip(text, chars_each));
        json!({"agent": task.agent, "status": ending.status, "output": output, "error": error})
    };
    Value::from_iter(tasks.iter().zip(endings).map(line)).to_string()
}
