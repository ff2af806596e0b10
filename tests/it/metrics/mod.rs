//! Metrics, logs and traces, and the dashboards and alerts that read them.

mod logs;
pub mod page;
pub mod prometheus;
#[cfg(feature = "otel")]
mod traces;

use serde_json::json;

use crate::support::{
    project::Project,
    provider::{Answer, Provider},
};

/// What no label, log or span may hold.
const PRIVATE: [&str; 3] = ["customer-words", "model-words", "test-key"];
const RUN: [&str; 6] = ["run", "shop.yaml", "--run-id", "order-17", "-i", "text=customer-words"];

/// A lead that meets a dead model, calls a good, a failing and a made-up tool, and delegates. Each
/// of the three replies costs $0.0004.
fn shop(project: &Project, last_step: &str) -> Provider {
    let provider = Provider::start(|request| {
        let answer = match (&*request.model, request.task(), request.turn()) {
            ("dead", ..) => return Answer::failure(400, "no such model"),
            (_, "help", _) | (_, _, 1) => Answer::text("model-words"),
            _ => Answer::call("calculator", json!({"a": 1, "b": 2, "operation": "add"}))
                .and_call("broken", json!({}))
                .and_call("model-words", json!({}))
                .and_call("delegate_task", json!({"tasks": [{"agent": "helper", "goal": "help"}]})),
        };
        answer.tokens(100, 10).cached(40)
    });
    let model = format!(
        "base_url: '{}', api_key: test-key, price: {{input: 3, output: 10}}",
        provider.url()
    );
    let workflow = format!(
        "
inputs: {{text: string}}
budget: {{cost_usd: 5}}
models:
  default: {{model: m, {model}}}
  dead: {{model: dead, fallback: [default], {model}}}
tools:
  broken: {{run: exit 1}}
agents:
  lead: {{tools: [calculator, broken], delegates: [helper]}}
  helper: {{model: dead}}
steps:
  work: {{agent: lead, prompt: '{{{{ inputs.text }}}}'}}
  last: {{needs: work, run: '{last_step}'}}
"
    );
    project.write("shop.yaml", workflow);
    provider
}

#[track_caller]
fn assert_holds_nothing_private(text: &str) {
    for private in PRIVATE {
        assert!(!text.contains(private), "{private} in {text}");
    }
}
