//! Long conversations in small windows.

use petasos::{Agent, Compression, Outcome, Status};
use serde_json::json;

use crate::support::{
    kit::{page_number, pages},
    project::Project,
    provider::{Answer, Provider, Request},
};

const PAGES: u64 = 30;
const TASK: &str = "Read every page for ORDER-1.";

/// Reads page after page, thinking aloud for `words` words each time.
fn read_on(request: &Request, words: usize) -> Answer {
    match page_number(request.last()) {
        PAGES => Answer::text("Read them all."),
        read => Answer::text(format!("ORDER-{} {}", read + 100, "hmm ".repeat(words)))
            .and_call("page", json!({"n": read + 1})),
    }
}

async fn read(provider: &Provider, window: u64, page_bytes: usize, how: Compression) -> Outcome {
    let model = provider.model().context_window(window);
    let agent = Agent::new("reader").model(model).tool(pages(page_bytes)).compression(how);
    let project = Project::new();
    project.runtime().await.run(agent.instructions("Be thorough.").task(TASK)).await.unwrap()
}

fn summariser() -> Provider {
    let count = std::sync::atomic::AtomicU32::new(1);
    Provider::start(move |_| {
        Answer::text(format!("Notes {}.", count.fetch_add(1, std::sync::atomic::Ordering::SeqCst)))
    })
}

#[track_caller]
fn assert_kept_within(provider: &Provider, window: u64) {
    for request in provider.requests() {
        assert!(request.tokens() <= window, "{} tokens", request.tokens());
        assert!(request.task().starts_with(TASK) && request.system == "Be thorough.");
    }
}

#[tokio::test]
async fn old_results_are_pruned_before_any_summary_is_paid_for() {
    let (provider, summariser) = (Provider::start(|it| read_on(it, 0)), summariser());

    let outcome = read(&provider, 16_000, 4_000, Compression::summary().model(summariser.model()));

    assert_eq!(outcome.await.text(), "Read them all.");
    assert_kept_within(&provider, 16_000);
    assert!(summariser.requests().is_empty());
}

#[tokio::test]
async fn each_summary_updates_the_one_before_and_costs_no_iteration() {
    let (provider, summariser) = (Provider::start(|it| read_on(it, 100)), summariser());

    let how = Compression::summary().model(summariser.model());
    let outcome = read(&provider, 2_000, 200, how).await;

    assert_eq!(outcome.usage().iterations(), PAGES + 1);
    assert_kept_within(&provider, 2_000);
    let summaries = summariser.requests();
    assert!((2..=PAGES as usize / 2).contains(&summaries.len()), "{}", summaries.len());
    assert!(summaries[1].text().contains("Notes 1."));
    let newest = format!("Notes {}.", summaries.len());
    assert!(provider.requests().last().unwrap().task().contains(&newest));
}

#[tokio::test]
async fn a_dead_summariser_stops_nothing_and_pins_survive() {
    let provider = Provider::start(|it| read_on(it, 150));
    let dead = Provider::by_turn([Answer::failure(400, "out of order")]);

    let how = Compression::summary().model(dead.model()).pin(r"ORDER-\d+");
    let outcome = read(&provider, 4_000, 200, how).await;

    assert_eq!(outcome.status(), Status::Completed);
    assert!(outcome.errors().iter().any(|error| error.contains("the summariser failed")));
    assert_kept_within(&provider, 4_000);
    let last = provider.requests().pop().unwrap().text();
    assert!((100..100 + PAGES).all(|order| last.contains(&format!("ORDER-{order}"))), "{last}");
}

#[tokio::test]
async fn a_sliding_window_keeps_the_newest_turns_and_asks_for_no_summary() {
    let provider = Provider::start(|it| read_on(it, 0));

    let outcome = read(&provider, 4_000, 1_000, Compression::sliding_window(3)).await;

    assert_eq!(outcome.text(), "Read them all.");
    assert_eq!(provider.requests().len() as u64, PAGES + 1);
    assert_kept_within(&provider, 4_000);
}

#[tokio::test]
async fn a_window_that_is_smaller_than_configured_is_learnt_from_one_refusal() {
    let provider = Provider::start(|request| match request.tokens() {
        ..=3_000 => read_on(request, 0),
        _ => Answer::failure(400, "This model's maximum context length is 3000 tokens."),
    });

    let outcome = read(&provider, 128_000, 1_000, Compression::sliding_window(2)).await;

    assert_eq!(outcome.text(), "Read them all.");
    assert_eq!(provider.requests().iter().filter(|it| it.tokens() > 3_000).count(), 1);
}

#[tokio::test]
async fn a_result_larger_than_the_window_is_cut_and_not_dropped() {
    let provider = Provider::start(|it| read_on(it, 0));

    let outcome = read(&provider, 2_000, 15_000, Compression::sliding_window(2)).await;

    assert_eq!(outcome.text(), "Read them all.");
    assert_kept_within(&provider, 2_000);
}

#[tokio::test]
async fn a_task_that_cannot_fit_fails_before_any_request() {
    let provider = Provider::by_turn([Answer::text("Never asked.")]);
    let agent = Agent::new("reader").model(provider.model().context_window(2_000));
    let project = Project::new();

    let outcome = project.runtime().await.run(agent.task("word ".repeat(5_000))).await.unwrap();

    assert!(outcome.error().unwrap().contains("context window is 2000"));
    assert!(provider.requests().is_empty());
}
