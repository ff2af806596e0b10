//! A batch and its rows over HTTP, while another process runs it and afterwards.

use super::rig::*;

const BATCH: [&str; 7] = ["batch", FILE, "rows.csv", "-o", "out.jsonl", "--key", "id"];

fn write_rows(project: &Project, tasks: &[&str]) {
    let rows = (1..).zip(tasks).map(|(number, task)| format!("K{number},{task}\n"));
    project.write("rows.csv", format!("id,text\n{}", rows.collect::<String>()));
}

/// The newest batch, once it has these values.
async fn batch_with(served: &Served, wanted: Value) -> Value {
    let read = async || served.get("/v1/batches").await.1[0].clone();
    let fits = |batch: Value| wanted.as_object().unwrap().iter().all(|(key, it)| batch[key] == *it);
    until(async || fits(read().await)).await;
    read().await
}

async fn rows(served: &Served, batch: &Value, query: &str) -> Vec<Value> {
    let path = format!("/v1/batches/{}/rows?{query}", batch["id"].as_str().unwrap());
    let (status, rows) = served.get(&path).await;
    assert_eq!(status, 200, "{rows}");
    rows.as_array().unwrap().clone()
}

fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

#[tokio::test]
async fn rows_are_listed_with_their_causes_and_scores_while_the_batch_runs_and_after_a_kill() {
    let (project, gate) = (Project::new(), Gate::default());
    let held = gate.clone();
    let provider = Provider::start(move |request| match request.task() {
        status @ ("404" | "500") => Answer::failure(400, format!("CRM answered {status}")),
        "slow" => {
            held.pass();
            Answer::text("late")
        }
        task => Answer::text(task),
    });
    let served = Served::start(&project, &desk(&provider));
    write_rows(&project, &["a", "404", "b", "500", "a", "a", "a", "a", "a", "404", "slow", "a"]);
    let flags = ["--concurrency", "1", "--score", "right=output == 'a'"];
    let process = project.start(&[&BATCH[..], &flags].concat());

    let live = batch_with(&served, json!({"status": "running", "failed": 3, "running": 1})).await;
    let causes = live["failures"].as_array().unwrap();
    assert_eq!(
        (column(causes, "rows"), column(causes, "first_row")),
        (json!([2, 1]), json!([2, 4]))
    );
    assert_eq!(live["scores"]["right"]["mean"], 0.6);
    let failed = rows(&served, &live, "status=failed").await;
    assert_eq!(column(&failed, "key"), json!(["K2", "K4", "K10"]));
    assert!(failed[1]["error"].as_str().unwrap().contains("CRM answered 500"));
    assert_eq!(served.run(failed[1]["run_id"].as_str().unwrap()).await["status"], "failed");
    let like = causes[0]["error"].as_str().unwrap().bytes().map(|byte| format!("%{byte:02x}"));
    for (query, numbers) in [
        (&*format!("like={}", like.collect::<String>()), json!([2, 10])),
        ("offset=8&limit=3", json!([9, 10, 11])),
        ("status=completed&sort=score&limit=2", json!([3, 1])),
        ("search=k12", json!([])),
        ("search=k11", json!([11])),
        ("status=pending", json!([12])),
    ] {
        assert_eq!(column(&rows(&served, &live, query).await, "row"), numbers, "{query}");
    }

    process.kill();
    gate.open();
    let killed = batch_with(&served, json!({"status": "interrupted", "pending": 2})).await;
    assert_eq!(killed["failures"], live["failures"]);
    let all = rows(&served, &killed, "").await;
    assert_eq!(all[0]["scores"], json!({"right": 1}));
    let (_, document) = served.get("/openapi.json").await;
    for (name, value) in all.iter().map(|row| ("Row", row)).chain([("Batch", &killed)]) {
        let schema = json!({"$ref": format!("#/components/schemas/{name}"), "components": document["components"]});
        assert!(jsonschema::is_valid(&schema, value), "{value}");
        let described = &document["components"]["schemas"][name]["properties"];
        for field in value.as_object().unwrap().keys() {
            assert!(described.get(field).is_some(), "{name} lacks {field}");
        }
    }
    for query in ["status=lost", "limit=0", "colour=red"] {
        let path = format!("/v1/batches/{}/rows?{query}", killed["id"].as_str().unwrap());
        assert_eq!(served.get(&path).await.0, 400, "{query}");
    }
}

#[tokio::test]
async fn rows_that_were_decided_or_cancelled_no_longer_count_as_waiting() {
    let (project, provider) = (Project::new(), calling("pay"));
    let served = Served::start(&project, &desk(&provider));
    write_rows(&project, &["a", "b", "c"]);
    project.petasos(&BATCH).exits(3);
    let stopped = batch_with(&served, json!({"waiting": 3, "is_behind": false})).await;
    assert_eq!(stopped["has_pending"], true);
    let ids = column(&rows(&served, &stopped, "status=waiting").await, "run_id");
    let id = |at: usize| ids[at].as_str().unwrap();
    served.post(&served.asked(id(0)).await, json!({"decision": "approve"})).await;
    for at in [1, 2] {
        project.petasos(&["cancel", id(at)]).exits(0);
    }

    let now = json!({"waiting": 0, "pending": 1, "failed": 2, "status": "interrupted", "is_behind": true});
    let behind = batch_with(&served, now).await;
    assert_eq!(behind["has_pending"], false);
    let listed = rows(&served, &behind, "").await;
    assert_eq!(column(&listed, "is_due"), json!([true, false, false]));
    assert_eq!(column(&listed, "run_status"), json!(["waiting", "cancelled", "cancelled"]));
    project.petasos(&BATCH).exits(5);
    batch_with(&served, json!({"completed": 1, "failed": 2, "is_behind": false})).await;
}
