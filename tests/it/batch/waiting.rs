//! Rows that wait for a person.

use serde_json::json;

use super::{Rig, echoes, gate, logs_then_echoes};
use crate::support::project::wait_for;

fn approve_first_row(rig: &Rig) {
    let run = rig.column("run_id")[0].as_str().unwrap().to_string();
    rig.project.petasos(&["approve", "--run", &run]).exits(0);
}

#[test]
fn a_waiting_row_holds_up_no_other_and_goes_on_at_the_next_start() {
    let mut rig = Rig::new(4, logs_then_echoes);
    rig.flow["tools"]["log"]["approve_if"] = json!("args.n == 1");
    for _ in 0..2 {
        let summary = rig.batch(&["--concurrency", "1"]).exits(3).json();
        assert_eq!((&summary["completed"], &summary["waiting"]), (&json!(3), &json!(1)));
    }
    approve_first_row(&rig);
    rig.batch(&[]).exits(0);
    assert_eq!((rig.column("output"), rig.paid()), (echoes(1..=4), 8));
}

#[test]
fn a_decision_reaches_its_row_while_the_batch_runs() {
    let (gate, held) = gate();
    let mut rig = Rig::new(2, move |request| {
        if request.task() == "2" {
            held.pass();
        }
        logs_then_echoes(request)
    });
    rig.flow["tools"]["log"]["approve_if"] = json!("args.n == 1");
    let process = rig.start(&[]);
    wait_for(|| rig.project.lines("out.jsonl").len() == 1);
    approve_first_row(&rig);
    wait_for(|| rig.project.lines("log") == ["1"]);
    gate.open();
    process.wait().exits(0);
    assert_eq!(rig.column("output"), echoes(1..=2));
}

#[test]
fn a_row_that_was_resumed_alone_is_not_run_again() {
    let mut rig = Rig::new(1, logs_then_echoes);
    rig.flow["tools"]["log"]["approve_if"] = json!(true);
    rig.batch(&[]).exits(3);
    approve_first_row(&rig);
    rig.project.petasos(&["resume", rig.column("run_id")[0].as_str().unwrap()]).exits(0);
    assert_eq!(rig.batch(&[]).exits(0).json()["usage"]["iterations"], 2);
    assert_eq!(rig.paid(), 2);
}

#[test]
fn restarting_withdraws_what_the_old_rows_waited_for() {
    let mut rig = Rig::new(2, logs_then_echoes);
    rig.flow["tools"]["log"]["approve_if"] = json!(true);
    rig.batch(&[]).exits(3);
    rig.batch(&["--restart"]).exits(3);
    let pending = rig.project.petasos(&["pending", "--json"]).exits(0).json();
    assert_eq!(pending.as_array().unwrap().len(), 2);
}

#[test]
fn a_cancelled_row_stays_so_and_no_retry_is_advised() {
    let mut rig = Rig::new(1, logs_then_echoes);
    rig.flow["tools"]["log"]["approve_if"] = json!(true);
    rig.batch(&[]).exits(3);
    rig.project.petasos(&["cancel", rig.column("run_id")[0].as_str().unwrap()]).exits(0);
    let said = rig.batch(&["--retry-failed"]).exits(5).err;
    assert!(said.contains("1 cancelled row") && !said.contains("--retry-failed"), "{said}");
    assert_eq!((rig.column("status"), rig.paid()), (vec![json!("cancelled")], 1));
}
