//! The order of steps, branches, items, failures and used workflows.

use serde_json::json;

use super::run;
use crate::support::project::{Project, is_alive, wait_for};

#[test]
fn a_step_does_not_wait_for_one_that_it_does_not_need() {
    let project = Project::new();
    let flow = "steps:
      last: {needs: [patient, second], run: echo last >> log}
      patient: {run: 'until [ -e second ]; do sleep 0.01; done'}
      first: {run: echo first >> log}
      second: {needs: first, run: touch second}";

    run(&project, flow, &[]).exits(0);

    assert_eq!(project.lines("log"), ["first", "last"]);
}

#[test]
fn what_follows_a_skipped_branch_is_skipped_and_what_joins_both_is_not() {
    let flow = "inputs: {size: integer}
steps:
  big: {if: inputs.size > 10, run: echo big}
  small: {if: inputs.size <= 10, run: echo small}
  join: {run: [echo, '{{ steps.big.output or steps.small.output }}']}
  after_big: {needs: big, run: echo wrong}";

    let result = run(&Project::new(), flow, &["-i", "size=3"]).exits(0).json();

    assert_eq!(result["output"], "small");
    assert_eq!(result["steps"]["after_big"]["status"], "skipped");
}

#[test]
fn values_reach_a_command_as_data() {
    let project = Project::new();
    let text = "$(touch made); {{ 7 * 7 }} ${HOME} 'quoted'";
    let flow = r#"inputs: {text: string}
steps:
  word: {run: [sh, -c, 'printf %s "$0"; : ${#0}', "{{ inputs.text }}"]}
  env: {run: 'printf %s "$TEXT"', env: {TEXT: "${UNSET:-}{{ steps.word.output }}"}}
  stdin: {run: cat, stdin: "{{ steps.env.output }}"}"#;

    let result = run(&project, flow, &["-i", &format!("text={text}")]).exits(0).json();

    assert_eq!(result["output"], text);
    assert!(!project.dir().join("made").exists());
}

#[test]
fn a_typed_command_and_a_lone_expression_keep_their_types() {
    let flow = r#"steps:
  count: {run: 'echo ''{"n": 2, "tags": ["a"]}''', output: {n: integer, tags: [string], note: string?}}
output:
  twice: "{{ steps.count.output.n * 2 }}"
  text: "{{ steps.count.output.tags }}{{ steps.count.output.note }}""#;

    let result = run(&Project::new(), flow, &[]).exits(0).json();

    assert_eq!(result["output"], json!({"twice": 4, "text": "[\"a\"]"}));
}

#[test]
fn a_failed_item_is_null_if_the_step_goes_on_after_errors() {
    let flow = r#"steps:
  each:
    for_each: [a, bad, c]
    run: [sh, -c, '[ "$0" != bad ] && echo "$1$0"', "{{ item }}", "{{ index }}"]
    continue_on_error: true"#;

    assert_eq!(
        run(&Project::new(), flow, &[]).exits(0).json()["output"],
        json!(["0a", null, "2c"])
    );
}

#[test]
fn a_later_step_can_see_why_a_tolerated_one_failed() {
    let flow = "steps:
      risky: {run: echo no disk >&2; exit 4, continue_on_error: true}
      tell: {run: [echo, '{{ steps.risky.status }}: {{ steps.risky.error }}']}";

    let told = run(&Project::new(), flow, &[]).exits(0).json()["output"].to_string();

    assert!(told.contains("failed: ") && told.contains("no disk"), "{told}");
}

#[test]
fn progress_shows_an_error_where_it_arises_and_not_for_each_step_that_it_fails() {
    let flow = "steps: {all: {steps: {build: {run: echo no disk >&2; exit 4}}}}";

    let said = run(&Project::new(), flow, &[]).exits(1).err;

    let progress = Vec::from_iter(said.lines().filter(|line| line.starts_with('[')));
    assert_eq!(progress.iter().filter(|line| line.contains("no disk")).count(), 1, "{said}");
    assert!(progress.ends_with(&["[all/build] failed", "[all] failed"]), "{said}");
}

#[tokio::test]
async fn the_errors_of_a_run_name_the_step_whose_command_failed() {
    let project = Project::new();
    let file = project.dir().join(project.write("flow.yaml", "steps: {build: {run: exit 4}}"));
    let job = petasos::Workflow::load(file).unwrap().job();

    let outcome = project.runtime().await.run(job).await.unwrap();

    assert_eq!(outcome.errors(), ["step build: ERROR: the command ended with exit status 4"]);
}

#[test]
fn a_failure_lets_running_steps_finish_starts_no_more_and_gives_the_fixed_reply() {
    let project = Project::new();
    let flow = "on_failure: Sorry.
steps:
  bad: {run: 'until [ -e began ]; do sleep 0.01; done; touch failed; echo no table >&2; exit 1'}
  running: {run: 'touch began; until [ -e failed ]; do sleep 0.01; done; echo finished >> log'}
  later: {needs: bad, run: echo started >> log}";

    let result = run(&project, flow, &[]).exits(1).json();

    assert_eq!((&result["status"], &result["output"]), (&json!("failed"), &json!("Sorry.")));
    assert!(result["error"].to_string().contains("no table"));
    assert_eq!(project.lines("log"), ["finished"]);
}

#[test]
fn a_step_that_runs_out_of_time_fails_and_its_processes_end() {
    let project = Project::new();
    let flow = "steps: {slow: {run: 'sleep 600 & echo $! > pid; wait', timeout: 2s}}";

    let result = run(&project, flow, &[]).exits(1).json();

    assert!(result["error"].to_string().contains("timed out"));
    wait_for(|| !is_alive(&project.lines("pid")[0]));
}

#[test]
fn a_template_that_fails_names_its_line() {
    let flow = "inputs: {n: integer?}\nsteps:\n  a: {run: 'true', if: inputs.n > 1}";

    let error = run(&Project::new(), flow, &[]).exits(1).json()["error"].to_string();

    assert!(error.contains("flow.yaml:3") && error.contains("inputs.n > 1"), "{error}");
}

#[test]
fn an_unset_variable_stops_a_run_before_anything_runs_unless_its_step_may_be_skipped() {
    let project = Project::new();
    let flow = "steps:
      first: {run: echo ran >> log}
      second: {needs: first, run: 'true', env: {A: '${NOT_SET}'}}";

    assert!(run(&project, flow, &[]).exits(2).err.contains("NOT_SET"));
    assert!(project.lines("log").is_empty());
    run(&project, &flow.replace("first: {", "first: {if: false, "), &[]).exits(0);
}

#[test]
fn bad_inputs_are_listed_together_and_nothing_runs() {
    let project = Project::new();
    let flow = "inputs: {count: integer, city: string}\nsteps: {a: {run: echo ran >> log}}";

    let err = run(&project, flow, &["-i", "count=many", "-i", "ciyt=Oslo"]).exits(2).err;

    assert!(err.contains("an integer") && err.contains("did you mean `city`?"), "{err}");
    assert!(project.lines("log").is_empty());
}

#[test]
fn a_used_workflow_is_found_from_the_file_that_uses_it_and_gets_typed_inputs() {
    let project = Project::new();
    project.write(
        "parts/outer.yaml",
        "inputs: {n: integer}\nsteps: {a: {uses: inner.yaml, with: {n: '{{ inputs.n }}'}}}",
    );
    project.write(
        "parts/inner.yaml",
        "inputs: {n: integer, by: {type: integer, default: 10}}
steps: {a: {run: [echo, '{{ inputs.n * inputs.by }}'], output: integer}}",
    );
    let flow =
        "steps: {each: {for_each: range(3), uses: parts/outer.yaml, with: {n: '{{ item }}'}}}";

    assert_eq!(run(&project, flow, &[]).exits(0).json()["output"], json!([0, 10, 20]));
}

#[test]
fn a_service_that_a_step_started_can_go_on_printing() {
    let project = Project::new();
    let flow = "steps:
      start: {run: '(until [ -e go ]; do sleep 0.01; done; seq 100000 && echo lived > log) &'}
      use: {needs: start, run: 'touch go; until [ -e log ]; do sleep 0.01; done', timeout: 1m}";

    run(&project, flow, &[]).exits(0);
}

#[test]
fn a_command_inherits_no_key_of_the_homes_models_and_knows_its_directory() {
    let project = Project::new();
    project.petasos(&["runs"]).exits(0);
    let models = "models: {spare: {provider: vllm, model: m, api_key: '${SPARE}'}}";
    std::fs::write(project.home().join("config.yaml"), models).unwrap();
    let mut command =
        project.command(&["run", project.write("a.yaml", "steps: {a: {run: [env]}}")]);

    let out = project.spawn(command.env("SPARE", "key").env("PWD", "/")).wait().exits(0).out;

    let directory = format!("PWD={}\n", project.dir().canonicalize().unwrap().display());
    assert!(!out.contains("SPARE") && out.contains(&directory), "{out}");
}
