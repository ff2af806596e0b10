//! One dollar cap for all the rows and all the starts.

use serde_json::json;

use super::{Rig, echo, echoes, gate, logs_then_echoes};
use crate::support::project::wait_for;

#[test]
fn the_cap_holds_under_concurrency_and_until_a_larger_one_is_given() {
    let rig = Rig::new(60, echo).priced();
    for flags in [&["--max-cost", "0.105"][..], &["--max-cost", "0.105"], &[]] {
        let summary = rig.batch(flags).exits(4).json();
        assert_eq!((&summary["completed"], &summary["failed"]), (&json!(10), &json!(0)));
        assert_eq!(rig.paid(), 10);
    }
    assert_eq!(rig.batch(&["--max-cost", "0.6"]).exits(0).json()["usage"]["cost_usd"], 0.6);
    assert_eq!((rig.column("output"), rig.paid()), (echoes(1..=60), 60));
}

#[test]
fn requests_that_a_kill_cut_off_count_against_the_cap() {
    let (gate, held) = gate();
    let rig = Rig::new(20, move |request| {
        held.pass();
        echo(request)
    });
    let rig = rig.priced();
    let process = rig.start(&["--max-cost", "0.10", "--concurrency", "4"]);
    wait_for(|| rig.paid() == 4);
    process.kill();
    gate.open();
    assert_eq!(rig.batch(&["--max-cost", "0.10"]).exits(4).json()["completed"], 6);
    assert_eq!(rig.paid(), 10);
}

#[test]
fn a_cap_without_a_price_is_refused_before_anything_is_written() {
    let rig = Rig::new(2, echo);
    assert!(rig.batch(&["--max-cost", "1"]).exits(2).err.contains("price"));
    assert!(!rig.project.dir().join("out.jsonl").exists());
    rig.batch(&[]).exits(0);
}

#[test]
fn a_row_out_of_its_own_budget_counts_as_failed_until_the_budget_grows() {
    let mut rig = Rig::new(2, |request| match request.may_call() {
        true => logs_then_echoes(request),
        false => echo(request),
    });
    rig.flow["budget"] = json!({"iterations": 1});
    assert_eq!(rig.batch(&[]).exits(5).json()["failed"], 2);
    assert_eq!(rig.column("status"), ["exhausted", "exhausted"]);
    rig.flow["budget"] = json!({"iterations": 9});
    rig.batch(&["--retry-failed"]).exits(0);
}

#[test]
fn a_row_cannot_be_resumed_past_its_batchs_cap() {
    let rig = Rig::new(3, echo).priced();
    rig.batch(&["--max-cost", "0.015"]).exits(4);
    let stopped = rig.column("status").iter().position(|status| status == "exhausted").unwrap();

    let resumed = rig.project.petasos(&["resume", rig.column("run_id")[stopped].as_str().unwrap()]);

    assert!(resumed.exits(2).err.contains("Start that batch again"));
    assert_eq!(rig.paid(), 1);
}
