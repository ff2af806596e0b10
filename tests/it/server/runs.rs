//! Starting runs: idempotency, sessions, the queue, canaries, bad requests and the OpenAPI document.

use futures_util::future::join_all;

use super::rig::*;

fn saying(text: &str, session: &str) -> Value {
    json!({"inputs": {"text": text}, "session": session})
}

#[tokio::test]
async fn requests_with_one_key_are_one_run_even_at_once_and_after_a_restart() {
    let (project, provider) = (Project::new(), calling("log"));
    let served = Served::start(&project, &desk(&provider));
    let keyed = |served: &Served, fields| send(served.order(fields).header("idempotency-key", "k"));
    let answers = join_all((0..12).map(|_| keyed(&served, json!({})))).await;
    let id = answers[0].1["run_id"].as_str().unwrap();
    assert!(
        answers.iter().all(|(status, run)| *status == 202 && run["run_id"] == id),
        "{answers:?}"
    );
    served.settled(id, "completed").await;
    served.process.kill();

    let served = Served::start(&project, &desk(&provider));
    let (status, run) = keyed(&served, json!({})).await;
    assert_eq!((status, &run["output"]), (202, &json!("done")));
    assert_eq!(keyed(&served, json!({"inputs": {"text": "Other."}})).await.0, 409);
    assert_eq!((project.lines("log.txt").len(), provider.requests().len()), (1, 2));
}

#[tokio::test]
async fn a_repeated_key_does_not_retry_a_failed_run() {
    let project = Project::new();
    let provider = Provider::in_order([Answer::failure(400, "no"), Answer::text("yes")]);
    let served = Served::start(&project, &desk(&provider));
    for _ in 0..2 {
        let (_, run) = send(served.order(json!({})).header("idempotency-key", "k")).await;
        served.settled(run["run_id"].as_str().unwrap(), "failed").await;
    }
    assert_eq!(provider.requests().len(), 1);
}

#[tokio::test]
async fn a_sessions_runs_keep_their_order_and_history_across_a_kill() {
    let (project, gate) = (Project::new(), Gate::default());
    let provider = echoing(&gate);
    let served = Served::start(&project, &desk(&provider));
    let mut ids = Vec::new();
    for text in ["one", "two", "dropped", "three"] {
        ids.push(served.submit(saying(text, "ann")).await);
    }
    assert_eq!(served.run(&ids[1]).await["queued"], true);
    let (_, cancelled) = served.post(&format!("/v1/runs/{}/cancel", ids[2]), json!({})).await;
    assert_eq!(cancelled["status"], "cancelled");
    let other = served.submit(saying("apart", "bob")).await;
    until(async || provider.requests().len() == 2).await;
    served.process.kill();
    gate.open();

    let served = Served::start(&project, &desk(&provider));
    served.settled(&ids[3], "completed").await;
    served.settled(&other, "completed").await;
    let history = |last| provider.requests().iter().rfind(|it| it.last() == last).unwrap().text();
    assert_eq!(history("three").trim(), "one\none\ntwo\ntwo\nthree");
    assert_eq!(history("apart").trim(), "apart");
}

#[tokio::test]
async fn a_full_queue_refuses_new_runs_and_still_answers_for_known_ones() {
    let (project, gate) = (Project::new(), Gate::default());
    let provider = echoing(&gate);
    let served =
        Served::with(&project, &desk(&provider), &["--concurrency", "1", "--queue", "1"], &[]);
    let keyed = |key| served.order(json!({})).header("idempotency-key", key);
    send(keyed("a")).await;
    let (_, queued) = send(keyed("b")).await;
    let refused = keyed("c").send().await.unwrap();
    assert!(refused.status() == 429 && refused.headers().contains_key("retry-after"));
    assert_eq!(send(keyed("b")).await.0, 202);
    assert_eq!(served.get("/v1/runs").await.1.as_array().unwrap().len(), 2);
    gate.open();
    served.settled(queued["run_id"].as_str().unwrap(), "completed").await;
    assert_eq!(provider.most_in_flight(), 1);
    assert_eq!(send(keyed("c")).await.0, 202);
}

#[tokio::test]
async fn cancelling_stops_a_run_at_work_and_frees_its_slot() {
    let (project, gate) = (Project::new(), Gate::default());
    let provider = echoing(&gate);
    let served = Served::with(&project, &desk(&provider), &["--concurrency", "1"], &[]);
    let (first, second) = (served.submit(json!({})).await, served.submit(json!({})).await);
    until(async || provider.requests().len() == 1).await;
    let cancel = async |id| served.post(&format!("/v1/runs/{id}/cancel"), json!({})).await;
    assert_eq!(cancel(&first).await.1["status"], "cancelled");
    gate.open();
    served.settled(&second, "completed").await;
    assert_eq!(cancel(&second).await.0, 409);
}

#[tokio::test]
async fn bad_requests_are_refused_by_name_and_nothing_runs() {
    let (project, provider) = (Project::new(), calling("log"));
    let served = Served::start(&project, &desk(&provider));
    let raw = |body: Vec<u8>| served.request(Method::POST, "/v1/runs").body(body);
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    for (request, status, named) in [
        (served.order(json!({"inputs": {"txt": ""}})), 400, "`text`"),
        (served.order(json!({"inputs": {"text": []}})), 400, "text"),
        (served.order(json!({"inputs": {"text": deep}})), 400, "64 levels"),
        (served.order(json!({"input": {}})), 400, "`input`"),
        (served.order(json!({"session": ""})), 400, "session"),
        (served.order(json!({})).header("idempotency-key", ""), 400, "Idempotency-Key"),
        (raw(br#"{"workflow": "dsk"}"#.into()), 404, "`desk`"),
        (raw(b"{\n\"workflow\": }".into()), 400, "line 2"),
        (raw(vec![0xff, 0x80, 0x80]), 400, "body"),
        (raw(vec![b' '; (16 << 20) + 1]), 413, "16 MiB"),
        (served.request(Method::GET, "/v1/runs?limit=0"), 400, "limit"),
        (served.request(Method::GET, "/v1/runs/none"), 404, "none"),
        (served.request(Method::GET, "/v1/runs/none/events"), 404, "none"),
        (served.request(Method::DELETE, "/v1/runs"), 405, "method"),
    ] {
        let (found, body) = send(request).await;
        let message = body["error"]["message"].as_str().unwrap_or_default();
        assert!(found == status && message.contains(named), "{named}: {found} {body}");
    }
    assert_eq!(served.get("/v1/runs").await, (200, json!([])));
}

#[test]
fn a_workflow_that_could_never_run_is_refused_at_the_start() {
    let project = Project::new();
    let flow = json!({
        "models": {"default": {"base_url": "http://127.0.0.1:1", "model": "m", "api_key": "${DESK_KEY}"}},
        "steps": {"work": {"prompt": "Go."}},
    });
    let file = project.write(FILE, flow.to_string());
    let ended = project.petasos(&["serve", file, "--listen", "127.0.0.1:0"]).exits(2);
    assert!(ended.err.contains("DESK_KEY"), "{}", ended.err);
}

#[tokio::test]
async fn a_canary_gets_a_share_of_the_sessions_and_keeps_them() {
    let (project, provider) = (Project::new(), echoing(&Gate::opened()));
    let mut canary = desk(&provider);
    canary["output"] = "new".into();
    project.write("next.json", canary.to_string());
    let served = Served::with(&project, &desk(&provider), &["--canary", "next.json=50"], &[]);
    let round = || {
        join_all((0..12).map(async |customer| {
            let id = served.submit(saying("old", &format!("customer {customer}"))).await;
            let run = served.settled(&id, "completed").await;
            assert_eq!(
                run["workflow"],
                if run["output"] == "new" { "desk:canary" } else { "desk" }
            );
            run["output"] == "new"
        }))
    };
    let first = round().await;
    assert!(first.contains(&true) && first.contains(&false));
    assert_eq!(round().await, first);
    let metrics = served.get("/metrics").await.1;
    let line = |it: &&str| {
        it.starts_with("petasos_runs_total")
            && it.contains("desk:canary")
            && it.contains("completed")
    };
    let counted = metrics.as_str().unwrap().lines().find(line).unwrap();
    assert!(
        counted.ends_with(&format!(" {}", 2 * first.iter().filter(|it| **it).count())),
        "{counted}"
    );
}

#[tokio::test]
async fn the_list_is_paged_newest_first_and_has_the_commands_runs() {
    let (project, provider) = (Project::new(), echoing(&Gate::opened()));
    let served = Served::start(&project, &desk(&provider));
    let older = served.submit(json!({})).await;
    served.settled(&older, "completed").await;
    project.petasos(&["run", FILE, "--run-id", "by hand/1"]).exits(0);
    assert_eq!(served.get("/v1/runs?limit=1").await.1[0]["run_id"], "by hand/1");
    assert_eq!(
        served.get("/v1/runs?after=by%20hand%2F1").await.1,
        json!([served.run(&older).await])
    );
    assert_eq!(served.run("by%20hand%2F1").await["output"], "Go.");
}

#[tokio::test]
async fn the_openapi_document_names_real_routes_and_fits_their_answers() {
    let (project, provider) = (Project::new(), calling("pay"));
    let served = Served::start(&project, &desk(&provider));
    let (_, document) = served.get("/openapi.json").await;
    let fits = |name: &str, value: &Value| {
        let schema = json!({"$ref": format!("#/components/schemas/{name}"), "components": document["components"]});
        jsonschema::is_valid(&schema, value)
    };
    assert!(fits("NewRun", &json!({"workflow": "desk", "inputs": {"text": "Hi."}})));
    assert!(!fits("NewRun", &json!({"workflow": "desk", "inputs": {"text": 1}})));
    let id = served.submit(json!({})).await;
    let run = served.settled(&id, "waiting").await;
    assert!(fits("Run", &run), "{run}");
    let described = document["components"]["schemas"]["Run"]["properties"].as_object().unwrap();
    assert!(run.as_object().unwrap().keys().eq(described.keys()));
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in [Method::GET, Method::POST] {
            let is_described = operations.get(method.as_str().to_lowercase()).is_some();
            let (status, body) = send(served.request(method, &path.replace("{id}", "none"))).await;
            assert_eq!(
                status != 405 && !body.to_string().contains("no such route"),
                is_described,
                "{path}"
            );
            assert!(status < 400 || fits("Error", &body), "{path}: {body}");
        }
    }
}
