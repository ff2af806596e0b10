//! Steps that call a tool with no model, and `deny_if`.

use serde_json::{Value, json};

use super::{assert_says, on, pending, resume, run, start};
use crate::support::{
    project::{Project, wait_for},
    provider::{Answer, Provider},
};

/// The step `pay` calls a tool that adds its `cents` to `log`, with these further settings.
fn paying(settings: Value) -> String {
    let run = ["sh", "-c", "echo $0 >> log; echo paid", "{{ args.cents }}"];
    let mut tool = json!({"args": {"cents": "integer"}, "run": run});
    tool.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    format!("tools: {{pay: {tool}}}\nsteps: {{pay: {{tool: pay, with: {{cents: 500}}}}}}")
}

#[test]
fn a_step_waits_for_its_tools_approval_and_a_rejection_fails_it() {
    let project = Project::new();
    run(&project, &paying(json!({"approve_if": "args.cents > 100"})), &[]).exits(3);
    let summary = &pending(&project)[0]["summary"];
    assert_eq!(summary.as_str().unwrap().lines().next(), Some(r#"pay {"cents":500}"#));
    project.petasos(&["reject", "--run", "r", "-m", "too dear"]).exits(0);
    assert_says(&resume(&project, &[]).exits(1).json()["error"], &["too dear"]);

    resume(&project, &[]).exits(3);
    assert!(project.lines("log").is_empty());
    project.petasos(&["approve", "--run", "r"]).exits(0);

    assert_eq!(resume(&project, &[]).exits(0).json()["output"], "paid");
    assert_eq!(project.lines("log"), ["500"]);
}

#[test]
fn a_once_key_holds_across_runs() {
    let project = Project::new();
    let file = project.write("flow.yaml", paying(json!({"once": "pay"})));

    for _ in 0..2 {
        assert_eq!(project.petasos(&["run", file]).exits(0).out, "paid\n");
    }

    assert_eq!(project.lines("log"), ["500"]);
}

#[test]
fn a_call_that_a_kill_cut_off_waits_for_a_person() {
    let project = Project::new();
    let process = start(&project, &paying(json!({"run": "echo x >> log; sleep 600"})), &[]);
    wait_for(|| !project.lines("log").is_empty());
    process.kill();

    assert_eq!(resume(&project, &[]).exits(3).json()["pending"][0]["kind"], "unknown_outcome");
    project.petasos(&["resolve", "--run", "r", "--done", "by hand"]).exits(0);

    assert_eq!(resume(&project, &[]).exits(0).json()["output"], "by hand");
    assert_eq!(project.lines("log"), ["x"]);
}

#[test]
fn an_unsafe_call_whose_result_does_not_fit_is_not_repeated_unasked() {
    let project = Project::new();
    run(&project, &paying(json!({"returns": {"id": "integer"}})), &[]).exits(1);

    resume(&project, &[]).exits(3);
    project.petasos(&["resolve", "--run", "r", "--done", r#"{"id": 7}"#]).exits(0);

    assert_eq!(resume(&project, &[]).exits(0).json()["output"], json!({"id": 7}));
    assert_eq!(project.lines("log"), ["500"]);
}

#[test]
fn a_call_that_only_waited_for_its_rate_limit_runs_on_resume() {
    let project = Project::new();
    let flow = paying(json!({"rate_limit": {"rpm": 1}}))
        .replace("{tool: pay,", "{for_each: [1, 2], concurrency: 1, tool: pay,");
    let process = start(&project, &flow, &[]);
    wait_for(|| process.err().contains("pay/1"));
    process.signal("INT");
    process.wait().exits(130);

    resume(&project, &[]).exits(0);

    assert_eq!(project.lines("log"), ["500", "500"]);
}

#[test]
fn items_that_add_to_one_key_lose_no_update() {
    let flow = r#"state: {sum: 0}
steps:
  add: {for_each: range(20), tool: state_put, with: {key: sum, value: "{{ state.sum + item }}"}}"#;

    assert_eq!(run(&Project::new(), flow, &[]).exits(0).json()["state"]["sum"]["value"], 190);
}

#[test]
fn a_step_replaces_and_patches_a_file_without_reading_it() {
    let project = Project::new();
    project.write("a.txt", "old");
    let flow = "steps:
      write: {tool: write_file, with: {path: a.txt, content: one}}
      patch: {needs: write, tool: patch, with: {path: a.txt, old_string: one, new_string: two}}";

    run(&project, flow, &[]).exits(0);

    assert_eq!(project.lines("a.txt"), ["two"]);
}

#[test]
fn a_step_gets_a_whole_listing_and_every_match_with_no_note() {
    let project = Project::new();
    let names = Vec::from_iter((1_000..1_200).map(|number| format!("docs/{number:x<100}")));
    for name in &names {
        project.write(name, "hat");
    }
    let flow = "steps:
      all: {tool: list_files, with: {path: docs}}
      hats: {tool: search_files, with: {path: docs, pattern: hat}}
      caps: {tool: search_files, with: {path: docs, pattern: cap}}";

    let result = run(&project, flow, &[]).exits(0).json();

    let output = |step: &str| result["steps"][step]["output"].as_str().unwrap().to_owned();
    assert_eq!(output("all"), names.join("\n"));
    assert_eq!(output("hats").matches(":1: hat").count(), names.len());
    assert_eq!(output("caps"), "");
}

#[test]
fn a_denied_call_neither_runs_nor_asks() {
    for (rule, cause) in [("args.cents > 100", "deny"), ("args.cents > 'a'", "cannot be evaluated")]
    {
        let (project, flow) =
            (Project::new(), paying(json!({"deny_if": rule, "approve_if": true})));
        assert_says(&run(&project, &flow, &[]).exits(1).json()["error"], &[cause]);
        assert!(project.lines("log").is_empty() && pending(&project).is_empty());
    }
}

#[test]
fn a_model_is_told_of_a_denial_and_goes_on() {
    let project = Project::new();
    let provider = Provider::start(|request| match request.turn() {
        0 => Answer::call("write_file", json!({"path": ".env", "content": "x"})),
        _ => Answer::text(request.last()),
    });
    let flow = "tools: {write_file: {deny_if: args.path is startingwith('.')}}
agents: {a: {tools: [write_file]}}
steps: {work: {agent: a, prompt: Go.}}";

    let result = run(&project, &on(&provider, flow), &[]).exits(0).json();

    assert_says(&result["output"], &["ERROR:", "deny"]);
    assert!(!project.dir().join(".env").exists());
}
