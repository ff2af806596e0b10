//! A conversation that changes its model in mid-course.

use std::time::Duration;

use petasos::Model;

use super::{Library, MODES, down, no_credit, read_page};
use crate::support::{
    project::until,
    provider::{Answer, Provider},
};

const SMALL_WINDOW: u64 = 2000;
const PAGES: usize = 8;

#[tokio::test]
async fn a_conversation_moves_between_any_two_modes_and_no_tool_runs_again() {
    let library = Library::open().await;
    for (before, after) in MODES.into_iter().flat_map(|mode| MODES.map(|next| (mode, next))) {
        let two_pages = read_page(1).and_call("page", serde_json::json!({"number": 2}));
        let primary = Provider::by_turn([two_pages.reasoning("a private thought"), no_credit()]);
        let spare = Provider::in_order([read_page(3), Answer::text("The end.")]);
        let model = primary.model().api_mode(before).fallback(spare.model().api_mode(after));

        assert_eq!(library.answer(&model).await, "The end.");

        let (refused, moved) = (&primary.requests()[1], &spare.requests()[0]);
        assert_eq!((refused.mode, moved.mode), (before, after));
        assert_eq!(refused.messages[1].reasoning, "a private thought");
        assert!(!moved.body.to_string().contains("private"), "{before:?} to {after:?}");
        assert_eq!(moved.results(), refused.results());
        let mut pages = library.take_pages_read();
        pages.sort_unstable();
        assert_eq!(pages, [1, 2, 3], "{before:?} to {after:?}");
    }
}

/// Reads a book that outgrows the spare's window, and says how many requests the spare refused.
async fn move_to_a_small_window(describe: impl Fn(Model) -> Model) -> usize {
    let library = Library::open().await;
    let primary = Provider::by_turn((1..=PAGES).map(read_page).chain([no_credit()]));
    let spare = Provider::start(|request| match request.tokens() {
        tokens if tokens > SMALL_WINDOW => Answer::failure(
            400,
            format!("prompt is too long: {tokens} tokens > {SMALL_WINDOW} maximum"),
        ),
        _ if request.tools.is_empty() => Answer::text("Goal: read the book. Most of it is read."),
        _ => Answer::text("The end."),
    });
    let model = primary.model().fallback(describe(spare.model().api_mode(MODES[2])));

    assert_eq!(library.answer(&model).await, "The end.");

    let requests = spare.requests();
    let last = requests.last().unwrap();
    assert!(primary.requests()[PAGES].tokens() > SMALL_WINDOW);
    assert!(last.task().contains("Read the book.") && last.last().contains("Page 8"), "{last:?}");
    assert_eq!(library.take_pages_read(), Vec::from_iter(1..=PAGES as u64));
    requests.iter().filter(|request| request.tokens() > SMALL_WINDOW).count()
}

#[tokio::test]
async fn a_history_shrinks_before_it_is_sent_to_a_smaller_window() {
    assert_eq!(move_to_a_small_window(|spare| spare.context_window(SMALL_WINDOW)).await, 0);
}

#[tokio::test]
async fn a_smaller_window_that_nobody_configured_is_learnt_from_one_refusal() {
    assert_eq!(move_to_a_small_window(|spare| spare).await, 1);
}

#[tokio::test]
async fn a_call_in_a_broken_stream_is_not_run() {
    let library = Library::open().await;
    let call = serde_json::json!({"choices": [{"delta": {"content": "Half a", "tool_calls": [
        {"index": 0, "id": "a", "function": {"name": "page", "arguments": "{\"number\": 1}"}},
    ]}}]});
    let primary = Provider::in_order([Answer::broken([format!("data: {call}\n\n")])]);
    let spare = Provider::in_order([Answer::text("Whole.")]);

    assert_eq!(library.answer(&primary.model().retries(1).fallback(spare.model())).await, "Whole.");

    assert_eq!((primary.requests().len(), spare.requests()[0].messages.len()), (2, 1));
    assert!(library.take_pages_read().is_empty());
}

#[tokio::test]
async fn a_dead_primary_is_left_alone_for_a_while_and_work_returns_when_it_is_well() {
    let library = Library::open().await;
    let primary = Provider::in_order([down(), Answer::text("primary")]);
    let spare = Provider::in_order([Answer::text("spare")]);
    let model = primary.model().retries(0).fallback(spare.model());

    assert_eq!(library.answer(&model).await, "spare");
    until(async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        library.answer(&model).await == "primary"
    })
    .await;

    let (failure, probe) = (primary.requests()[0].at, primary.requests()[1].at);
    assert!(probe - failure >= Duration::from_secs(2), "the breaker let a request through");
    assert_eq!(library.answer_together(&model, 3).await, ["primary"; 3]);
}

#[tokio::test]
async fn a_throttled_primary_is_skipped_for_as_long_as_it_asks() {
    let library = Library::open().await;
    let throttle = Answer::failure(429, "Slow down").header("retry-after", 300);
    let primary = Provider::in_order([throttle]);
    let spare = Provider::by_turn([read_page(1), Answer::text("spare")]);

    assert_eq!(library.answer(&primary.model().fallback(spare.model())).await, "spare");

    assert_eq!(primary.requests().len(), 1);
}

#[tokio::test]
async fn when_every_model_fails_the_error_has_the_words_of_each() {
    let library = Library::open().await;
    let (primary, spare) = (Provider::in_order([down()]), Provider::in_order([no_credit()]));

    let error = library.error(&primary.model().retries(0).fallback(spare.model())).await;

    assert!(error.contains("Service unavailable"), "{error}");
    assert!(error.contains("Insufficient credits"), "{error}");
}
