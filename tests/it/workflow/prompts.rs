//! Steps in which a model answers: typed outputs, checks, items and tools.

use std::sync::Barrier;

use petasos::{Tool, ToolError, Workflow};
use serde_json::{Value, json};

use super::{on, run};
use crate::support::{
    project::Project,
    provider::{Answer, Provider},
};

const SORT: &str =
    "steps: {sort: {prompt: Sort it., output: {kind: {enum: [bug, billing]}, note: string?}}}";

#[test]
fn an_answer_of_the_wrong_type_goes_back_with_what_was_expected() {
    let answers = ["A bug.", r#"{"kind": "other"}"#, "```json\n{\"kind\": \"bug\"}\n```"];
    let provider = Provider::by_turn(answers.map(Answer::text));

    let result = run(&Project::new(), &on(&provider, SORT), &[]).exits(0).json();

    assert_eq!(result["output"], json!({"kind": "bug", "note": null}));
    assert!(provider.requests()[2].last().contains("billing"));
}

#[test]
fn an_answer_that_never_fits_fails_the_step_after_three_repairs() {
    let provider = Provider::by_turn([Answer::text("A bug.")]);

    run(&Project::new(), &on(&provider, SORT), &[]).exits(1);

    assert_eq!(provider.requests().len(), 4);
}

#[test]
fn each_check_sends_what_it_said_into_the_same_conversation() {
    let provider = Provider::start(|request| {
        Answer::text(match (request.system.contains("JUDGE"), request.last()) {
            (true, shown) => {
                json!({"pass": shown.contains("draft 2"), "feedback": "SHORTER"}).to_string()
            }
            (false, _) => format!("draft {}", request.turn()),
        })
    });
    let flow = "agents: {judge: {instructions: JUDGE}}
steps:
  write:
    prompt: Write.
    check:
      - {run: 'grep -qv 0 || { echo NO-ZEROS; exit 1; }', retries: 1}
      - {agent: judge, prompt: Is it short?, retries: 1}";

    let result = run(&Project::new(), &on(&provider, flow), &[]).exits(0).json();

    assert_eq!(result["output"], "draft 2");
    let writer =
        provider.requests().into_iter().rfind(|request| request.task() == "Write.").unwrap();
    assert!(writer.text().contains("NO-ZEROS") && writer.last().contains("SHORTER"));
}

#[test]
fn a_check_that_keeps_failing_fails_the_step() {
    let provider = Provider::by_turn([Answer::text("draft")]);
    let flow = "steps: {write: {prompt: Write., check: {run: echo TOO-LONG; exit 1}}}";

    let result = run(&Project::new(), &on(&provider, flow), &[]).exits(1).json();

    assert!(result["error"].to_string().contains("TOO-LONG"));
    assert_eq!(provider.requests().len(), 3);
}

#[test]
fn items_run_a_few_at_a_time_and_keep_their_order() {
    let together = Barrier::new(3);
    let provider = Provider::start(move |request| {
        together.wait();
        Answer::text(request.task().to_uppercase())
    });
    let flow =
        "steps: {each: {for_each: \"'abcdef' | list\", concurrency: 3, prompt: '{{ item }}'}}";

    let result = run(&Project::new(), &on(&provider, flow), &[]).exits(0).json();

    assert_eq!(result["output"], json!(["A", "B", "C", "D", "E", "F"]));
    assert_eq!(provider.most_in_flight(), 3);
}

#[test]
fn a_used_workflow_inherits_the_models_and_draws_on_the_same_budget() {
    let (project, provider) = (Project::new(), Provider::by_turn([Answer::text("said")]));
    project.write("part.yaml", "budget: {iterations: 50}\nsteps: {say: {prompt: Speak.}}");
    let flow = "budget: {iterations: 2}\nsteps: {each: {for_each: range(3), uses: part.yaml}}";

    run(&project, &on(&provider, flow), &[]).exits(4);

    assert_eq!(provider.requests().len(), 2);
}

#[test]
fn a_tool_sees_its_steps_item_and_waits_for_the_steps_that_it_names() {
    let project = Project::new();
    let provider = Provider::by_turn([Answer::call("send", json!({})), Answer::text("sent")]);
    let flow = r#"tools:
  send:
    run: [sh, -c, 'echo "$0" >> log', "{{ steps.letter.output }} {{ item }}"]
    once: "send:{{ item }}"
agents: {mailer: {tools: [send]}}
steps:
  each: {for_each: [ann, bo, ann], concurrency: 1, agent: mailer, prompt: Send it.}
  letter: {run: echo Dear}"#;

    run(&project, &on(&provider, flow), &[]).exits(0);

    assert_eq!(project.lines("log"), ["Dear ann", "Dear bo"]);
}

#[tokio::test]
async fn a_rust_program_gives_a_workflow_its_tools() {
    let project = Project::new();
    let provider = Provider::start(|request| match request.turn() {
        0 => Answer::call("double", json!({"n": 21})),
        _ => Answer::text(request.last()),
    });
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
    let double =
        Tool::with_schema("double", "Doubles n.", schema, |arguments: Value, _| async move {
            Ok::<_, ToolError>(arguments["n"].as_i64().unwrap() * 2)
        });
    let flow = "agents: {sums: {tools: [double]}}\nsteps: {a: {agent: sums, prompt: Go., output: integer}}";
    let workflow = Workflow::parse_with(&on(&provider, flow), [double]).unwrap();

    let outcome = project.runtime().await.run(workflow.job()).await.unwrap();

    assert_eq!(outcome.output(), 42);
}

#[test]
fn a_judge_that_gives_no_verdict_is_named_as_the_cause() {
    let provider = Provider::by_turn([Answer::text("Hmm.")]);
    let flow =
        "agents: {judge: {}}\nsteps: {a: {prompt: Write., check: {agent: judge, prompt: Good?}}}";

    let result = run(&Project::new(), &on(&provider, flow), &[]).exits(1).json();

    assert!(result["error"].to_string().contains("step `a`: its check: "), "{result}");
}
