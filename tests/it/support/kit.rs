//! Small tools, agents and histories that many tests need.

use std::sync::Arc;

use parking_lot::Mutex;
use petasos::{
    Agent, Decision, Effect, Model, Outcome, Reply, Runtime, Status, Tool, testing::scripted,
};
use serde_json::{Value, json};

/// What tools have done, in order.
#[derive(Clone, Default)]
pub struct Deeds(Arc<Mutex<Vec<Value>>>);

impl Deeds {
    /// An unsafe tool that notes its arguments and returns `ok`.
    pub fn tool(&self, name: &str) -> Tool {
        let deeds = self.clone();
        any_arguments(name, move |arguments| {
            deeds.push(arguments);
            "ok".into()
        })
    }

    pub fn push(&self, deed: impl Into<Value>) {
        self.0.lock().push(deed.into());
    }

    pub fn all(&self) -> Vec<Value> {
        self.0.lock().clone()
    }
}

pub fn any_arguments(name: &str, run: impl Fn(Value) -> String + Send + Sync + 'static) -> Tool {
    Tool::with_schema(name, "A tool.", json!({"type": "object"}), move |arguments: Value, _| {
        std::future::ready(Ok(run(arguments)))
    })
}

/// A read-only tool, `page`, whose result for `{"n": 3}` begins with `page 3` and has `bytes` bytes.
pub fn pages(bytes: usize) -> Tool {
    let page = move |arguments: Value| {
        let heading = format!("page {} ", arguments["n"]);
        heading.chars().chain("lorem ipsum ".chars().cycle()).take(bytes).collect()
    };
    any_arguments("page", page).effect(Effect::ReadOnly)
}

/// The number of the page that `result` is; 0 for any other text.
pub fn page_number(result: &str) -> u64 {
    let number = result.strip_prefix("page ").and_then(|rest| rest.split(' ').next());
    number.and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// Makes one call, and answers with its result.
pub fn calling(tool: &str, arguments: Value) -> Model {
    let tool = tool.to_string();
    scripted(move |request| match request.turn() {
        0 => Reply::call(&tool, arguments.clone()),
        _ => Reply::text(request.last()),
    })
}

/// Calls `tool` with no arguments, and answers with its result.
pub fn user_of(tool: Tool) -> Agent {
    Agent::new("user").model(calling(tool.name(), json!({}))).tool(tool)
}

/// Approves the first thing that the run waits for.
pub async fn approve(runtime: &Runtime, outcome: &Outcome) {
    assert_eq!(outcome.status(), Status::Waiting, "{:?}", outcome.error());
    runtime.decide(outcome.pending()[0].id(), Decision::Approve).await.unwrap();
}

/// The arguments of a `delegate_task` call.
pub fn tasks(agent: &str, goals: impl IntoIterator<Item = impl Into<String>>) -> Value {
    let task = |goal: String| json!({"agent": agent, "goal": goal});
    json!({"tasks": goals.into_iter().map(|goal| task(goal.into())).collect::<Vec<_>>()})
}

/// The number that a `state_get` result or a conflict shows; 0 for null.
pub fn shown_count(result: &str) -> Option<u64> {
    let shown = &result[result.find(r#"{"value""#)?..];
    let shown: Value = serde_json::Deserializer::from_str(shown).into_iter().next()?.ok()?;
    Some(shown["value"].as_u64().unwrap_or(0))
}
