//! `cancel --agent`.

use super::*;
use crate::support::project::is_alive;

/// `boss` delegates `stuck` and `other`. `stuck` has a helper call `tool`, and `other` calls `beside`.
fn nested(tool: &'static str, beside: &'static str) -> Provider {
    Provider::start(move |request| match (request.task(), request.turn()) {
        ("THE-TASK", 0) => delegate("worker", &["stuck", "other"]),
        ("stuck", 0) => delegate("helper", &["deep"]),
        ("deep", 0) => call(tool),
        ("other", 0) => call(beside),
        _ => Answer::text(request.last()),
    })
}

fn cancel(project: &Project, goal: &str) -> Ended {
    project.petasos(&["cancel", "r", "--agent", &path_of(project, goal)])
}

fn statuses(ended: Ended) -> Vec<Value> {
    reported(ended.exits(0).json()["output"].as_str().unwrap(), "status")
}

fn pending(project: &Project) -> usize {
    project.petasos(&["pending", "--json"]).json().as_array().unwrap().len()
}

#[test]
fn a_subagent_ends_with_all_below_it_and_their_commands() {
    let (project, provider) = (Project::new(), nested("hold", "note"));
    let process = start(&project, &team(&provider));
    wait_until_held(&project);

    cancel(&project, "stuck").exits(0);

    assert_eq!(statuses(process.wait()), ["cancelled", "completed"]);
    wait_for(|| !is_alive(&project.lines("held")[0]));
    let cancelled = tree(&project).into_iter().filter(|node| node["status"] == "cancelled");
    assert_eq!(Vec::from_iter(cancelled.map(|node| node["agent"].clone())), ["worker", "helper"]);
}

#[test]
fn a_cancellation_outlasts_a_kill() {
    let (project, provider) = (Project::new(), nested("hold", "note"));
    let process = start(&project, &team(&provider));
    wait_until_held(&project);
    process.kill();

    cancel(&project, "stuck").exits(0);

    assert_eq!(statuses(resume(&project)), ["cancelled", "completed"]);
    assert_eq!(sent_to(&provider, "HELPER").len(), 1);
}

#[test]
fn the_approval_that_a_cancelled_subagent_waited_for_lapses() {
    let (project, provider) = (Project::new(), nested("pay", "note"));
    start(&project, &team(&provider)).wait().exits(3);
    assert!(cancel(&project, "other").exits(2).err.contains("has ended"));
    assert!(cancel(&project, "THE-TASK").exits(2).err.contains("no subagent"));

    cancel(&project, "stuck").exits(0);

    assert_eq!(pending(&project), 0);
    let deep = path_of(&project, "deep");
    assert!(
        project.petasos(&["tell", "r", "Hi.", "--agent", &deep]).exits(2).err.contains("cancelled")
    );
    assert_eq!(statuses(resume(&project)), ["cancelled", "completed"]);
    assert_eq!(
        (project.lines("log"), sent_to(&provider, "HELPER").len()),
        (vec!["noted".into()], 1)
    );
}

#[test]
fn a_subagent_that_is_parked_in_a_live_run_ends_at_once() {
    let (project, provider) = (Project::new(), nested("pay", "hold"));
    let process = start(&project, &team(&provider));
    wait_until_held(&project);
    wait_for(|| pending(&project) == 1);

    cancel(&project, "deep").exits(0);

    wait_for(|| provider.requests().iter().any(|it| it.last().contains("cancelled")));
    wait_for(|| pending(&project) == 0);
    project.write("go", "");
    assert_eq!(statuses(process.wait()), ["completed", "completed"]);
    assert!(project.lines("log").is_empty());
}

#[test]
fn a_batchs_rows_are_told_and_cancelled_apart() {
    let (project, provider) = (Project::new(), nested("pay", "note"));
    let mut flow = team(&provider);
    flow["inputs"] = json!({"n": "string"});
    let (file, rows) =
        (project.write("flow.json", flow.to_string()), project.write("rows.csv", "n\n1\n2\n"));
    let batch = || project.petasos(&["batch", file, rows, "-o", "out.jsonl", "--json"]);
    batch().exits(3);
    let row: Value = project.lines("out.jsonl")[0].parse().unwrap();
    let run = row["run_id"].as_str().unwrap();
    let shown = project.petasos(&["show", run, "--json"]).json();
    let helper = shown["tree"].as_array().unwrap().iter().find(|node| node["agent"] == "helper");
    let path = helper.unwrap()["path"].as_str().unwrap();

    project.petasos(&["tell", run, "METRES"]).exits(0);
    project.petasos(&["cancel", run, "--agent", path]).exits(0);

    let summary = batch().exits(3).json();
    assert_eq!((&summary["completed"], &summary["waiting"]), (&json!(1), &json!(1)));
    assert!(project.lines("out.jsonl")[0].contains("METRES"));
}

#[cfg(feature = "server")]
#[tokio::test]
async fn a_malformed_request_to_cancel_a_subagent_does_not_end_the_run() {
    use crate::server::rig::{Served, send};
    let (project, provider) = (Project::new(), nested("pay", "note"));
    let served = Served::start(&project, &team(&provider));
    let id = served.submit(json!({})).await;
    served.settled(&id, "waiting").await;
    let route = format!("/v1/runs/{id}/cancel");
    let cancel =
        |body: &'static str| send(served.request(reqwest::Method::POST, &route).body(body));

    for body in ["agent=work/boss", r#"{"agent": "work/boss""#] {
        assert_eq!(cancel(body).await.0, 400, "{body}");
    }

    assert_ne!(served.run(&id).await["status"], "cancelled");
    assert_eq!(cancel("no longer wanted").await.0, 200);
    served.settled(&id, "cancelled").await;
}

#[cfg(feature = "server")]
#[tokio::test]
async fn a_server_wakes_the_run_whose_waiting_subagent_is_cancelled() {
    let (project, provider) = (Project::new(), nested("pay", "note"));
    let served = crate::server::rig::Served::start(&project, &team(&provider));
    let id = served.submit(json!({})).await;
    served.settled(&id, "waiting").await;
    let shown = project.petasos(&["show", &id, "--json"]).json();
    let helper = shown["tree"].as_array().unwrap().iter().find(|node| node["agent"] == "helper");
    let (tell, cancel) = (format!("/v1/runs/{id}/tell"), format!("/v1/runs/{id}/cancel"));
    assert_eq!(served.post(&cancel, json!({"agent": ["work/boss"]})).await.0, 400);
    assert_eq!(served.post(&cancel, json!({"agent": "nobody"})).await.0, 409);
    assert_eq!(served.post(&tell, json!({"text": ""})).await.0, 400);
    assert_eq!(served.post("/v1/runs/none/tell", json!({"text": "Hi."})).await.0, 404);

    let told = served.post(&tell, json!({"text": "METRES"})).await;
    let cancelled = served.post(&cancel, json!({"agent": helper.unwrap()["path"]})).await;

    assert_eq!((told, cancelled.0), ((200, json!({"agents": ["work/boss"]})), 200));
    crate::support::project::until(async || served.run(&id).await["status"] == "completed").await;
    let output = served.run(&id).await["output"].to_string();
    assert!(output.contains("cancelled") && output.contains("METRES"), "{output}");
    assert!(served.events(&id).await.text().await.unwrap().contains(r#""type":"told""#));
    assert_eq!(served.post(&tell, json!({"text": "Late."})).await.0, 409);
}

/// `charge` is killed by a signal, so its `once` key stays in doubt and its next call asks a person.
fn in_doubt(goals: &'static [&'static str]) -> (Provider, Value) {
    let provider = Provider::start(move |request| match (request.task(), request.turn()) {
        ("THE-TASK", 0) => delegate("worker", goals),
        ("THE-TASK", _) => Answer::text(request.last()),
        _ if request.last().contains("CHARGED") => Answer::text("done"),
        _ => call("charge"),
    });
    let mut flow = team(&provider);
    flow["tools"]["charge"] = json!({"run": "echo charged >> log; kill -9 $$", "once": "key"});
    flow["agents"]["worker"]["tools"] = json!(["charge"]);
    (provider, flow)
}

#[cfg(feature = "server")]
#[tokio::test]
async fn a_server_wakes_the_run_whose_cancelled_subagent_waited_on_an_unknown_outcome() {
    use crate::{server::rig::Served, support::project::until};
    let (project, (_provider, flow)) = (Project::new(), in_doubt(&["stuck"]));
    let served = Served::start(&project, &flow);
    for is_by_command in [false, true] {
        let id = &served.submit(json!({})).await;
        assert_eq!(served.settled(id, "waiting").await["pending"][0]["kind"], "unknown_outcome");
        let path = workers_of(&project, id).remove(0);

        if is_by_command {
            project.petasos(&["cancel", id, "--agent", &path]).exits(0);
        } else {
            let cancel = format!("/v1/runs/{id}/cancel");
            assert_eq!(served.post(&cancel, json!({"agent": path})).await.0, 200);
        }

        until(async || served.run(id).await["status"] == "completed").await;
        assert_eq!(
            reported(served.run(id).await["output"].as_str().unwrap(), "status"),
            ["cancelled"]
        );
    }
    // The second run was asked about the same key, so the first one's end had decided nothing.
    assert_eq!((project.lines("log").len(), pending(&project)), (1, 0));
}

#[cfg(feature = "server")]
#[tokio::test]
async fn an_unknown_outcome_stays_pending_for_the_subagent_that_is_not_cancelled() {
    use crate::{server::rig::Served, support::project::until};
    for cancelled in [0, 1] {
        let (project, (_provider, flow)) = (Project::new(), in_doubt(&["one", "other"]));
        let served = Served::start(&project, &flow);
        let id = &served.submit(json!({})).await;
        let asked = served.asked(id).await;

        let path = workers_of(&project, id).remove(cancelled);
        assert_eq!(
            served.post(&format!("/v1/runs/{id}/cancel"), json!({"agent": path})).await.0,
            200
        );

        assert_eq!(served.asked(id).await, asked);
        assert_eq!(
            served.post(&asked, json!({"decision": "done", "text": "CHARGED"})).await.0,
            200
        );
        until(async || served.run(id).await["status"] == "completed").await;
        assert_eq!(project.lines("log").len(), 1);
    }
}

#[cfg(feature = "batch")]
#[test]
fn a_batch_takes_up_the_row_whose_cancelled_subagent_waited_on_an_unknown_outcome() {
    let (project, (_provider, mut flow)) = (Project::new(), in_doubt(&["stuck"]));
    flow["inputs"] = json!({"n": "string"});
    let (file, rows) =
        (project.write("flow.json", flow.to_string()), project.write("rows.csv", "n\n1\n"));
    let batch = || project.petasos(&["batch", file, rows, "-o", "out.jsonl"]);
    batch().exits(3);
    let row: Value = project.lines("out.jsonl")[0].parse().unwrap();
    let run = row["run_id"].as_str().unwrap();

    project.petasos(&["cancel", run, "--agent", &workers_of(&project, run)[0]]).exits(0);

    batch().exits(0);
    assert!(project.lines("out.jsonl")[0].contains("cancelled"));
}

fn workers_of(project: &Project, run: &str) -> Vec<String> {
    let shown = project.petasos(&["show", run, "--json"]).json();
    let workers = shown["tree"].as_array().unwrap().iter().filter(|node| node["agent"] == "worker");
    workers.map(|node| node["path"].as_str().unwrap().into()).collect()
}

#[test]
fn another_step_of_a_live_run_asks_again_about_the_key_that_a_cancelled_subagent_asked_about() {
    let (project, (provider, mut flow)) = (Project::new(), in_doubt(&["stuck"]));
    let later = "until [ -e later ]; do sleep 0.02; done";
    flow["steps"]["gate"] = json!({"run": later});
    flow["steps"]["second"] = json!({"needs": "gate", "agent": "worker", "prompt": "second"});
    flow["steps"]["busy"] = json!({"tool": "hold"});
    let process = start(&project, &flow);
    wait_for(|| pending(&project) == 1);
    let path = workers_of(&project, "r").remove(0);
    project.write("later", "");
    let has_called =
        |node: &Value| node["path"] == "second/worker" && node.to_string().contains("charge");
    wait_for(|| {
        provider.requests().iter().any(|it| it.task() == "second")
            && tree(&project).iter().any(has_called)
    });

    project.petasos(&["cancel", "r", "--agent", &path]).exits(0);
    wait_for(|| provider.requests().iter().any(|it| it.last().contains("cancelled")));
    project.write("go", "");

    assert_eq!(process.wait().exits(3).json()["pending"][0]["kind"], "unknown_outcome");
    assert_eq!((pending(&project), project.lines("log").len()), (1, 1));
}
