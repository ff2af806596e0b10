//! The same command again: after a kill, a signal, a failure or a change.

use std::fs;

use serde_json::json;

use super::{Rig, echo, echoes, gate, logs_then_echoes};
use crate::support::{project::wait_for, provider::Answer};

/// Rows 5 and later stop before their second reply until the gate opens.
fn stalling() -> (Rig, super::Gate) {
    let (gate, held) = gate();
    let rig = Rig::new(12, move |request| {
        if request.turn() == 1 && request.task().parse::<u32>().unwrap() > 4 {
            held.pass();
        }
        logs_then_echoes(request)
    });
    (rig, gate)
}

#[test]
fn a_killed_batch_goes_on_in_mid_conversation_and_repeats_no_effect() {
    let (rig, gate) = stalling();
    let process = rig.start(&["--concurrency", "3"]);
    wait_for(|| rig.paid() == 14 && rig.project.lines("out.jsonl").len() == 4);
    process.kill();
    let torn = rig.project.lines("out.jsonl").join("\n") + "\n{\"row\":5,\"ke";
    rig.project.write("out.jsonl", torn);
    gate.open();

    assert_eq!(rig.batch(&[]).exits(0).json()["completed"], 12);
    assert_eq!(rig.column("output"), echoes(1..=12));
    assert_eq!((rig.project.lines("log").len(), rig.paid()), (12, 24 + 3));
    rig.batch(&[]).exits(0);
    assert_eq!(rig.paid(), 24 + 3);
}

#[test]
fn a_signal_leaves_a_line_for_each_row_that_has_begun() {
    let (rig, gate) = stalling();
    let process = rig.start(&["--concurrency", "2"]);
    wait_for(|| rig.paid() == 12);
    assert!(rig.batch(&[]).exits(2).err.contains("is running now"));
    process.signal("TERM");
    assert!(process.wait().exits(143).err.contains("same command"));
    assert_eq!(rig.column("status")[3..], ["completed", "interrupted", "interrupted"]);
    assert_eq!(rig.column("row"), [1, 2, 3, 4, 5, 6]);
    gate.open();
    rig.batch(&[]).exits(0);
    assert_eq!(rig.column("output"), echoes(1..=12));
}

#[test]
fn failed_rows_are_retried_only_on_request_and_a_mended_row_just_runs() {
    let (mended, is_mended) = gate();
    let rig = Rig::new(0, move |request| match request.task() {
        "2" if !is_mended.is_open() => Answer::failure(400, "not this one"),
        _ => echo(request),
    });
    rig.rows("n\n1\n2\nthree\n");
    rig.batch(&[]).exits(5);
    assert!(rig.column("error")[2].as_str().unwrap().starts_with("line 4: input `n`"));
    mended.open();
    rig.rows("n\n1\n2\n3\n");
    rig.batch(&[]).exits(5);
    assert_eq!(rig.column("status"), ["completed", "failed", "completed"]);
    rig.batch(&["--retry-failed"]).exits(0);
    assert_eq!((rig.column("output"), rig.paid()), (echoes(1..=3), 4));
}

#[test]
fn a_lack_of_credit_stops_the_batch_even_where_errors_are_tolerated() {
    let (paid, has_credit) = gate();
    let mut rig = Rig::new(40, move |request| match has_credit.is_open() {
        true => echo(request),
        false => Answer::failure(402, "Insufficient credit"),
    });
    rig.flow["steps"]["only"]["continue_on_error"] = json!(true);
    let stopped = rig.batch(&["--concurrency", "2"]).exits(1);
    assert!(stopped.err.contains("credit") && rig.paid() <= 2, "{}", stopped.err);
    assert_eq!((&stopped.json()["failed"], &stopped.json()["pending"]), (&json!(0), &json!(40)));
    paid.open();
    rig.batch(&[]).exits(0);
    assert_eq!(rig.column("output"), echoes(1..=40));
}

#[test]
fn changed_rows_are_refused_and_new_ones_are_run() {
    let rig = Rig::new(3, echo);
    rig.batch(&[]).exits(0);
    for (table, named) in [("n\n1\n7\n3\n", "line 3: `n`"), ("n\n1\n2\n", "row 3 is gone")] {
        rig.rows(table);
        assert!(rig.batch(&["--accept-changes"]).exits(2).err.contains(named));
    }
    rig.rows("N;note\r\n1,0;saved again\r\n2;\r\n3;\r\n4;\r\n");
    rig.batch(&[]).exits(0);
    assert_eq!((rig.column("output"), rig.paid()), (echoes(1..=4), 4));
}

#[test]
fn rows_with_a_key_can_be_sorted_and_added_between_starts() {
    let rig = Rig::new(0, echo);
    rig.rows("id,n\na,1\nb,2\n");
    rig.batch(&["--key", "id"]).exits(0);
    rig.rows("id,n\nc,3\nb,2\na,1\n");
    assert!(rig.batch(&[]).exits(2).err.contains("--key id"));
    rig.batch(&["--key", "id"]).exits(0);
    assert_eq!(rig.column("key"), ["c", "b", "a"]);
    assert_eq!((rig.column("output"), rig.paid()), (echoes([3, 2, 1]), 3));
}

#[test]
fn a_changed_workflow_needs_accepting_and_then_runs_all_but_the_completed_rows() {
    let mut rig = Rig::new(3, |request| match request.task() {
        "2" => Answer::failure(400, "not this one"),
        _ => echo(request),
    });
    rig.batch(&["--limit", "2"]).exits(5);
    rig.flow["steps"]["only"]["prompt"] = json!("{{ inputs.n }}0");
    assert!(rig.batch(&[]).exits(2).err.contains("--accept-changes"));
    rig.batch(&["--accept-changes"]).exits(0);
    rig.batch(&[]).exits(0);
    assert_eq!((rig.column("output"), rig.paid()), (echoes([1, 20, 30]), 4));
}

#[test]
fn a_deleted_output_is_written_again_even_after_its_runs_were_pruned() {
    let rig = Rig::new(3, echo);
    rig.batch(&[]).exits(0);
    rig.project.petasos(&["prune", "--older-than", "0s"]).exits(0);
    fs::remove_file(rig.project.dir().join("out.jsonl")).unwrap();
    rig.batch(&[]).exits(0);
    assert_eq!((rig.column("output"), rig.paid()), (echoes(1..=3), 3));
    rig.batch(&["--restart"]).exits(0);
    assert_eq!((rig.column("output"), rig.paid()), (echoes(1..=3), 6));
}

#[test]
fn pruning_forgets_a_batch_whose_output_is_gone() {
    let rig = Rig::new(2, echo);
    rig.batch(&[]).exits(0);
    fs::remove_file(rig.project.dir().join("out.jsonl")).unwrap();
    rig.project.petasos(&["prune", "--older-than", "0s"]).exits(0);
    rig.batch(&[]).exits(0);
    assert_eq!(rig.paid(), 4);
}
