//! Rows that wait for a person, a signal or a timer.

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

#[test]
fn prune_keeps_a_row_that_ended_alone_until_its_batch_knows() {
    let mut rig = Rig::new(1, logs_then_echoes);
    rig.flow["tools"]["log"]["approve_if"] = json!(true);
    rig.batch(&[]).exits(3);
    approve_first_row(&rig);
    rig.project.petasos(&["resume", rig.column("run_id")[0].as_str().unwrap()]).exits(0);
    let prune = || rig.project.petasos(&["prune", "--older-than", "0s"]).exits(0).err;

    assert!(prune().contains("Deleted 0 runs"));
    rig.batch(&[]).exits(0);
    assert!(prune().contains("Deleted 1 run"));
    rig.batch(&[]).exits(0);

    assert_eq!((rig.column("output"), rig.paid()), (echoes([1]), 2));
}

#[test]
fn a_batch_sleeps_through_timers_whose_rows_take_no_place() {
    let mut rig = Rig::new(3, super::echo);
    // The first row cannot end until the last has been through the one place. The pauses grow
    // until the row has time to stop on any machine.
    rig.flow["steps"] = json!({
        "poll": {
            "run": ["sh", "-c", "touch seen$0; if [ -e seen3 ]; then echo yes; fi", "{{ inputs.n }}"],
            "repeat": {"max": 10_000, "until": "output == 'yes'", "every": "{{ round ** 2 * 50 }}ms"},
        },
        "only": {"needs": "poll", "prompt": "{{ inputs.n }}"},
    });

    rig.batch(&["--concurrency", "1"]).exits(0);

    assert_eq!(rig.column("output"), echoes(1..=3));
}

#[test]
fn rows_whose_rounds_outlast_their_pauses_take_turns_with_new_rows() {
    let mut rig = Rig::new(3, super::echo);
    // Whenever one of the first two rows stops, the other's timer has ended.
    let poll = "touch seen$0; if [ -e seen3 ]; then echo yes; else sleep $1; fi";
    rig.flow["steps"] = json!({"poll": {
        "run": ["sh", "-c", poll, "{{ inputs.n }}", "{{ round }}"],
        "repeat": {"max": 8, "until": "output == 'yes'", "every": "{{ round * 500 }}ms"},
    }});

    rig.batch(&["--concurrency", "1"]).exits(0);

    assert_eq!(rig.column("output"), ["yes"; 3]);
}

#[test]
fn no_wait_leaves_timers_and_an_interrupt_ends_the_sleep() {
    let mut rig = Rig::new(2, super::echo);
    rig.flow["steps"] = json!({"nap": {"wait": "1d"}});
    let pending = || rig.project.petasos(&["pending", "--json"]).exits(0).json();
    let process = rig.start(&[]);
    wait_for(|| rig.project.lines("out.jsonl").len() == 2);
    let timers = pending();
    process.signal("INT");
    process.wait().exits(130);

    assert_eq!(rig.batch(&["--no-wait"]).exits(3).json()["waiting"], 2);
    assert_eq!(pending(), timers);
}

#[test]
fn a_sleeping_batch_ends_when_its_last_row_is_cancelled() {
    let mut rig = Rig::new(1, super::echo);
    rig.flow["steps"] = json!({"nap": {"wait": "1d"}});
    // Another run's deadline must not keep the batch asleep.
    let other = rig.project.write("other.yaml", "steps: {nap: {wait: 2d}}");
    rig.project.petasos(&["run", other, "--no-wait"]).exits(3);
    let process = rig.start(&[]);
    wait_for(|| rig.project.lines("out.jsonl").len() == 1);

    rig.project.petasos(&["cancel", rig.column("run_id")[0].as_str().unwrap()]).exits(0);

    process.wait().exits(5);
}

#[test]
fn each_row_waits_for_its_own_signal() {
    let mut rig = Rig::new(2, super::echo);
    rig.flow["steps"] = json!({"go": {"wait_for": "go:{{ inputs.n }}"}});
    rig.batch(&[]).exits(3);

    rig.project.petasos(&["signal", "go:2", "true"]).exits(0);
    rig.batch(&[]).exits(3);

    assert_eq!(rig.column("status"), ["waiting", "completed"]);
}
