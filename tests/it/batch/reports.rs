//! The summary, the canary and the trajectories.

use serde_json::json;

use super::{Rig, echo, json_lines, logs_then_echoes};
use crate::support::provider::Answer;

#[test]
fn the_summary_groups_failures_by_cause_and_rates_each_tool() {
    let rig = Rig::new(0, |request| match request.task() {
        "7" | "8" | "9" => Answer::failure(400, format!("request r{} is unsafe", request.task())),
        _ => logs_then_echoes(request),
    });
    rig.rows("n\n1\n2\n3\n-4\n7\nx\n8\ny\n9\n");
    let ended = rig.batch(&[]).exits(5);
    let failures = ended.json()["failures"].as_array().unwrap().clone();
    let groups: Vec<_> = failures.iter().map(|it| json!([it["rows"], it["first_row"]])).collect();
    assert_eq!(groups, [json!([3, 5]), json!([2, 6])]);
    assert!(ended.err.contains("3 rows failed like row 5"), "{}", ended.err);
    assert!(ended.err.contains("tool log: 75% of 4 calls succeeded"), "{}", ended.err);
}

#[test]
fn a_limit_projects_the_cost_of_the_whole_file() {
    let rig = Rig::new(50, echo).priced();
    let ended = rig.batch(&["--limit", "4"]).exits(0);
    assert_eq!(ended.json()["projected"]["cost_usd"], 0.5);
    assert!(ended.err.contains("projected for all 50 rows") && ended.err.contains("$0.5"));
    assert_eq!((rig.column("row").len(), rig.paid()), (4, 4));
}

#[test]
fn a_canary_gets_the_same_rows_every_time_and_is_reported_beside_the_others() {
    let rig = Rig::new(60, echo);
    let mut canary = rig.flow.clone();
    canary["steps"]["only"]["prompt"] = json!("new");
    rig.project.write("new.yaml", canary.to_string());
    let chosen = |share: &str| {
        let ended = rig.batch(&["--restart", "--canary", &format!("new.yaml={share}")]).exits(0);
        let chosen: Vec<bool> = rig.column("output").iter().map(|it| it == "row new").collect();
        let labelled: Vec<bool> = rig.column("arm").iter().map(|it| it == "canary").collect();
        let (count, arms) = (chosen.iter().filter(|it| **it).count(), &ended.json()["arms"]);
        assert_eq!(chosen, labelled);
        assert_eq!((&arms[0]["rows"], &arms[1]["completed"]), (&json!(60 - count), &json!(count)));
        assert!(ended.err.contains("canary  new"), "{}", ended.err);
        (count, chosen)
    };
    let ((few, first), (more, second)) = (chosen("20"), chosen("50%"));
    assert!((4..=20).contains(&few) && (20..=40).contains(&more), "{few} and {more}");
    assert!(first.iter().zip(second).all(|(was, is)| is || !was));
    assert!(rig.batch(&["--canary", "new.yaml=101"]).exits(2).err.contains("0 to 100"));
}

#[test]
fn trajectories_cover_earlier_starts_once_each_and_survive_pruning() {
    let rig = Rig::new(3, logs_then_echoes);
    rig.batch(&["--limit", "1"]).exits(0);
    rig.batch(&["--limit", "2", "--trajectories", "t.jsonl"]).exits(0);
    rig.project.petasos(&["prune", "--older-than", "0s"]).exits(0);
    rig.batch(&["--trajectories", "t.jsonl"]).exits(0);
    let lines = json_lines(&rig.project, "t.jsonl");
    assert_eq!(lines.iter().map(|line| line["row"].clone()).collect::<Vec<_>>(), [1, 2, 3]);
    let turns = lines[0]["conversations"].as_array().unwrap();
    let speakers: Vec<_> = turns.iter().map(|turn| turn["from"].clone()).collect();
    assert_eq!(speakers, ["system", "human", "gpt", "tool", "gpt"]);
    let call = json!({"name": "log", "arguments": {"n": 1}});
    assert_eq!(turns[2]["value"], format!("<tool_call>\n{call}\n</tool_call>"));
    assert_eq!(turns[4]["value"], "row 1");
    assert!(lines[0]["tools"].as_str().unwrap().contains("Logs a number."));
}
