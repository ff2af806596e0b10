//! Signals and cancellation.

use std::time::Duration;

use serde_json::json;

use super::Stage;
use crate::support::{
    project::{is_alive, wait_for},
    provider::{Answer, Provider},
};

#[test]
fn a_signal_ends_the_tools_process_and_says_how_to_resume() {
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let stage = Stage::new(json!({"effect": "idempotent"}));
        let run = stage.start_held(&["run", "flow.yaml", "--run-id", "r"]);
        let mut tool = None;
        wait_for(|| {
            tool = stage.project.lines("held").pop();
            tool.is_some()
        });

        run.signal(signal);

        assert!(run.wait().exits(code).err.contains("petasos resume r"));
        wait_for(|| !is_alive(tool.as_ref().unwrap()));
        assert_eq!(stage.json(&["runs"], 0)[0]["status"], "interrupted");
        stage.release();
        assert_eq!(stage.json(&["resume", "r"], 0)["output"], "acted");
    }
}

#[test]
fn a_signal_interrupts_a_request_and_only_that_one_is_sent_again() {
    let provider = Provider::in_order([
        Answer::call("act", json!({"cents": 1})),
        Answer::text("Never heard.").after(Duration::from_secs(600)),
        Answer::text("Heard."),
    ]);
    let stage = Stage::with(provider, json!({}));
    let run = stage.project.start(&["run", "flow.yaml", "--run-id", "r"]);
    wait_for(|| stage.provider.requests().len() == 2);

    run.signal("INT");
    run.wait().exits(130);

    assert_eq!(stage.json(&["resume", "r"], 0)["output"], "Heard.");
    let requests = stage.provider.requests();
    assert_eq!((&requests[1].body, stage.deeds().len()), (&requests[2].body, 1));
}

#[test]
fn a_live_run_is_refused_to_others_who_may_only_cancel_it() {
    let stage = Stage::new(json!({}));
    let run = stage.start_held(&["run", "flow.yaml", "--run-id", "r", "--json"]);

    assert!(stage.project.petasos(&["resume", "r"]).exits(2).err.contains("is running"));
    stage.project.petasos(&["cancel", "r"]).exits(0);

    assert_eq!(run.wait().exits(1).json()["status"], "cancelled");
    assert_eq!(stage.json(&["resume", "r"], 1)["status"], "cancelled");
}

#[test]
fn cancelling_a_waiting_run_withdraws_its_question() {
    let stage = Stage::new(json!({"approve_if": true}));
    stage.json(&["run", "flow.yaml", "--run-id", "r"], 3);

    stage.project.petasos(&["cancel", "r"]).exits(0);

    assert_eq!(stage.json(&["pending"], 0), json!([]));
    assert_eq!(stage.json(&["runs"], 0)[0]["status"], "cancelled");
}
