//! What goes to a worker, and what a worker refuses.

use std::fs;

use super::*;

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn workflows_and_skills_travel_and_written_keys_do_not() {
    let (fleet, _nats) = Fleet::start();
    let provider = Provider::start(|request| match request.turn() {
        0 => Answer::call("skill_view", json!({"name": "tides", "file": "table.txt"})),
        _ => Answer::text(request.last()),
    });
    let project = &fleet.project;
    project.write("parts/skills/tides/SKILL.md", "---\ndescription: Tides.\n---\nRead the table.");
    project.write("parts/skills/tides/table.txt", "high at noon");
    let part = "agents: {a: {skills: [skills]}}\nsteps: {ask: {agent: a, prompt: go}}";
    project.write("parts/part.yaml", part);
    let model = json!({"model": "m", "base_url": provider.url(), "api_key": "written-out"});
    let flow =
        json!({"models": {"default": model}, "steps": {"part": {"uses": "parts/part.yaml"}}});
    project.write("flow.yaml", flow.to_string());

    let batch = fleet.submit(1, &[]);
    wait_for(|| batch.err().contains("Waiting for a worker"));
    fs::remove_dir_all(project.dir().join("parts")).unwrap();
    fs::remove_file(project.dir().join("flow.yaml")).unwrap();
    let _one = fleet.worker("one", &[]);
    assert!(batch.wait().exits(0).err.contains("are not sent to the workers"));
    assert!(fleet.results()[0]["output"].as_str().unwrap().contains("high at noon"));
    assert_eq!(provider.requests()[0].key(), "");
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn rows_and_replies_may_be_larger_than_a_message() {
    let nats = Nats::start("max_payload: 65536");
    let fleet = Fleet::at(nats.url());
    let provider =
        Provider::start(|request| Answer::text("é".repeat(request.task().parse().unwrap())));
    let prompt = json!({"only": {"prompt": "{{ inputs.n | length }}"}});
    fleet.flow(&provider, json!({"inputs": {"n": "string"}, "steps": prompt}));
    fleet.project.write("big.jsonl", json!({"n": "x".repeat(1_200_000)}).to_string());
    let _one = fleet.worker("one", &[]);
    fleet.command(&["batch", "flow.yaml", "big.jsonl", "-o", "out.jsonl"]).wait().exits(0);
    assert!(fleet.results()[0]["output"] == "é".repeat(1_200_000));
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_restricted_worker_runs_only_what_is_the_same_as_its_own_copy() {
    let (fleet, _nats) = Fleet::start();
    let provider = Provider::start(|request| logs_then_answers(request, 1));
    fleet.flow(&provider, json!({}));
    let copy =
        format!("# Reviewed.\n{}", fleet.project.lines("flow.yaml")[0].replace(",\"", ",\n \""));
    let _one = fleet.worker("one", &["--allow", fleet.project.write("known/flow.yaml", copy)]);
    fleet.submit(1, &[]).wait().exits(0);

    fleet.flow(&provider, json!({"models": {"default": {"model": "another"}}}));
    let refused = fleet.submit(2, &[]).wait().exits(1);
    assert!(refused.err.contains("no worker can run") && refused.err.contains("--allow"));
    assert_eq!((fleet.effects(), fleet.results().len()), (1, 1));
}

#[test]
#[ignore = "needs nats-server; run .ci/nats first"]
fn a_worker_that_lacks_a_variable_leaves_the_rows_to_others() {
    let (fleet, _nats) = Fleet::start();
    let provider = Provider::start(|request| logs_then_answers(request, 0));
    fleet.flow(&provider, json!({}));
    let keyless = fleet.command(&["worker"]);
    let batch = fleet.submit(5, &[]);
    wait_for(|| keyless.err().contains("KEY"));
    let _one = fleet.worker("one", &[]);
    batch.wait().exits(0);
    fleet.assert_every_row_is_answered_once(5);
}
