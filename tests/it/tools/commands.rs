//! Tools that `run` a command, and the rules around every call.

use serde_json::{Value, json};

use super::rig::*;

/// A workflow whose tool `job` runs `script`, with the argument `n` as `$0`.
fn job(script: &str, mut settings: Value) -> Value {
    settings["description"] = json!("Does a job.");
    settings["args"] = json!({"n": "integer"});
    settings["run"] = json!(["sh", "-c", script, "{{ args.n }}"]);
    declaring(json!({"job": settings}))
}

fn jobs(count: usize) -> Vec<Call> {
    (0..count).map(|n| call("job", json!({"n": n}))).collect()
}

#[test]
fn arguments_arrive_as_words_and_as_json_and_stay_text() {
    let text = "$(echo no) `echo no` {{ 7 * 7 }} ${HOME} \"a b\"";
    let run = json!(["sh", "-c", "echo \"$0\"; cat", "{{ args.text }}"]);
    let tool = json!({"description": "Echoes.", "args": {"text": "string"}, "run": run});
    let ran =
        Rig::new().run(declaring(json!({"echo": tool})), [call("echo", json!({"text": text}))]);
    assert_eq!(ran.results(), [format!("{text}\n{}", json!({"text": text}))]);
}

#[test]
fn a_failure_quotes_the_status_and_both_streams_and_is_not_retried() {
    let rig = Rig::new();
    let flow = job("echo x >> log; echo said; echo complained >&2; exit 3", json!({}));
    let [result] = rig.run(flow, jobs(1)).results();
    assert_error(&result, "exit status 3\ncomplained\nsaid");
    assert_eq!(rig.read("log"), "x\n");
}

#[test]
fn a_transient_failure_is_retried_with_the_same_idempotency_key() {
    let rig = Rig::new();
    let flow = job("echo $PETASOS_IDEMPOTENCY_KEY >> log; exit 75", json!({"retries": 1}));
    let [result] = rig.run(flow, jobs(1)).results();
    assert_error(&result, "75");
    let log = rig.read("log");
    assert!(matches!(log.lines().collect::<Vec<_>>()[..], [a, b] if a == b && !a.is_empty()));
}

#[test]
fn a_time_out_ends_the_whole_process_group() {
    let rig = Rig::new();
    let flow = job("sleep 600 & echo $! > pid; wait", json!({"timeout": "2s"}));
    let [result] = rig.run(flow, jobs(1)).results();
    assert_error(&result, "timed out");
    assert_ends(&rig.read("pid"));
}

#[test]
fn a_call_ends_with_its_own_process_and_leaves_the_background_alone() {
    let rig = Rig::new();
    let waiter =
        "(for _ in $(seq 600); do [ -e go ] && break; sleep 0.1; done; echo yes > lived) &";
    assert_eq!(
        rig.run(job(&format!("{waiter} echo started"), json!({})), jobs(1)).results(),
        ["started"]
    );
    assert_eq!(rig.read("lived"), "");
    rig.write("go", "");
    wait_for(|| rig.read("lived") == "yes\n");
}

#[test]
fn keys_and_tokens_are_inherited_only_where_env_names_them() {
    let [plain] = Rig::new().run(job("env", json!({})), jobs(1)).results();
    assert!(plain.contains("PATH=") && !plain.contains(KEY) && !plain.contains("server-token"));

    let flow = job("echo $TOKEN", json!({"env": {"TOKEN": "${PETASOS_TOKEN}/{{ args.n }}"}}));
    assert_eq!(Rig::new().run(flow, jobs(1)).results(), ["server-token/0"]);
}

#[test]
fn a_tool_that_keeps_failing_is_paused() {
    let rig = Rig::new();
    let ran = rig.run(job("echo x >> log; exit 75", json!({"retries": 0})), jobs(6));
    let [.., last] = ran.results::<6>();
    assert_error(&last, "paused");
    assert_eq!(rig.read("log").lines().count(), 5);
}

#[test]
fn a_paused_tool_quotes_a_failure_only_if_it_is_not_about_one_call() {
    let paused = |script| {
        let [.., last] = Rig::new().run(job(script, json!({"retries": 0})), jobs(6)).results::<6>();
        last
    };
    assert_error(&paused("echo no database; exit 75"), "no database");
    assert!(!paused("echo customer $0 is locked; exit 75").contains("customer"));
}

#[test]
fn a_concurrency_limit_holds_across_agents() {
    let rig = Rig::new();
    let script = "echo in >> log; sleep 0.1; echo out >> log";
    let mut flow = job(script, json!({"rate_limit": {"concurrency": 1}}));
    flow["agents"]["other"] = json!({"tools": ["job"]});
    flow["steps"] =
        json!({"a": {"agent": "main", "prompt": "a"}, "b": {"agent": "other", "prompt": "b"}});
    rig.run_with(flow, |request| if request.turn() == 0 { jobs(2) } else { Vec::new() }).exited(0);
    assert_eq!(rig.read("log"), "in\nout\n".repeat(4));
}

#[test]
fn a_missing_program_is_named() {
    let tool = json!({"description": "Is not there.", "run": ["./absent"]});
    let [result] =
        Rig::new().run(declaring(json!({"job": tool})), [call("job", json!({}))]).results();
    assert_error(&result, "absent");
}

#[test]
fn a_declared_tool_replaces_any_built_in_of_its_name() {
    for name in ["calculator", "state_get", "memory", "read_result"] {
        let flow = declaring(json!({name: {"run": "echo mine"}}));
        assert_eq!(Rig::new().run(flow, [call(name, json!({}))]).results(), ["mine"]);
    }
}
