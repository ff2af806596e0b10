//! `notify`, under the command and the library.

use petasos::{Status, Tool, ToolContext, ToolError, Workflow};
use serde_json::{Value, json};

use crate::support::{
    kit::Deeds,
    project::{Project, wait_for},
};

/// Notes its text in `told`, and then waits while `hold` exists.
const TELL: &str = r#"echo $0 >> told; while [ -e hold ]; do sleep 0.02; done"#;
const RUN: [&str; 4] = ["run", "flow.json", "--run-id", "r"];

/// A workflow that tells of everything, by a tool with this `effect` that would need approval.
pub fn notifying(steps: Value, effect: &str) -> Value {
    json!({
        "inputs": {"n": "integer?"},
        "tools": {"tell": {
            "args": {"text": "string"},
            "run": ["sh", "-fc", TELL, "{{ args.text }}"],
            "effect": effect,
            "approve_if": true,
            "timeout": "10m",
        }},
        "steps": steps,
        "notify": {
            "when": ["waiting", "failed", "exhausted", "completed"],
            "tool": "tell",
            "with": {"text": "{{ run.status }} {{ run.summary or run.output }} {{ inputs.n }}"},
        },
    })
}

pub fn told(project: &Project) -> Vec<String> {
    project.lines("told")
}

pub fn hold(project: &Project) {
    project.write("hold", "");
}

pub fn release(project: &Project) {
    std::fs::remove_file(project.dir().join("hold")).unwrap();
}

fn project_with(flow: &Value) -> Project {
    let project = Project::new();
    project.write("flow.json", flow.to_string());
    project
}

#[test]
fn each_question_and_each_ending_is_told_of_once() {
    let steps = json!({
        "a": {"approve": "A?"},
        "b": {"ask": "B?"},
        "go": {"needs": ["a", "b"], "wait_for": "go"},
        "c": {"needs": "go", "run": "cat mended"},
    });
    let project = project_with(&notifying(steps, "unsafe"));
    for (command, code, count) in [
        (&RUN[..], 3, 2),
        (&RUN, 3, 2),
        (&["approve", "--run", "r"], 0, 2),
        (&RUN, 3, 2),
        (&["answer", "--run", "r", "Yes."], 0, 2),
        (&RUN, 3, 2),
        (&["signal", "go"], 0, 2),
        (&RUN, 1, 3),
        (&["resume", "r"], 1, 4),
    ] {
        project.petasos(command).exits(code);
        assert_eq!(told(&project).len(), count, "after {command:?}");
    }
    project.write("mended", "fine");
    for _ in 0..2 {
        assert!(!project.petasos(&["resume", "r"]).exits(0).err.contains("warning"));
    }
    let mut told = told(&project);
    told[..2].sort();
    assert_eq!([&told[0], &told[1], &told[4]], ["waiting A?", "waiting B?", "completed fine"]);
    assert!(told.len() == 5 && told[2].starts_with("failed step `c`"), "{told:?}");
}

#[test]
fn a_run_that_sleeps_beside_a_question_tells_of_it() {
    let project =
        project_with(&notifying(json!({"a": {"approve": "A?"}, "nap": {"wait": "1d"}}), "unsafe"));
    let mut run = project.start(&RUN);
    wait_for(|| told(&project) == ["waiting A?"]);
    assert!(!run.has_ended());
    run.kill();
    project.petasos(&["resume", "r", "--no-wait"]).exits(3);
    assert_eq!(told(&project).len(), 1);
}

#[test]
fn a_notification_that_is_cut_off_outlives_prune_and_is_repeated_if_its_effect_allows() {
    for (effect, signal, count) in [
        ("idempotent", "KILL", 2),
        ("idempotent", "INT", 2),
        ("unsafe", "KILL", 1),
        ("unsafe", "INT", 1),
    ] {
        let mut flow = notifying(json!({"a": {"value": "done"}}), effect);
        let later = json!({"when": "completed", "tool": "tell", "with": {"text": "later"}});
        flow["notify"] = json!([flow["notify"], later]);
        let project = project_with(&flow);
        hold(&project);
        let run = project.start(&RUN);
        wait_for(|| told(&project).len() == 1);
        assert_eq!(project.petasos(&["runs", "--json"]).json()[0]["status"], "completed");
        assert!(project.petasos(&["cancel", "r"]).exits(2).err.contains("already completed"));
        run.signal(signal);
        let advice = "`petasos resume r` makes what is owed, but does not repeat an unsafe call";
        assert_eq!(run.wait().err.contains(advice), signal == "INT");
        release(&project);
        assert!(project.petasos(&["prune", "--older-than", "0"]).err.contains("0 runs"));

        let resumed = project.petasos(&["resume", "r"]).exits(0);
        assert_eq!(
            resumed.err.matches("may or may not have had its effect").count(),
            2 - count,
            "{resumed:?}"
        );
        assert_eq!(told(&project), [vec!["completed done"; count], vec!["later"]].concat());
        assert!(project.petasos(&["prune", "--older-than", "0"]).err.contains("1 run"));
    }
}

#[test]
fn a_batch_tells_of_each_row_and_of_one_that_was_cut_off_without_retrying_it() {
    let steps =
        json!({"a": {"run": ["sh", "-c", "echo $0 >> ran; test $0 = 2", "{{ inputs.n }}"]}});
    let project = project_with(&notifying(steps, "idempotent"));
    let batch = ["batch", "flow.json", project.write("rows.csv", "n\n1\n2\n"), "-o", "out.jsonl"];
    hold(&project);
    let first = project.start(&batch);
    wait_for(|| told(&project).len() == 2);
    first.kill();
    release(&project);
    for _ in 0..2 {
        project.petasos(&batch).exits(5);
        let count = |status| told(&project).iter().filter(|it| it.starts_with(status)).count();
        assert_eq!((count("failed"), count("completed"), project.lines("ran").len()), (2, 2, 2));
    }
}

#[test]
fn a_notifications_price_comes_out_of_the_runs_budget_and_its_failure_is_a_warning() {
    let mut flow = notifying(json!({"a": {"value": "done"}}), "unsafe");
    flow["tools"]["tell"]["price"] = 0.5.into();
    let project = project_with(&flow);
    let run =
        |cap| project.petasos(&["run", "flow.json", "--json", "-q", "--max-cost", cap]).exits(0);
    assert_eq!(run("1").json()["usage"]["cost_usd"], 0.5);
    let refused = run("0.1");
    assert!(refused.err.contains("warning: the notification by `tell` failed"), "{refused:?}");
    assert_eq!(told(&project).len(), 1);
    let shown = project.petasos(&["show", refused.json()["run_id"].as_str().unwrap()]).exits(0);
    assert!(shown.out.contains("the notification by `tell` failed"), "{shown:?}");
}

#[test]
fn a_row_that_a_cap_or_a_shared_budget_leaves_pending_is_not_told_of() {
    let mut flow = notifying(json!({"a": {"tool": "dear"}}), "unsafe");
    flow["tools"]["dear"] = json!({"run": ["true"], "price": 1});
    let batch = ["batch", "flow.json", "rows.csv", "-o", "out.jsonl", "--json"];
    let shared = json!({"shared": [{"name": "all", "cost_usd": 0.5}]});
    for (budget, flags) in [(json!({}), &["--max-cost", "0.5"][..]), (shared, &[])] {
        flow["budget"] = budget;
        let project = project_with(&flow);
        project.write("rows.csv", "n\n1\n2\n");
        assert_eq!(project.petasos(&[&batch, flags].concat()).exits(4).json()["pending"], 2);
        assert_eq!(told(&project), [""; 0]);
        project.petasos(&[&RUN, flags].concat()).exits(4);
        assert_eq!(told(&project).len(), 1);
    }
}

#[test]
fn validate_warns_of_a_priced_tool_that_is_to_tell_of_a_spent_dollar_cap() {
    let (dollars, tokens) = (json!({"cost_usd": 1}), json!({"tokens": 1000}));
    for (budget, price, when, warns) in [
        (&dollars, 0.1, "exhausted", true),
        (&dollars, 0.1, "failed", false),
        (&dollars, 0.0, "exhausted", false),
        (&tokens, 0.1, "exhausted", false),
    ] {
        let mut flow = notifying(json!({"a": {"value": "done"}}), "unsafe");
        flow["budget"] = budget.clone();
        (flow["tools"]["tell"]["price"], flow["notify"]["when"]) = (price.into(), when.into());
        let checked = project_with(&flow).petasos(&["validate", "flow.json"]).exits(0);
        assert_eq!(checked.err.contains("`tell` has a `price`"), warns, "{checked:?}");
    }
}

#[test]
fn a_run_whose_time_is_up_still_tells_of_that() {
    let project = project_with(&notifying(json!({"a": {"run": "sleep 600"}}), "unsafe"));
    project.petasos(&["run", "flow.json", "--max-time", "50ms"]).exits(4);
    assert_eq!(told(&project), ["exhausted the budget of 50ms of time is spent"]);
}

#[test]
fn a_backtest_and_a_scenario_tell_nobody_and_an_edit_runs_no_step_again() {
    let mut flow = notifying(json!({"a": {"run": "echo ran >> ran"}}), "read_only");
    let project = project_with(&flow);
    project.petasos(&RUN).exits(0);
    project.petasos(&["backtest", "flow.json"]).exits(0);
    let scenario = json!({"tools": {"tell": {"real": true}}, "commands": {"a": "ok"}, "expect": {"status": "completed"}});
    let scenario = json!({"workflow": "flow.json", "scenarios": {"quiet": scenario}}).to_string();
    project.petasos(&["test", project.write("flow.test.yaml", scenario)]).exits(0);
    assert_eq!(told(&project).len(), 1);

    flow["notify"]["with"]["text"] = "edited".into();
    flow["triggers"] = json!({"nightly": {"cron": "0 6 * * *"}});
    project.write("flow.json", flow.to_string());
    let run = project.petasos(&["run", "flow.json", "--reuse", "r", "--json"]).exits(0).json();
    assert_eq!((&run["steps"]["a"]["reused"], project.lines("ran").len()), (&json!(true), 1));
    assert_eq!(told(&project), ["completed", "edited"]);
}

#[tokio::test]
async fn a_programs_tool_is_called_before_its_run_returns() {
    let (project, deeds) = (Project::new(), Deeds::default());
    let noted = deeds.clone();
    let schema = json!({"type": "object"});
    let tell =
        Tool::with_schema("tell", "Tells.", schema, move |it: Value, context: ToolContext| {
            let deeds = noted.clone();
            async move {
                let note = async {
                    deeds.push(it["text"].clone());
                    Ok::<_, ToolError>(())
                };
                context.step("note", note).await?;
                Ok::<_, ToolError>("told")
            }
        });
    let text = "steps: {a: {value: done}}\nnotify: {when: completed, tool: tell, with: {text: '{{ run.output }}'}}";
    let job = Workflow::parse_with(text, [tell]).unwrap().job().id("r");
    let runtime = project.runtime().await;
    for _ in 0..2 {
        let outcome = runtime.run(job.clone()).await.unwrap();
        assert_eq!((outcome.status(), outcome.errors()), (Status::Completed, &[][..]));
        assert_eq!(deeds.all(), ["done"]);
    }
}
