//! `import` carries over what it can, lists the rest, and writes no key out.

use serde_json::{Value, json};

use super::petasos_with;
use crate::support::{
    project::Project,
    provider::{Answer, Provider},
};

/// Every key in it holds `SECRET`.
const CONFIG: &str = include_str!("hermes.yaml");

/// The workflow, once it has passed `validate`, and the report.
fn import(source: impl AsRef<[u8]>) -> (Value, String) {
    let project = Project::new();
    let ended = project.petasos(&["import", project.write("config.yaml", source)]).exits(0);
    project.petasos(&["validate", project.write("flow.yaml", &ended.out)]).exits(0);
    assert!(!format!("{ended:?}").contains("SECRET"), "{}{}", ended.out, ended.err);
    (serde_saphyr::from_str(&ended.out).unwrap(), ended.err)
}

#[test]
fn models_turns_compression_and_delegation_are_carried_over() {
    let (flow, _) = import(CONFIG);

    assert_eq!(
        flow["models"],
        json!({
            "default": {
                "provider": "anthropic", "model": "claude-opus-4-6", "context_window": 200_000,
                "api_key": "${ANTHROPIC_API_KEY}", "fallback": ["fallback_1", "fallback_2"],
            },
            "fallback_1": {"provider": "openrouter", "model": "openai/gpt-5"},
            "fallback_2": {
                "model": "qwen3", "base_url": "https://gateway.example/v1", "api_key": "${GATEWAY_KEY}",
                "headers": {"X-Access": "${FALLBACK_2_X_ACCESS}"},
            },
            "summariser": {"provider": "gemini", "model": "gemini-3-flash"},
            "helper": {"provider": "anthropic", "model": "claude-haiku-4-5", "api_key": "${ANTHROPIC_API_KEY}"},
        })
    );
    assert_eq!(flow["budget"], json!({"iterations": 60, "depth": 2}));
    let agents = &flow["agents"];
    let context = json!({"threshold": 0.6, "keep_tokens": 24_000, "model": "summariser"});
    assert_eq!(agents["assistant"]["context"], context);
    assert_eq!(agents["assistant"]["delegates"], json!(["helper"]));
    assert_eq!(agents["helper"]["max_iterations"], 25);
}

#[test]
fn servers_keep_their_settings_and_the_agent_gains_no_tool_that_was_filtered_out() {
    let (flow, _) = import(CONFIG);

    assert_eq!(
        flow["mcp_servers"],
        json!({
            "issues": {
                "command": "npx", "args": ["-y", "issues-mcp", "--token", "${ISSUES_TOKEN}", "${HOME}"],
                "env": {"ISSUES_PAT": "${ISSUES_PAT}", "MODE": "strict", "ORG": "${ORG}"},
                "timeout": "120s",
            },
            "my_db": {"command": "db-mcp", "args": ["${MY_DB_ARGUMENT}"]},
            "pay": {"url": "https://pay.example/mcp", "headers": {"Authorization": "Bearer ${PAY_AUTHORIZATION}"}},
        })
    );
    assert_eq!(flow["agents"]["assistant"]["tools"], json!(["terminal", "issues.list", "my_db.*"]));
}

#[test]
fn what_is_left_and_the_variables_to_set_are_listed_with_their_lines() {
    let (_, report) = import(CONFIG);

    for line in [
        "config.yaml:4: model.base_url: it is the URL of another provider",
        "fallback_providers[1]: its provider needs a sign-in",
        "agent.verbose\n",
        "compression.protect_last_n",
        "toolsets[1]",
        "mcp_servers.issues.tools.include[1]",
        "mcp_servers.pay.tools.exclude",
        "mcp_servers.old: it is not enabled",
        ": telegram\n",
        "ANTHROPIC_API_KEY: the value of model.api_key, on line 5",
    ] {
        assert!(report.contains(line), "no {line:?} in:\n{report}");
    }
    assert!(!report.contains("max_turns") && !report.contains("threshold"), "{report}");
}

#[test]
fn a_file_that_windows_saved_means_the_same() {
    let text = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));

    assert_eq!(
        import(Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))),
        import(CONFIG)
    );
}

#[test]
fn a_flat_file_becomes_a_workflow_that_runs_and_falls_back() {
    let provider = Provider::start(|request| match request.key() {
        "second" => Answer::text(format!("{} {}", request.system, request.task())),
        _ => Answer::failure(402, "Add credit."),
    });
    let flat = json!({
        "api_mode": "anthropic_messages", "base_url": provider.url(), "api_key": "first",
        "model": "large", "max_turns": "12", "agent": {"system_prompt": "Say {{ this }}: #1\n{%"},
        "fallback_providers": [{"base_url": provider.url(), "api_key": "second", "model": "1.0"}],
    });
    let project = Project::new();
    let args = ["import", project.write("flat.json", flat.to_string()), "-o", "flow.yaml"];
    project.petasos(&args).exits(0);
    let keys = [("MODEL_API_KEY", "first"), ("FALLBACK_1_API_KEY", "second")];

    let ended = petasos_with(&project, &["run", "flow.yaml", "-i", "task=Go."], &keys).exits(0);

    assert_eq!(ended.out, "Say {{ this }}: #1\n{% Go.\n");
    let asked: Vec<_> = provider.requests().into_iter().map(|it| (it.mode, it.model)).collect();
    let modes = [petasos::ApiMode::AnthropicMessages, petasos::ApiMode::ChatCompletions];
    assert_eq!(asked, [(modes[0], "large".into()), (modes[1], "1.0".into())]);
    assert!(project.petasos(&args).exits(2).err.contains("exists already"));
}

#[test]
fn a_value_that_cannot_be_used_is_listed_and_the_rest_is_kept() {
    let (flow, report) = import("model: openai/gpt-5\nmax_turns: lots\nmcp_servers: {a: {url: 5}}");

    assert_eq!(
        flow["models"]["default"],
        json!({"provider": "openrouter", "model": "openai/gpt-5"})
    );
    assert!(report.contains("config.yaml:2: max_turns: it is not a whole number"), "{report}");
    assert!(report.contains("config.yaml:3: mcp_servers.a: its `url`"), "{report}");
}

#[test]
fn another_kind_of_file_is_refused() {
    for (text, says) in [("[1, 2]", "nothing to import"), ("model: {\n", "config.yaml:1:")] {
        let project = Project::new();
        let ended = project.petasos(&["import", project.write("config.yaml", text)]).exits(2);
        assert!(ended.out.is_empty() && ended.err.contains(says), "{}", ended.err);
    }
}
