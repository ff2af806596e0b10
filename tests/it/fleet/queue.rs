//! Workers and submitters that come and go.

use super::*;

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn another_worker_finishes_a_dead_ones_conversations_in_its_own_folder() {
    let ((fleet, _nats), (provider, gate)) = (Fleet::start(), held_at_second_turn("one"));
    fleet.flow(&provider, json!({}));
    let one = fleet.worker("one", &[]);
    let batch = fleet.submit(4, &[]);
    wait_for(|| provider.requests().len() == 8);
    one.kill();
    gate.open();
    fleet.project.write("elsewhere/log", "");
    let _two = fleet.worker("two", &["--workdir", "elsewhere"]);
    batch.wait().exits(0);
    fleet.assert_every_row_is_answered_once(4);
    assert_eq!((fleet.effects(), fleet.project.lines("elsewhere/log").len()), (4, 4));
    let requests = provider.requests();
    assert_eq!(requests.len(), 16);
    assert!(requests[8..].iter().all(|request| request.key() == "two" && request.turn() > 0));
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_worker_that_was_paused_starts_no_effect_when_it_wakes() {
    let ((fleet, _nats), (provider, gate)) = (Fleet::start(), held_at_second_turn("one"));
    fleet.flow(&provider, json!({"tools": {"log": {"effect": "idempotent"}}}));
    let one = fleet.worker("one", &[]);
    let batch = fleet.submit(4, &[]);
    wait_for(|| provider.requests().len() == 8);
    one.signal("STOP");
    gate.open();
    let _two = fleet.worker("two", &[]);
    batch.wait().exits(0);
    one.signal("CONT");
    one.signal("TERM");
    one.wait().exits(0);
    assert_eq!((fleet.effects(), provider.requests().len()), (8, 16));
    fleet.submit(4, &[]).wait().exits(0);
    fleet.assert_every_row_is_answered_once(4);
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_draining_worker_cuts_nothing_off() {
    let ((fleet, _nats), (provider, gate)) = (Fleet::start(), held_at_second_turn("one"));
    fleet.flow(&provider, json!({}));
    let one = fleet.worker("one", &[]);
    let batch = fleet.submit(4, &[]);
    wait_for(|| provider.requests().len() == 8);
    one.signal("TERM");
    wait_for(|| one.err().contains("Draining"));
    gate.open();
    one.wait().exits(0);
    assert_eq!((fleet.effects(), provider.requests().len()), (8, 8));

    let _two = fleet.worker("two", &[]);
    batch.wait().exits(0);
    fleet.assert_every_row_is_answered_once(4);
    assert_eq!(provider.requests().len(), 12);
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn workers_go_on_without_the_submitter_which_collects_without_them() {
    let ((fleet, _nats), (provider, gate)) = (Fleet::start(), held_at_second_turn("one"));
    fleet.flow(&provider, json!({}));
    let batch = fleet.submit(20, &[]);
    wait_for(|| batch.err().contains("Waiting for a worker"));
    batch.kill();
    gate.open();
    let one = fleet.worker("one", &["--concurrency", "3"]);
    wait_for(|| provider.requests().len() == 60);
    one.signal("TERM");
    one.wait().exits(0);
    assert_eq!(fleet.submit(20, &[]).wait().exits(0).json()["completed"], 20);
    fleet.assert_every_row_is_answered_once(20);
    assert_eq!((fleet.effects(), provider.requests().len()), (40, 60));
    assert!(provider.most_in_flight() <= 3);
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_submitter_that_starts_again_takes_over_the_rows_under_way() {
    let ((fleet, _nats), (provider, gate)) = (Fleet::start(), held_at_second_turn("one"));
    fleet.flow(&provider, json!({}));
    let _one = fleet.worker("one", &["--concurrency", "4"]);
    let first = fleet.submit(12, &[]);
    wait_for(|| provider.requests().len() == 8);
    first.signal("TERM");
    assert!(first.wait().exits(143).err.contains("The workers go on"));
    let second = fleet.submit(12, &[]);
    let two = fleet.worker("two", &[]);
    wait_for(|| two.err().contains("Working on"));
    gate.open();
    second.wait().exits(0);
    fleet.assert_every_row_is_answered_once(12);
    assert_eq!((fleet.effects(), provider.requests().len()), (24, 36));
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_restart_of_the_server_only_delays_the_rows() {
    let ((fleet, mut nats), (provider, gate)) = (Fleet::start(), held_at_second_turn("one"));
    fleet.flow(&provider, json!({}));
    let _one = fleet.worker("one", &["--concurrency", "4"]);
    let batch = fleet.submit(12, &[]);
    wait_for(|| provider.requests().len() == 8);
    nats.kill();
    gate.open();
    nats.restart();
    batch.wait().exits(0);
    fleet.assert_every_row_is_answered_once(12);
    assert_eq!((fleet.effects(), provider.requests().len()), (24, 36));
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_worker_takes_turns_between_batches() {
    let (fleet, _nats) = Fleet::start();
    let provider = Provider::start(|request| logs_then_answers(request, 0).after(millis(500)));
    fleet.flow(&provider, json!({}));
    let _one = fleet.worker("one", &["--concurrency", "2"]);
    let mut long = fleet.submit(1_000, &[]);
    wait_for(|| !provider.requests().is_empty());
    fleet.project.write("few.csv", "n\n5000\n5001\n");
    fleet.command(&["batch", "flow.yaml", "few.csv", "-o", "few.jsonl"]).wait().exits(0);
    assert!(!long.has_ended());

    long.signal("INT");
    long.wait().exits(130);
    assert!(fleet.results().len() < 500, "rows that were only queued have no line");
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_row_is_taken_up_only_where_it_began_and_finished_batches_expire() {
    let (fleet, _nats) = Fleet::start();
    let provider = Provider::start(|request| match request.task() {
        "1" => Answer::failure(400, "no"),
        _ => logs_then_answers(request, 0),
    });
    fleet.flow(&provider, json!({}));
    let _one = fleet.worker("one", &[]);
    fleet.submit(2, &[]).wait().exits(5);
    fleet.submit(2, &["--retry-failed"]).wait().exits(5);
    assert_eq!(provider.requests().len(), 3);
    let at_home = ["batch", "flow.yaml", "rows.csv", "-o", "out.jsonl", "--retry-failed"];
    assert!(fleet.project.petasos(&at_home).exits(2).err.contains("row 2 began in a fleet"));

    let run = fleet.results()[0]["run_id"].as_str().unwrap().to_string();
    fleet.command(&["prune", "--older-than", "1h"]).wait().exits(0);
    fleet.command(&["show", &run]).wait().exits(0);
    fleet.submit(2, &["--nats-keep", "0s"]).wait().exits(5);
    assert!(fleet.command(&["show", &run]).wait().exits(2).err.contains("there is no run"));
    assert!(fleet.submit(2, &["--retry-failed"]).wait().exits(2).err.contains("expire"));
    assert_eq!(fleet.results()[0]["output"], "row 0");
}
