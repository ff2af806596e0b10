//! What the provider answers. Every reply follows from the request alone.

use std::time::Duration;

use serde_json::json;

use crate::support::{
    kit::{page_number, shown_count, tasks},
    provider::{Answer, Request},
};

pub const HELPERS: u64 = 3;
/// Enough to outgrow the window of flow.yaml.
pub const PAGES: u64 = 6;

pub fn reply(request: &Request) -> Answer {
    if request.tools.is_empty() {
        return Answer::text("Goal: read every page.");
    }
    // Compression may add to the task.
    let mut task = request.task().split_whitespace();
    let (kind, id) = (task.next().unwrap_or_default(), task.next().unwrap_or_default());
    // A nudge to continue is no result.
    let result = request.results().last().copied().unwrap_or_default();
    let called = request.messages.iter().rev().find_map(|message| message.calls.last());
    let answer = match (kind, called.map(|call| call.name.as_str())) {
        ("delegate", None) => Answer::call(
            "delegate_task",
            tasks("helper", (0..HELPERS).map(|helper| format!("count {id}.{helper}"))),
        ),
        ("count", None) => Answer::call("state_get", json!({"key": "count"})),
        ("count", Some("state_get" | "state_put")) => match shown_count(result) {
            Some(count) => Answer::call("state_put", json!({"key": "count", "value": count + 1})),
            None => Answer::call("stamp", json!({"deed": id})),
        },
        ("command", None) => Answer::call("mark", json!({"deed": id})),
        ("read", _) => match (page_number(result), called) {
            (PAGES, _) => Answer::text(format!("read {PAGES}")),
            (0, Some(failed)) => Answer::call("page", failed.arguments.clone()),
            (page, _) => Answer::call("page", json!({"n": page + 1})),
        },
        _ => Answer::text(result),
    };
    answer.reasoning("One step at a time.")
}

/// Each row of the table of failures in docs/models.md but the endless reply, which is only slow.
pub fn fault(request: &Request) -> Answer {
    match fastrand::u8(..18) {
        0 => Answer::failure(429, "Too many requests").header("retry-after", 0),
        1 => Answer::failure(429, "insufficient_quota"),
        2 => Answer::failure(402, "Your credit balance is too low"),
        3 => Answer::failure(401, "Invalid key"),
        4 => Answer::failure(408, "Request timeout"),
        5 => Answer::failure(500, "Internal error"),
        6 => Answer::failure(529, "Overloaded"),
        7 => Answer::failure(400, "This model's maximum context length is 4000 tokens"),
        8 => Answer::failure(
            400,
            "max_tokens is too large: 9000. This model supports at most 256 completion tokens",
        ),
        9 => Answer::failure(400, "Invalid `signature` in `thinking` block"),
        10 => Answer::failure(404, "No such model"),
        11 => Answer::broken(["data: {\"choices\": [{\"delta\": {\"content\": \"Hal"]),
        12 => Answer::raw([r#"{"error": {"message": "The upstream server failed", "code": 502}}"#]),
        13 => Answer::raw(["<html>Bad gateway</html>"]),
        14 => Answer::raw([b"data: {\xff\x00\n\n"]),
        15 => Answer::text(""),
        16 => Answer::text("So").cut_off(),
        _ => reply(request).after(Duration::from_millis(1_500)),
    }
}
