//! `tell`.

use std::sync::{Arc, OnceLock};

use petasos::{Agent, ErrorKind};

use super::*;

fn tell(project: &Project, args: &[&str]) -> Ended {
    project.petasos(&[&["tell", "r"], args].concat())
}

/// How often each request holds `text`.
fn counts(requests: &[Request], text: &str) -> Vec<usize> {
    requests.iter().map(|it| it.text().matches(text).count()).collect()
}

#[test]
fn messages_are_read_once_and_in_order_through_a_kill_or_an_interrupt() {
    for (mode, signal) in MODES.into_iter().zip(["KILL", "INT", "KILL", "TERM"]) {
        let provider = Provider::by_turn([call("hold"), call("note"), Answer::text("done")]);
        let (project, mut flow) = (Project::new(), team(&provider));
        flow["models"]["default"]["api_mode"] = mode.into();
        let process = start(&project, &flow);
        wait_until_held(&project);
        assert!(tell(&project, &["LIVE"]).exits(0).err.contains("work/boss"));
        process.signal(signal);
        process.wait();
        tell(&project, &["IDLE"]).exits(0);
        project.write("go", "");

        resume(&project).exits(0);

        let requests = provider.requests();
        assert_eq!([counts(&requests, "LIVE"), counts(&requests, "IDLE")], [[0, 1, 1]; 2]);
        assert!(requests[1].last().ends_with("IDLE") && requests[2].extends(&requests[1]));
        assert!(project.petasos(&["show", "r"]).out.contains("a person says: LIVE"));
    }
}

#[test]
fn what_cannot_be_read_is_refused() {
    let provider = Provider::start(|request| match (request.task(), request.turn()) {
        ("THE-TASK", 0) => delegate("worker", &["quick", "slow"]),
        ("slow", 0) => call("pay"),
        _ => Answer::text("done"),
    });
    let project = Project::new();
    assert!(tell(&project, &["Hello."]).exits(2).err.contains("there is no run"));
    start(&project, &team(&provider)).wait().exits(3);

    let quick = path_of(&project, "quick");
    let long = "x".repeat(16_001);
    for (args, cause) in [
        (&["LOST", "--agent", &quick][..], "has ended"),
        (&["LOST", "--agent", "work"], "no conversation"),
        (&[" "], "1 to 16000 characters"),
        (&[&long], "1 to 16000 characters"),
    ] {
        let said = tell(&project, args).exits(2).err;
        assert!(said.contains(cause), "{said}");
    }
    approve_and_resume(&project).exits(0);
    assert!(tell(&project, &["LOST"]).exits(2).err.contains("has ended (completed)"));
    assert!(provider.requests().iter().all(|it| !it.text().contains("LOST")));
}

#[test]
fn each_outermost_conversation_is_told_and_keeps_it_through_a_handoff_and_compression() {
    let provider = Provider::start(|request| match &request.system[..4] {
        "BOSS" => call("pay").and_call("hand_off", json!({"agent": "helper"})),
        _ if request.text().contains("second") => Answer::text("done"),
        _ if request.text().contains("first") => Answer::text("second").and_call("note", json!({})),
        _ => Answer::text("first").and_call("note", json!({})),
    });
    let (project, mut flow) = (Project::new(), team(&provider));
    flow["agents"]["boss"]["handoffs"] = json!(["helper"]);
    flow["agents"]["helper"]["context"] =
        json!({"strategy": "sliding_window", "window": 1, "threshold": 0.001});
    flow["steps"]["work"]["for_each"] = json!([1, 2]);
    start(&project, &flow).wait().exits(3);
    assert_eq!(tell(&project, &["METRES"]).exits(0).err.lines().count(), 2);

    approve_and_resume(&project).exits(0);

    let requests = sent_to(&provider, "HELPER");
    assert_eq!(counts(&requests, "METRES"), [1; 6]);
    assert!(requests.iter().all(|it| it.turn() == 1));
}

#[test]
fn a_message_stays_when_the_result_that_it_joined_is_taken_back() {
    let project = Project::new();
    let mended = project.dir().join("mended");
    let provider = Provider::start(move |request| match (&request.system[..4], request.turn()) {
        ("BOSS", 0) => delegate("worker", &["job"]),
        (_, 0) => call("pay"),
        _ if mended.exists() => Answer::text("done"),
        _ => Answer::failure(503, "down"),
    });
    start(&project, &team(&provider)).wait().exits(3);
    tell(&project, &["METRES"]).exits(0);
    approve_and_resume(&project).exits(1);
    project.write("mended", "");

    resume(&project).exits(0);

    let last = sent_to(&provider, "BOSS").pop().unwrap();
    assert_eq!(reported(last.last(), "status"), ["completed"]);
    assert_eq!(counts(&[last], "METRES"), [1]);
}

#[test]
fn a_request_that_waits_for_its_permit_carries_the_message() {
    let project = Project::new();
    let go = project.dir().join("go");
    let provider = Provider::start(move |_| {
        wait_for(|| go.exists());
        Answer::text("done")
    });
    let mut flow = team(&provider);
    flow["models"]["default"]["rate_limit"] = json!({"concurrency": 1});
    flow["steps"]["work"]["for_each"] = json!([1, 2]);
    let process = start(&project, &flow);
    wait_for(|| !provider.requests().is_empty());
    wait_for(|| tree(&project).iter().filter(|node| node["agent"] == "boss").count() == 2);
    tell(&project, &["METRES"]).exits(0);
    project.write("go", "");

    process.wait().exits(0);

    // One was about to answer, and gets another turn. The other had not asked yet.
    assert_eq!(counts(&provider.requests(), "METRES"), [0, 1, 1]);
}

#[test]
fn an_agent_that_is_summing_up_refuses_a_message() {
    let project = Project::new();
    let go = project.dir().join("go");
    let provider = Provider::start(move |request| {
        wait_for(|| request.may_call() || go.exists());
        if request.may_call() { call("note") } else { Answer::text("A summary.") }
    });
    let mut flow = team(&provider);
    flow["budget"] = json!({"iterations": 2});
    let process = start(&project, &flow);
    wait_for(|| provider.requests().len() == 2);

    let said = tell(&project, &["METRES", "--agent", "work/boss"]).exits(2).err;

    project.write("go", "");
    process.wait().exits(4);
    assert!(said.contains("is ending"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_races_the_end_is_read_or_refused_and_a_session_keeps_it() {
    let (project, gate) = (Project::new(), Arc::new(OnceLock::new()));
    let opened = gate.clone();
    let provider = Provider::start(move |_| {
        opened.wait();
        Answer::text("done")
    });
    let (runtime, agent) = (project.runtime().await, Agent::new("solo").model(provider.model()));
    let mut accepted = Vec::new();
    for turn in 0..30 {
        let (id, asked) = (format!("r{turn}"), provider.requests().len());
        let job = agent.task("Go.").id(&id).session("s");
        let run = runtime.start(job).await.unwrap();
        crate::support::project::until(async || provider.requests().len() > asked).await;
        let text = format!("<{turn}>");
        match runtime.tell(&id, None, &text).await {
            Ok(paths) => accepted.extend((paths == ["solo"]).then_some(text)),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Conflict, "{error}"),
        }
        gate.get_or_init(|| ());
        assert_eq!(run.outcome().await.unwrap().text(), "done");
    }

    let history = provider.requests().pop().unwrap().text();
    let read = Vec::from_iter(history.lines().filter(|line| line.starts_with('<')));
    assert_eq!((read[0], read), ("<0>", accepted.iter().map(String::as_str).collect()));
}
