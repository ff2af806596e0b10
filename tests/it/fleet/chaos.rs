//! Everything goes wrong at once, and the promises hold.

use std::sync::atomic::AtomicUsize;

use super::*;

const ROWS: usize = 2_000;
const CONCURRENCY: usize = 16;
/// In replies, which cost a cent each. A row takes two.
const CAP: usize = 3_600;

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn no_row_is_lost_no_effect_repeats_and_the_cap_holds_while_workers_and_a_node_die() {
    let mut nodes = Nats::cluster();
    let fleet = Fleet::at(nodes.each_ref().map(Nats::url).join(","));
    let replies = Arc::new(AtomicUsize::new(0));
    let counted = replies.clone();
    let provider = Provider::start(move |request| {
        counted.fetch_add(1, Ordering::SeqCst);
        logs_then_answers(request, 1).tokens(1, 100).after(millis(200))
    });
    let replies = || replies.load(Ordering::SeqCst);
    let until =
        |count: usize| (0..=count).step_by(100).for_each(|step| wait_for(|| replies() >= step));
    fleet.flow(&provider, at_a_cent_a_reply());
    let worker = |name| fleet.worker(name, &["--concurrency", &CONCURRENCY.to_string()]);
    let [one, two, _three] = ["one", "two", "three"].map(worker);
    let cap = ["--max-cost", &(CAP / 100).to_string()];
    let batch = fleet.submit(ROWS, &cap);

    until(300);
    one.kill();
    let _four = worker("four");
    until(600);
    two.signal("STOP");
    let stopped = std::time::Instant::now();
    until(900);
    batch.kill();
    let mut batch = fleet.submit(ROWS, &cap);
    until(1_200);
    // Longer than a lease, so that its rows have been taken when it wakes.
    wait_for(|| stopped.elapsed() > millis(15_000));
    two.signal("CONT");
    let so_far = replies();
    wait_for(|| replies() > so_far + 200 || batch.has_ended());
    assert!(!batch.has_ended(), "the node must die while the batch runs: {}", batch.err());
    let leader = nodes.iter().position(|node| node.leads("PETASOS_RUNS")).unwrap();
    nodes[leader].kill();

    until(CAP - 200);
    let summary = batch.wait().exits(4).json();
    // The requests that the two lost workers had paid for may not have left them.
    assert!((CAP - 2 * CONCURRENCY..=CAP).contains(&replies()), "{} replies; {summary}", replies());
    fleet.submit(ROWS, &["--max-cost", "50"]).wait().exits(0);
    fleet.assert_every_row_is_answered_once(ROWS);
    // A call that was cut off between its intent and its start never runs: its outcome is unknown.
    let unknown =
        provider.requests().into_iter().filter(|it| it.last().contains("outcome unknown"));
    let unknown: HashSet<_> = unknown.map(|request| request.task().to_string()).collect();
    assert!(fleet.effects() + unknown.len() >= ROWS && unknown.len() <= 2 * CONCURRENCY);
    assert!(replies() <= 2 * ROWS + 2 * CONCURRENCY, "conversations go on, and do not start again");
}
