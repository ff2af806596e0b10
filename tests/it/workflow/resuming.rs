//! A resumed run repeats no step and no item that finished.

use serde_json::json;

use super::{on, run};
use crate::support::{
    project::{Project, wait_for},
    provider::{Answer, Provider},
};

const GATED: &str = "steps:
  build: {run: echo build >> log}
  gate: {needs: build, approve: Ship it?}
  ship: {if: steps.gate.output, run: echo ship >> log}";

#[test]
fn an_approved_run_goes_on_with_the_steps_that_it_began_with() {
    let project = Project::new();
    let waiting = run(&project, GATED, &[]).exits(3).json();
    assert_eq!(waiting["pending"][0]["summary"], "Ship it?");
    project.write("flow.yaml", GATED.replace("echo ship", "echo edited"));

    project.petasos(&["approve", "--run", "r"]).exits(0);
    project.petasos(&["resume", "r"]).exits(0);

    assert_eq!(project.lines("log"), ["build", "ship"]);
}

#[test]
fn a_rejection_fails_the_step_with_its_reason() {
    let project = Project::new();
    run(&project, GATED, &[]).exits(3);

    project.petasos(&["reject", "--run", "r", "-m", "not on a Friday"]).exits(0);

    assert!(project.petasos(&["resume", "r"]).exits(1).err.contains("not on a Friday"));
    assert_eq!(project.lines("log"), ["build"]);
}

#[test]
fn a_failed_run_tries_only_the_items_that_did_not_finish() {
    let project = Project::new();
    let flow = r#"steps:
  each:
    for_each: range(4)
    concurrency: 1
    run: [sh, -c, 'echo $0 | tee -a log; [ $0 != 2 ] || [ -e mended ]', "{{ item }}"]"#;
    run(&project, flow, &[]).exits(1);
    project.write("mended", "");

    let result = project.petasos(&["resume", "r", "--json"]).exits(0).json();

    assert_eq!(result["output"], json!(["0", "1", "2", "3"]));
    assert_eq!(project.lines("log"), ["0", "1", "2", "2", "3"]);
}

#[test]
fn a_check_that_was_killed_runs_again_and_its_answer_is_not_paid_for_twice() {
    let (project, provider) = (Project::new(), Provider::by_turn([Answer::text("draft")]));
    let check = "echo check >> log; until [ -e go ] || [ ! -e log ]; do sleep 0.01; done";
    let flow =
        on(&provider, &format!("steps: {{write: {{prompt: Write., check: {{run: '{check}'}}}}}}"));
    let process = project.start(&["run", project.write("flow.yaml", flow), "--run-id", "r"]);
    wait_for(|| !project.lines("log").is_empty());
    process.kill();
    project.write("go", "");

    assert_eq!(project.petasos(&["resume", "r"]).exits(0).out, "draft\n");

    assert_eq!((project.lines("log").len(), provider.requests().len()), (2, 1));
}

#[test]
fn a_used_workflow_resumes_where_it_stopped_though_its_file_is_gone() {
    let project = Project::new();
    project.write("part.yaml", GATED);
    run(&project, "steps: {release: {uses: part.yaml}}", &[]).exits(3);
    std::fs::remove_file(project.dir().join("part.yaml")).unwrap();

    project.petasos(&["approve", "--run", "r"]).exits(0);
    project.petasos(&["resume", "r"]).exits(0);

    assert_eq!(project.lines("log"), ["build", "ship"]);
}

#[test]
fn a_command_whose_output_did_not_fit_runs_again_only_if_a_person_says_so() {
    let project = Project::new();
    run(&project, "steps: {pay: {run: echo paid | tee -a log, output: integer}}", &[]).exits(1);

    project.petasos(&["resume", "r"]).exits(3);
    assert_eq!(project.lines("log").len(), 1);
    project.petasos(&["resolve", "--run", "r", "--not-done"]).exits(0);
    project.petasos(&["resume", "r"]).exits(1);
    project.petasos(&["resume", "r"]).exits(3);
    project.petasos(&["resolve", "--run", "r", "--done", "7"]).exits(0);

    assert_eq!(project.petasos(&["resume", "r"]).exits(0).out, "7\n");
    assert_eq!(project.lines("log").len(), 2);
}

#[test]
fn a_failed_command_is_tried_again_with_the_same_idempotency_key() {
    let project = Project::new();
    let flow =
        "steps: {pay: {run: echo $PETASOS_IDEMPOTENCY_KEY >> log; exit 1, effect: idempotent}}";
    run(&project, flow, &[]).exits(1);

    project.petasos(&["resume", "r"]).exits(1);

    assert!(matches!(&project.lines("log")[..], [a, b] if a == b && !a.is_empty()));
}
