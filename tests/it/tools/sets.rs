//! Which tools an agent is offered: large sets, replaced built-ins, and planning.

use serde_json::{Value, json};

use super::rig::*;

fn echo(description: &str) -> Value {
    json!({"description": description, "args": {"n": "integer"}, "run": ["echo", "did {{ args.n }}"]})
}

fn workshop(widgets: usize) -> Value {
    let mut tools =
        Value::from_iter((0..widgets).map(|n| (format!("w{n}"), echo("Polishes a widget."))));
    tools["track"] = echo("Finds where parcels are.");
    tools["money"] = echo("Issues a refund.");
    tools["money"]["approve_if"] = json!("args.n > 100");
    let mut flow = declaring(tools);
    flow["steps"] = json!({"only": {"agent": "main", "prompt": "Where is my parcel?"}});
    flow
}

fn use_tool(name: &str, n: Value) -> Call {
    call("use_tool", json!({"name": name, "arguments": {"n": n}}))
}

#[test]
fn fifteen_tools_are_offered_whole_and_of_sixteen_the_most_relevant() {
    let (small, large) = (Rig::new().run(workshop(13), []), Rig::new().run(workshop(14), []));
    assert!(small.offered().contains(&"money") && !small.offered().contains(&"tool_search"));
    assert_eq!(large.offered()[9..], ["track", "tool_search", "read_result", "use_tool"]);
}

#[test]
fn a_tool_that_was_not_offered_is_found_and_used_under_its_own_rules() {
    let search = call("tool_search", json!({"query": "refunds"}));
    let calls = [
        search,
        use_tool("money", json!("x")),
        use_tool("mony", json!(1)),
        use_tool("money", json!(1)),
    ];
    let ran = Rig::new().run(workshop(30), calls);
    let [found, mistyped, misspelt, used] = ran.results();
    assert_eq!(serde_json::from_str::<Value>(&found).unwrap()[0]["name"], "money");
    assert_error(&mistyped, "bad arguments for `money`");
    assert_error(&misspelt, "Did you mean `money`?");
    assert_eq!(used, "did 1");
    assert_eq!(ran.requests[0].body["tools"], ran.requests[4].body["tools"]);

    Rig::new().run(workshop(30), [use_tool("money", json!(500))]).exited(3);
}

#[test]
fn a_declared_tool_replaces_the_built_in_of_its_name() {
    let flow = declaring(json!({"terminal": echo("Ours."), "clarify": echo("Ours too.")}));
    let calls = [call("terminal", json!({"n": 1})), call("clarify", json!({"n": 2}))];
    assert_eq!(Rig::new().run(flow, calls).results(), ["did 1", "did 2"]);
}

#[test]
fn an_agent_that_plans_is_asked_to_and_can_revise_its_plan() {
    let steps = json!([{"content": "Read", "status": "completed"}, {"content": "Write"}]);
    let flow = json!({"agents": {"main": {"planning": true}}});
    let ran = Rig::new().run(flow, [call("todo", json!({"todos": steps}))]);
    assert_eq!(ran.results(), ["1. [completed] Read\n2. [pending] Write"]);
    assert!(ran.system().contains("plan"));
    assert_eq!(ran.offered(), ["todo"]);
}

#[test]
fn a_built_in_is_summarised_whether_it_is_listed_or_given_and_can_be_read_whole() {
    let (rig, long) = (Rig::new(), "word ".repeat(1_000));
    rig.write("long", &long);
    for (agent, (tool, arguments)) in [
        (json!({"tools": ["read_file"]}), call("read_file", json!({"path": "long"}))),
        (json!({"planning": true}), call("todo", json!({"todos": [{"content": long}]}))),
    ] {
        let flow = json!({"agents": {"main": agent}, "tools": {&tool: {"summarize": "default"}}});
        let ran = rig.run_with(flow, move |request| {
            let is_first = request.turn() == 0 && !request.tools.is_empty();
            Vec::from_iter(is_first.then(|| (tool.clone(), arguments.clone())))
        });
        let [summary] = ran.results();
        assert!(summary.starts_with("done") && ran.offered().contains(&"read_result"), "{summary}");
    }
}
