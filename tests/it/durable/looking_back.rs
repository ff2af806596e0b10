//! `runs`, `show` and `prune`.

use serde_json::{Value, json};

use super::Stage;
use crate::support::provider::{Answer, Provider};

fn ids(runs: &Value) -> Vec<&str> {
    runs.as_array().unwrap().iter().map(|run| run["run_id"].as_str().unwrap()).collect()
}

#[test]
fn show_replays_each_turn_as_reason_act_and_observe() {
    let call = Answer::call("act", json!({"cents": 5})).reasoning("It is due.").tokens(1000, 100);
    let stage = Stage::with(Provider::by_turn([call, Answer::text("Paid.")]), json!({}));
    stage.json(&["run", "flow.yaml", "--run-id", "r"], 0);

    let shown = stage.project.petasos(&["show", "r"]).exits(0).out;

    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    let turn = r#"1000 in, 100 out, $0.0045 reason It is due. act act {"cents":5} observe acted"#;
    assert!(shown.contains(turn), "{shown}");
    assert!(stage.json(&["show", "r"], 0)["tree"].to_string().contains("It is due."));
    assert!(stage.project.petasos(&["show", "nothing"]).exits(2).err.contains("no run"));
}

#[test]
fn show_last_is_the_newest_run_unless_one_has_that_id() {
    let stage = Stage::new(json!({}));
    stage.project.petasos(&["show", "last"]).exits(2);

    for (id, shown) in [("one", "one"), ("two", "two"), ("last", "last"), ("later", "last")] {
        stage.json(&["run", "flow.yaml", "--run-id", id], 0);
        assert_eq!(stage.json(&["show", "last"], 0)["run_id"], shown);
    }
}

#[test]
fn prune_keeps_what_is_recent_or_unfinished_and_every_live_once_key() {
    let stage = Stage::new(json!({"once": "refund"}));
    stage.json(&["run", "flow.yaml", "--run-id", "done"], 0);
    stage.project.write("ask.yaml", "steps: {ask: {approve: Go on?}}");
    stage.json(&["run", "ask.yaml", "--run-id", "waiting"], 3);

    stage.project.petasos(&["prune", "--older-than", "1h"]).exits(0);
    assert_eq!(ids(&stage.json(&["runs"], 0)), ["waiting", "done"]);
    stage.project.petasos(&["prune", "--older-than", "0s"]).exits(0);
    assert_eq!(ids(&stage.json(&["runs"], 0)), ["waiting"]);

    assert_eq!(stage.json(&["run", "flow.yaml"], 0)["output"], "acted");
    assert_eq!(stage.deeds().len(), 1);
}
