//! Replies that never end, and errors that a user classifies.

use std::time::Duration;

use petasos::{Agent, Budget, FaultClass, Status};
use serde_json::json;

use super::{Library, down};
use crate::support::{
    project::Project,
    provider::{Answer, Provider},
};

#[tokio::test]
async fn a_reply_that_never_ends_is_cut_off_and_not_asked_for_again() {
    let library = Library::open().await;
    let words = "more ".repeat(50_000);
    let text = format!("data: {}\n\n", json!({"choices": [{"delta": {"content": words}}]}));
    let (comments, one_line, document) = (format!(": {words}\n"), &words, format!("[\"{words}\","));
    for chunk in [&text, &comments, one_line, &document] {
        let provider = Provider::in_order([Answer::endless(chunk.as_str())]);

        let error = library.error(&provider.model()).await;

        assert!(error.contains("32 MiB"), "{error}");
        assert_eq!(provider.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_server_that_stays_silent_is_given_up_by_the_name_of_the_setting() {
    let library = Library::open().await;
    let provider = Provider::in_order([Answer::text("Late.").after(Duration::from_secs(600))]);
    let (model, limit) = (provider.model().retries(0), Duration::from_millis(100));

    assert!(library.error(&model.clone().timeout(limit)).await.contains("`timeout`"));
    assert!(library.error(&model.idle_timeout(limit)).await.contains("`idle_timeout`"));
}

#[tokio::test]
async fn a_classifier_makes_a_refusal_worth_retrying() {
    let library = Library::open().await;
    let warming_up = Answer::failure(400, "The model is warming up");
    let provider = Provider::in_order([warming_up.clone(), warming_up, Answer::text("Warm.")]);
    let patient = provider
        .model()
        .classify(|error| error.message().contains("warming").then_some(FaultClass::Transient));

    assert!(library.error(&provider.model()).await.contains("warming up"));
    assert_eq!(library.answer(&patient).await, "Warm.");
}

#[tokio::test]
async fn a_classifier_forbids_a_retry_and_leaves_the_rest_to_the_table() {
    let library = Library::open().await;
    let provider = Provider::in_order([down(), Answer::failure(500, "Out of memory")]);
    let model =
        provider.model().classify(|error| (error.status() == 500).then_some(FaultClass::Rejected));

    assert!(library.error(&model).await.contains("Out of memory"));

    assert_eq!(provider.requests().len(), 2);
}

#[tokio::test]
async fn a_broken_stream_leaves_enough_of_a_small_cap_to_try_again() {
    let provider = Provider::in_order([Answer::broken(["data: {"]), Answer::text("Whole.")]);
    let job = Agent::new("a").model(provider.model().price(3.0, 15.0)).task("Hi.");
    let project = Project::new();

    let outcome = project.runtime().await.run(job.budget(Budget::new().cost_usd(0.1))).await;

    assert_eq!(outcome.unwrap().text(), "Whole.");
}

#[tokio::test]
async fn an_output_cap_in_the_extra_body_is_held_against_the_budget() {
    let provider = Provider::in_order([Answer::text("Long.").tokens(10, 50_000)]);
    let job = Agent::new("a").model(provider.model().extra_body("max_tokens", 50_000)).task("Hi.");
    let project = Project::new();

    let outcome = project.runtime().await.run(job.budget(Budget::new().tokens(10_000))).await;

    assert_eq!((outcome.unwrap().status(), provider.requests().len()), (Status::Exhausted, 0));
}
