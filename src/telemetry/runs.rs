//! The metrics of runs, conversations and tool calls. No label holds an id or a user's text.

use std::time::Duration;

use metrics::{counter, histogram};

use crate::types::{Status, Verdict};

pub fn run_stopped(workflow: &str, status: Status, worked: Duration, iterations: u64) {
    let workflow = workflow.to_string();
    counter!("petasos_runs_total", "workflow" => workflow.clone(), "status" => status.as_str())
        .increment(1);
    if status.is_finished() {
        histogram!("petasos_run_duration_seconds", "workflow" => workflow.clone()).record(worked);
        histogram!("petasos_run_iterations", "workflow" => workflow).record(iterations as f64);
    }
}

/// `tool` is a tool that exists. A name that a model invented is counted as `unknown`.
pub fn call_ended(tool: &str, verdict: Verdict, took: Option<Duration>) {
    let outcome = match verdict {
        Verdict::Ok => "ok",
        Verdict::Invalid => "invalid",
        Verdict::Conflict => "conflict",
        Verdict::Failed => "error",
    };
    counter!("petasos_tool_calls_total", "tool" => tool.to_string(), "outcome" => outcome)
        .increment(1);
    if let Some(took) = took {
        histogram!("petasos_tool_duration_seconds", "tool" => tool.to_string()).record(took);
    }
    if verdict == Verdict::Conflict {
        counter!("petasos_state_conflicts_total", "tool" => tool.to_string()).increment(1);
    }
}

pub fn compressed(method: &'static str) {
    counter!("petasos_compressions_total", "method" => method).increment(1);
}

pub fn conversation_restarted() {
    counter!("petasos_actor_restarts_total", "actor" => "conversation").increment(1);
}
