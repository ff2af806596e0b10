//! `--metrics`.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use super::{RUN, assert_holds_nothing_private, shop};
use crate::support::project::{Process, Project, wait_for};

pub const ON_ANY_PORT: [&str; 2] = ["--metrics", "127.0.0.1:0"];

/// Waits for a process to say where its metrics are.
pub fn address_of(process: &Process) -> String {
    let find = || Some(process.err().split_once("at http://")?.1.split_once("/metrics")?.0.into());
    wait_for(|| find().is_some());
    find().unwrap()
}

/// The body, or `None` if nothing listens yet.
pub fn get(address: &str, path: &str) -> Option<String> {
    let (mut stream, mut response) = (TcpStream::connect(address).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").ok()?;
    stream.read_to_string(&mut response).ok()?;
    Some(response.split_once("\r\n\r\n")?.1.into())
}

/// The page of a run whose agents have ended.
pub fn of_the_shop(project: &Project) -> String {
    let _provider = shop(project, "touch reached; sleep 100");
    let run = project.start(&[&RUN[..], &ON_ANY_PORT].concat());
    let address = address_of(&run);
    wait_for(|| project.dir().join("reached").exists());
    let page = get(&address, "/metrics").unwrap();
    run.signal("TERM");
    run.wait().exits(143);
    page
}

#[test]
fn a_run_counts_its_requests_tokens_dollars_and_calls() {
    let page = of_the_shop(&Project::new());
    for line in [
        r#"petasos_model_requests_total{model="m",outcome="ok"} 3"#,
        r#"petasos_model_requests_total{model="dead",outcome="rejected"} 1"#,
        r#"petasos_model_request_duration_seconds_bucket{model="m",le="+Inf"} 3"#,
        r#"petasos_failovers_total{model="dead",reason="rejected"} 1"#,
        r#"petasos_tokens_total{model="m",kind="input"} 300"#,
        r#"petasos_tokens_total{model="m",kind="cached"} 120"#,
        r#"petasos_tokens_total{model="m",kind="output"} 30"#,
        r#"petasos_cost_microdollars_total{model="m"} 1200"#,
        r#"petasos_tool_calls_total{tool="calculator",outcome="ok"} 1"#,
        r#"petasos_tool_calls_total{tool="broken",outcome="error"} 1"#,
        r#"petasos_tool_calls_total{tool="unknown",outcome="invalid"} 1"#,
        r#"petasos_conversations_total{agent="helper",status="completed"} 1"#,
        r#"petasos_breaker_state{model="m"} 0"#,
        "petasos_active_runs 1",
        // Present before the first of them, or Prometheus would see no increase at it.
        r#"petasos_runs_total{workflow="shop",status="failed"} 0"#,
        r#"petasos_tool_calls_total{tool="calculator",outcome="error"} 0"#,
    ] {
        assert!(page.lines().any(|it| it == line), "no {line} in {page}");
    }
    assert_holds_nothing_private(&page);
    assert!(!page.contains("order-17"));
}

#[test]
fn every_series_has_help_and_no_histogram_is_a_summary() {
    let page = of_the_shop(&Project::new());
    let types: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("# TYPE ")).collect();
    assert!(types.len() > 15, "{page}");
    for (name, kind) in types.iter().map(|it| it.split_once(' ').unwrap()) {
        assert!(page.contains(&format!("# HELP {name} ")), "{name} has no help");
        assert_ne!(kind, "summary", "{name} has no buckets");
    }
}

#[test]
fn a_port_that_is_taken_is_refused_before_anything_is_spent() {
    let (project, taken) = (Project::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (provider, address) = (shop(&project, "true"), taken.local_addr().unwrap().to_string());
    let ended = project.petasos(&[&RUN[..], &["--metrics", &address]].concat()).exits(2);
    assert!(ended.err.contains(&address), "{}", ended.err);
    assert!(provider.requests().is_empty());
}
