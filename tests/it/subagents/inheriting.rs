//! `inherit_history`.

use super::*;

fn heirs(provider: &Provider) -> Value {
    let mut flow = team(provider);
    flow["agents"]["worker"]["inherit_history"] = true.into();
    flow["agents"]["helper"]["inherit_history"] = true.into();
    flow
}

#[test]
fn every_api_mode_takes_an_inherited_history_at_any_depth_and_after_a_stop() {
    for mode in MODES {
        let provider = Provider::start(|request| match (&request.system[..4], request.last()) {
            (_, "THE-TASK") => call("note").reasoning("Hm."),
            (_, "first goal") => delegate("helper", &["second goal"]),
            (_, "second goal") => call("pay"),
            ("BOSS", _) if request.turn() == 1 => delegate("worker", &["first goal"]),
            _ => Answer::text("done"),
        });
        let (project, mut flow) = (Project::new(), heirs(&provider));
        flow["models"]["default"]["api_mode"] = mode.into();
        start(&project, &flow).wait().exits(3);

        assert_eq!(approve_and_resume(&project).exits(0).json()["output"], "done");

        let [before, after] = &sent_to(&provider, "HELPER")[..] else { panic!("{mode}") };
        let (text, results) = (before.text(), before.results());
        assert_eq!((before.task(), results[0].trim()), ("THE-TASK", "NOTED"));
        assert!(text.contains("first goal") && after.extends(before), "{mode}: {text}");
        assert_eq!(project.lines("log"), ["noted", "paid"]);
    }
}

#[test]
fn the_history_is_not_stored_again_for_each_subagent() {
    let provider = Provider::start(|request| match (&request.system[..4], request.turn()) {
        ("BOSS", 0) => Answer::text("long ".repeat(20_000)).and_call("note", json!({})),
        ("BOSS", 1) => delegate("worker", &["a", "b", "c", "d", "e", "f", "g", "h"]),
        _ => Answer::text("done"),
    });
    let project = Project::new();
    start(&project, &heirs(&provider)).wait().exits(0);

    let lengths = Vec::from_iter(sent_to(&provider, "WORKER").iter().map(|it| it.text().len()));
    assert!(lengths.len() == 8 && lengths.iter().all(|it| *it > 100_000), "{lengths:?}");
    let store = project.store();
    let sum = "SELECT sum(length(records)) FROM entries";
    let stored: i64 = store.query_row(sum, [], |row| row.get(0)).unwrap();
    assert!(stored < 150_000, "{stored}");
}

#[test]
fn a_subagent_inherits_what_compression_has_left() {
    let provider = Provider::start(|request| match &request.system[..4] {
        "BOSS" if request.text().contains("fourth") => Answer::text("done"),
        "BOSS" if request.text().contains("third") => {
            Answer::text("fourth").and_call("delegate_task", tasks("worker", ["job"]))
        }
        "BOSS" if request.text().contains("second") => {
            Answer::text("third").and_call("note", json!({}))
        }
        "BOSS" => Answer::text("second").and_call("note", json!({})),
        _ => Answer::text("did it"),
    });
    let (project, mut flow) = (Project::new(), heirs(&provider));
    flow["agents"]["boss"]["context"] =
        json!({"strategy": "sliding_window", "window": 1, "threshold": 0.001});
    start(&project, &flow).wait().exits(0);

    let text = sent_to(&provider, "WORKER")[0].text();
    assert!(
        text.contains("THE-TASK") && text.contains("third") && !text.contains("second"),
        "{text}"
    );
}

#[test]
fn a_scenario_tells_heirs_apart_by_their_own_goals() {
    let (project, provider) = (Project::new(), Provider::by_turn([Answer::text("unused")]));
    project.write("flow.json", heirs(&provider).to_string());
    let scenario = json!({"workflow": "flow.json", "scenarios": {"heirs": {
        "replies": {
            "boss": [{"call": {"tool": "delegate_task", "args": tasks("worker", ["red", "blue"])}}, "done"],
            "worker": [{"when": "red", "say": "one"}, {"when": "blue", "say": "other"}],
        },
        "expect": {"iterations": 4},
    }}});
    project.petasos(&["test", project.write("flow.test.yaml", scenario.to_string())]).exits(0);
}
