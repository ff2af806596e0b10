//! Histories that go on from one run to the next.

use std::fs::File;

use serde_json::json;

use super::Stage;
use crate::support::provider::{Answer, Provider};

fn echo() -> Stage {
    Stage::with(
        Provider::start(|it| Answer::text(format!("{} {}", it.turn(), it.last()))),
        json!({}),
    )
}

fn ask<'a>(prompt: &'a str, session: &'a str) -> [&'a str; 6] {
    ["ask", prompt, "-f", "flow.yaml", "--session", session]
}

#[test]
fn each_session_keeps_its_own_history_and_each_turn_has_a_fresh_budget() {
    let stage = echo();

    stage.json(&ask("one", "a"), 0);
    assert_eq!(stage.json(&ask("other", "b"), 0)["output"], "0 other");
    let second = stage.json(&ask("two", "a"), 0);

    assert_eq!((&second["output"], &second["usage"]["iterations"]), (&json!("1 two"), &json!(1)));
    let requests = stage.provider.requests();
    assert!(requests[2].extends(&requests[0]));
}

#[test]
fn turns_that_arrive_together_go_one_at_a_time() {
    let stage = echo();

    let turns: Vec<_> = (0..5).map(|_| stage.project.start(&ask("hello", "a"))).collect();

    let mut answers: Vec<_> = turns.into_iter().map(|turn| turn.wait().exits(0).out).collect();
    answers.sort();
    assert_eq!(answers.concat(), "0 hello\n1 hello\n2 hello\n3 hello\n4 hello\n");
}

#[test]
fn a_turn_that_was_killed_in_a_call_leaves_a_valid_history() {
    let stage = Stage::new(json!({}));
    stage.start_held(&ask("First.", "a")).kill();
    stage.release();

    stage.json(&ask("Second.", "a"), 0);

    let messages = &stage.provider.requests()[1].messages;
    let roles: Vec<_> = messages.iter().map(|message| message.role.as_str()).collect();
    assert_eq!(roles, ["user", "assistant", "tool", "assistant", "user"]);
    assert!(messages[2].text.starts_with("ERROR:"));
}

#[test]
fn a_chat_is_a_session_that_ask_can_continue() {
    let stage = echo();
    let lines = stage.project.dir().join(stage.project.write("lines", "one\n\ntwo\n"));

    let mut chat = stage.project.command(&["chat", "-f", "flow.yaml", "--session", "a"]);
    let chat = stage.project.spawn(chat.stdin(File::open(lines).unwrap())).wait();

    assert_eq!(chat.exits(0).out, "0 one\n1 two\n");
    assert_eq!(stage.json(&ask("three", "a"), 0)["output"], "2 three");
}

#[test]
fn a_session_learns_once_of_a_call_that_was_approved_after_later_turns() {
    let provider = Provider::start(|request| match request.last() {
        "Pay." => Answer::call("act", json!({"cents": 500})),
        _ => Answer::text("Noted."),
    });
    let stage = Stage::with(provider, json!({"approve_if": true}));
    stage.json(&[&ask("Pay.", "a")[..], &["--run-id", "r"]].concat(), 3);
    let results_at = |prompt| {
        stage.json(&ask(prompt, "a"), 0);
        let request = stage.provider.requests().pop().unwrap();
        request.results().iter().filter(|result| **result == "acted").count()
    };
    assert_eq!([results_at("Hello?"), results_at("Anyone?")], [0, 0]);

    stage.project.petasos(&["approve", "--run", "r"]).exits(0);
    stage.json(&["resume", "r"], 0);

    assert_eq!([results_at("Did you?"), results_at("Thanks.")], [1, 1]);
}

#[test]
fn a_message_that_cannot_fit_does_not_spoil_the_turns_after_it() {
    let provider = Provider::start(|request| match request.tokens() {
        8_000.. => Answer::failure(400, "This model's maximum context length is 8000 tokens."),
        _ => Answer::text("Noted."),
    });
    let stage = Stage::with(provider, json!({}));
    let (huge, large) = ("big ".repeat(10_000), "big ".repeat(4_500));

    stage.json(&ask(&huge, "a"), 1);

    for prompt in ["Hello.", &large, &large, "Hello."] {
        stage.json(&ask(prompt, "a"), 0);
    }
}
