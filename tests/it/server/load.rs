//! Many runs, and readers that do not read. Nothing here is timed: a server that held either back
//! would never finish.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use futures_util::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_runs_are_at_work_at_once() {
    const RUNS: usize = 1000;
    let limit = getrlimit(Resource::Nofile);
    if limit.current < Some(4096) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(4096), ..limit }).unwrap();
    }
    let (project, gate) = (Project::new(), Gate::default());
    let provider = echoing(&gate);
    let served = Served::start(&project, &desk(&provider));
    let submitted =
        (0..RUNS).map(|number| served.submit(json!({"inputs": {"text": number.to_string()}})));
    let ids: Vec<String> = stream::iter(submitted).buffered(50).collect().await;
    until(async || provider.most_in_flight() == RUNS).await;
    assert_eq!(
        served.get("/healthz").await.1,
        json!({"status": "ok", "working": RUNS, "queued": 0})
    );
    gate.open();
    until(async || served.get("/healthz").await.1["working"] == 0).await;
    let (_, runs) = served.get("/v1/runs?limit=1000").await;
    assert_eq!(runs.as_array().unwrap().len(), RUNS);
    for run in runs.as_array().unwrap() {
        let number: usize = run["output"].as_str().unwrap().parse().unwrap();
        assert_eq!(run["run_id"], ids[number]);
    }
}

#[tokio::test]
async fn a_run_finishes_while_its_reader_stalls_and_the_reader_then_misses_nothing() {
    // Together, more than the buffers of both sockets hold.
    const RESULTS: usize = 4;
    const RESULT_BYTES: usize = 4 << 20;
    let (project, gate) = (Project::new(), Gate::default());
    let held = gate.clone();
    let provider = Provider::start(move |request| {
        held.pass();
        match request.turn() {
            turn @ ..RESULTS => Answer::call("log", json!({"n": turn})),
            _ => Answer::text("done"),
        }
    });
    let mut flow = desk(&provider);
    flow["tools"]["log"]["run"] = format!("head -c {RESULT_BYTES} /dev/zero | tr '\\0' '~'").into();
    let served = Served::start(&project, &flow);
    let id = served.submit(json!({})).await;
    let mut reader = TcpStream::connect(served.url.trim_start_matches("http://")).unwrap();
    write!(reader, "GET /v1/runs/{id}/events HTTP/1.0\r\n\r\n").unwrap();
    reader.peek(&mut [0]).unwrap();
    gate.open();
    until(async || served.get("/healthz").await.1["working"] == 0).await;
    assert_eq!(served.run(&id).await["output"], "done");

    let mut stream = String::new();
    reader.read_to_string(&mut stream).unwrap();
    let events = frames(&stream);
    let results = events.iter().filter_map(|(_, event)| Some(event["result"].as_str()?.len()));
    assert_eq!(results.collect::<Vec<_>>(), [RESULT_BYTES; RESULTS]);
    let ids: Vec<u64> = events.iter().filter_map(|(id, _)| *id).collect();
    assert!(ids.iter().copied().eq(1..=ids.len() as u64));
}
