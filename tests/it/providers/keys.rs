//! Pools of keys, keys from a command, and where keys must never show.

use std::{fs, path::Path};

use serde_json::json;

use super::{Library, no_credit, read_page};
use crate::support::{
    project::Project,
    provider::{Answer, Provider, Request},
};

fn refuse(request: &Request) -> Answer {
    Answer::failure(401, format!("Incorrect API key provided: {}", request.key()))
}

fn keys_sent(provider: &Provider) -> Vec<String> {
    provider.requests().iter().map(|request| request.key().into()).collect()
}

/// Prints `key-1`, then `key-2`, and so on.
fn counting_command(project: &Project) -> [String; 4] {
    let script = r#"echo >> "$0"; echo key-$(($(wc -l < "$0")))"#;
    ["sh", "-c", script, project.dir().join("runs").to_str().unwrap()].map(String::from)
}

#[tokio::test]
async fn refused_keys_are_passed_over_and_the_good_one_stays_in_use() {
    let library = Library::open().await;
    let provider = Provider::start(|request| match (request.key(), request.turn()) {
        ("good", 0) => read_page(1),
        ("good", _) => Answer::text("The end."),
        ("spent", _) => no_credit(),
        _ => refuse(request),
    });

    library.answer(&provider.model().api_key("spent").api_key("good")).await;

    assert_eq!(keys_sent(&provider), ["test-key", "spent", "good", "good"]);
}

#[tokio::test]
async fn an_expired_key_is_refreshed_once_for_everyone() {
    let (library, project) = (Library::open().await, Project::new());
    let provider = Provider::start(|request| match (request.key(), request.turn()) {
        (_, 0) => read_page(1),
        ("key-1", _) => refuse(request),
        _ => Answer::text("The end."),
    });
    let model = petasos::Model::at(provider.url(), "m").api_key_command(counting_command(&project));

    library.answer_together(&model, 8).await;

    assert_eq!(project.lines("runs").len(), 2);
    assert_eq!(library.take_pages_read().len(), 8);
}

#[tokio::test]
async fn a_command_whose_keys_are_all_refused_is_not_run_for_ever() {
    let (library, project) = (Library::open().await, Project::new());
    let provider = Provider::start(refuse);
    let model = petasos::Model::at(provider.url(), "m").api_key_command(counting_command(&project));

    assert!(library.error(&model).await.contains("no valid key"));

    assert_eq!(keys_sent(&provider), ["key-1", "key-2"]);
}

#[test]
fn keys_reach_no_output_log_journal_or_tool_although_the_provider_quotes_them() {
    const KEYS: [&str; 4] = ["sk-written", "sk-variable", "sk-printed", "sk-header"];
    let project = Project::new();
    let provider = Provider::start(|request| match request.turn() {
        0 => Answer::call("environment", json!({})),
        _ => Answer::failure(401, format!("Refused: {:?}", request.headers)),
    });
    project.write("key", KEYS[2]);
    let flow = json!({
        "models": {"default": {
            "base_url": provider.url(),
            "model": "m",
            "api_key": [KEYS[0], "${SHOP_KEY}"],
            "api_key_command": ["cat", "key"],
            "headers": {"x-gateway-token": KEYS[3]},
        }},
        "tools": {"environment": {"description": "Lists the variables.", "run": ["env"]}},
        "agents": {"clerk": {"tools": ["environment"]}},
        "steps": {"only": {"agent": "clerk", "prompt": "Look around."}},
    });
    let flow = project.write("flow.yaml", flow.to_string());
    let mut command = project.command(&["run", flow, "--run-id", "r", "--json"]);

    let run = project.spawn(command.env("SHOP_KEY", KEYS[1]).env("RUST_LOG", "trace")).wait();

    let (run, shown) = (run.exits(1), project.petasos(&["show", "r"]));
    assert!(KEYS[..3].iter().all(|key| keys_sent(&provider).contains(&key.to_string())));
    assert!(run.out.contains("[key]") && run.err.contains("TRACE"), "{run:?}");
    let (seen, journal) = (provider.requests()[1].text(), contents(&project.home()));
    assert!(seen.contains("RUST_LOG") && journal.contains("Refused"));
    let places = [
        ("the output", run.out),
        ("the log", run.err),
        ("the replay", shown.out),
        ("the tool's result", seen),
        ("the home", journal),
    ];
    for (place, text) in places {
        KEYS.iter().for_each(|key| assert!(!text.contains(key), "{key} is in {place}"));
    }
}

fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| contents(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into(),
    }
}

#[cfg(feature = "mcp")]
#[test]
fn a_key_in_the_url_of_an_mcp_server_that_is_down_is_not_quoted() {
    let project = crate::support::project::Project::new();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let flow = serde_json::json!({
        "models": {"default": {"base_url": format!("http://{closed}"), "model": "m"}},
        "mcp_servers": {"shop": {"url": format!("http://{closed}/mcp?token=${{T:-hidden}}")}},
        "agents": {"clerk": {"tools": ["shop.*"]}},
        "steps": {"only": {"agent": "clerk", "prompt": "Go."}},
    });

    let error = project.petasos(&["run", project.write("f.json", flow.to_string())]).exits(1).err;

    assert!(error.contains(&closed.to_string()) && !error.contains("hidden"), "{error}");
}
