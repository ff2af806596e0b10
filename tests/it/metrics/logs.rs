//! `--log-file` and `RUST_LOG`.

use serde_json::{Value, json};

use super::{RUN, assert_holds_nothing_private, shop};
use crate::support::{
    project::{Project, wait_for},
    provider::{Answer, Provider},
};

fn charges(project: &Project) -> Vec<Value> {
    let lines = project.lines("log.jsonl");
    let events = lines.iter().map(|line| serde_json::from_str::<Value>(line).unwrap());
    events.filter(|event| event["target"] == "petasos::audit").collect()
}

#[track_caller]
fn assert_adds_up(charges: &[Value], usage: &Value) {
    for field in ["iterations", "input_tokens", "cached_tokens", "output_tokens", "cost_usd"] {
        let sum: f64 = charges.iter().map(|charge| charge[field].as_f64().unwrap()).sum();
        assert!((sum - usage[field].as_f64().unwrap()).abs() < 1e-12, "{field}: {sum} in {usage}");
    }
}

#[test]
fn the_charges_in_the_log_add_up_to_the_runs_usage_and_name_who_spent_them() {
    let project = Project::new();
    let _provider = shop(&project, "true");
    let ended = project.petasos(&[&RUN[..], &["--json", "--log-file", "log.jsonl"]].concat());
    let charges = charges(&project);
    assert_adds_up(&charges, &ended.exits(0).json()["usage"]);
    let who = ["run_id", "workflow", "path", "model", "basis"].map(|key| &charges[0][key]);
    assert_eq!(json!(who), json!(["order-17", "shop", "work/lead", "m", "reported"]));
    assert!(charges[1]["path"].as_str().unwrap().starts_with("work/lead/helper."));
    assert_holds_nothing_private(&project.lines("log.jsonl").join("\n"));
}

#[test]
fn a_strict_filter_leaves_the_charges_in() {
    let project = Project::new();
    let _provider = shop(&project, "true");
    let mut command = project.command(&RUN);
    project.spawn(command.env("PETASOS_LOG_FILE", "log.jsonl").env("RUST_LOG", "error")).wait();
    assert_eq!((charges(&project).len(), project.lines("log.jsonl").len()), (3, 3));
}

#[test]
fn a_request_that_a_kill_cut_off_is_in_the_log_as_the_resumed_run_charges_it() {
    let project = Project::new();
    let never = Answer::text("late").after(std::time::Duration::from_secs(100));
    let provider = Provider::in_order([never, Answer::text("done")]);
    let model =
        format!("{{base_url: '{}', model: m, price: {{input: 3, output: 9}}}}", provider.url());
    project.write("w.yaml", format!("models: {{default: {model}}}\nsteps: {{a: {{prompt: hi}}}}"));
    let args = "run w.yaml --run-id r --max-cost 1 --json --log-file log.jsonl";
    let args: Vec<&str> = args.split(' ').collect();
    let run = project.start(&args);
    wait_for(|| provider.requests().len() == 1);
    run.kill();

    let usage = project.petasos(&args).exits(0).json()["usage"].clone();
    let charges = charges(&project);
    assert_eq!(json!([charges[0]["basis"], charges[1]["basis"]]), json!(["bound", "reported"]));
    assert_adds_up(&charges, &usage);
}

#[test]
fn a_log_that_cannot_be_written_is_refused_before_anything_is_spent() {
    let project = Project::new();
    let provider = shop(&project, "true");
    let ended = project.petasos(&[&RUN[..], &["--log-file", "no/such/log"]].concat()).exits(2);
    assert!(ended.err.contains("cannot write the log no/such/log"), "{}", ended.err);
    assert!(provider.requests().is_empty());
}

#[test]
fn text_logs_go_to_standard_error_inside_their_spans() {
    let project = Project::new();
    let _provider = shop(&project, "echo result");
    let ended = project.spawn(project.command(&RUN).env("RUST_LOG", "info")).wait().exits(0);
    assert_eq!(ended.out, "result\n");
    let failed = ended.err.lines().find(|line| line.contains("the request failed")).unwrap();
    assert!(["run{", "step{", "agent{", "tool{", "turn{"].iter().all(|it| failed.contains(it)));
}
