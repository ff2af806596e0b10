//! Agents that hand a conversation over, and a workflow as a chat.

use serde_json::json;

use super::{assert_says, on, resume, run};
use crate::support::{
    kit::tasks,
    project::Project,
    provider::{Answer, Provider},
};

const DESK: &str = "inputs: {message: {type: string, default: Hello.}}
chat: message
tools:
  note: {run: echo noted >> log}
  pay: {run: echo paid >> log, approve_if: true}
agents:
  front: {instructions: Front., tools: [note], handoffs: [billing]}
  billing: {instructions: Billing., tools: [pay], handoffs: [front]}
steps:
  reply: {agent: front, prompt: '{{ inputs.message }}'}";

fn to(agent: &str) -> Answer {
    Answer::call("hand_off", json!({"agent": agent}))
}

#[test]
fn the_history_moves_between_any_two_api_modes_to_an_agent_without_tools() {
    let modes = ["chat_completions", "codex_responses", "anthropic_messages", "bedrock_converse"];
    for (from, onto) in modes.iter().flat_map(|from| modes.iter().map(move |onto| (from, onto))) {
        let provider = Provider::start(|request| match request.model.as_str() {
            "first" => to("last")
                .and_call("calculator", json!({"a": 20, "b": 22, "operation": "add"}))
                .reasoning("Hm."),
            _ => Answer::text("Done."),
        });
        let model = |name, mode| json!({"model": name, "api_mode": mode, "base_url": provider.url(), "api_key": "k"});
        let flow = json!({
            "models": {"default": model("first", from), "other": model("second", onto)},
            "agents": {
                "first": {"tools": ["calculator"], "handoffs": ["last"]},
                "last": {"model": "other", "instructions": "Finish."},
            },
            "steps": {"reply": {"agent": "first", "prompt": "Add them."}},
        });

        let result = run(&Project::new(), &flow.to_string(), &[]).exits(0).json();

        assert_eq!((&result["output"], provider.requests().len()), (&json!("Done."), 2));
        assert_says(provider.requests()[1].text(), &["Finish.", "Add them.", "42"]);
    }
}

#[test]
fn a_resumed_conversation_is_with_the_agent_that_had_it() {
    let project = Project::new();
    let provider = Provider::start(|request| match request.turn() {
        0 => to("billing").and_call("note", json!({})),
        1 => Answer::call("pay", json!({})),
        _ => Answer::text(format!("{} {}", request.system, request.tools[..2].join(" "))),
    });
    run(&project, &on(&provider, DESK), &[]).exits(3);
    project.petasos(&["approve", "--run", "r"]).exits(0);

    assert_eq!(resume(&project, &[]).exits(0).json()["output"], "Billing. pay hand_off");
    assert_eq!(project.lines("log"), ["noted", "paid"]);
    assert_says(project.petasos(&["show", "r"]).exits(0).out, &["billing"]);
}

#[test]
fn the_steps_type_and_check_bind_whoever_answers() {
    let provider = Provider::by_turn([
        to("billing"),
        Answer::text("one"),
        Answer::text("1"),
        Answer::text("2"),
    ]);
    let flow =
        DESK.replace("{agent: front,", "{agent: front, output: integer, check: {run: grep 2},");

    assert_eq!(run(&Project::new(), &on(&provider, &flow), &[]).exits(0).json()["output"], 2);
    assert!(provider.requests()[1..].iter().all(|request| request.system == "Billing."));
}

#[test]
fn a_call_written_as_text_is_sent_back_after_a_handoff_too() {
    let provider = Provider::by_turn([
        to("billing"),
        Answer::text(r#"<tool_call>{"name": "pay", "arguments": {}}</tool_call>"#),
        Answer::text("Done."),
    ]);

    assert_eq!(run(&Project::new(), &on(&provider, DESK), &[]).exits(0).json()["output"], "Done.");
    assert_says(provider.requests()[2].text(), &["a tool call written as text"]);
}

#[test]
fn a_chats_next_turn_begins_with_whoever_had_it_last() {
    let project = Project::new();
    let provider = Provider::start(|request| match request.system.as_str() {
        "Front." => to("billing"),
        _ => Answer::text(format!("{} messages", request.messages.len())),
    });
    let file = project.write("flow.yaml", on(&provider, DESK));
    let say = |text| project.petasos(&["ask", "-f", file, "--session", "s", text]).exits(0).out;

    assert_eq!([say("A bill."), say("And?")], ["3 messages\n", "5 messages\n"]);
    assert_eq!(say("More."), "7 messages\n");
}

#[test]
fn agents_that_hand_round_in_a_circle_are_stopped() {
    let provider =
        Provider::start(|request| to(if request.system == "Front." { "billing" } else { "front" }));

    let result = run(&Project::new(), &on(&provider, DESK), &[]).exits(1).json();

    assert_says(&result["error"], &["`billing`", "5 times"]);
    assert_eq!(provider.requests().len(), 9);
}

#[test]
fn a_subagent_can_hand_off_and_its_parent_gets_the_answer() {
    let provider = Provider::start(|request| match (request.system.as_str(), request.turn()) {
        ("Lead.", 0) => Answer::call("delegate_task", tasks("front", ["Help."])),
        ("Lead.", _) => Answer::text(request.last()),
        ("Front.", _) => to("billing"),
        _ => Answer::text("Settled."),
    });
    let flow = DESK
        .replace("agents:", "agents:\n  lead: {instructions: Lead., delegates: [front]}")
        .replace("{agent: front,", "{agent: lead,");

    assert_says(
        &run(&Project::new(), &on(&provider, &flow), &[]).exits(0).json()["output"],
        &["Settled."],
    );
}

#[test]
fn a_model_that_a_step_overrides_needs_a_price_only_if_a_handoff_can_reach_it() {
    let provider = Provider::by_turn([Answer::text("Done.")]);
    let mut flow = json!({
        "budget": {"cost_usd": 1},
        "models": {
            "default": {"model": "unpriced", "base_url": provider.url()},
            "other": {"model": "priced", "base_url": provider.url(), "price": {"input": 1, "output": 1}},
        },
        "agents": {"front": {"instructions": "Front."}},
        "steps": {"reply": {"agent": "front", "model": "other", "prompt": "Hello."}},
    });
    assert_eq!(run(&Project::new(), &flow.to_string(), &[]).exits(0).json()["output"], "Done.");

    flow["agents"] = json!({
        "front": {"handoffs": ["billing"]},
        "billing": {"model": "other", "handoffs": ["front"]},
    });
    let refusal = run(&Project::new(), &flow.to_string(), &[]).exits(2);
    assert_says(refusal.err, &["the model `default` has no `price`"]);
}
