//! One limiter for every conversation on a model. Times are only lower bounds, which load keeps.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::Library;
use crate::support::provider::{Answer, Provider};

#[tokio::test]
async fn no_conversation_is_lost_to_a_limit_that_nobody_configured() {
    const CONVERSATIONS: usize = 300;
    const PER_SECOND: f64 = 50.0;
    let library = Library::open().await;
    let refusals = Arc::new(AtomicUsize::new(0));
    let (allowance, refused) = (Mutex::new((PER_SECOND, Instant::now())), Arc::clone(&refusals));
    let provider = Provider::start(move |_| {
        let (left, since) = &mut *allowance.lock();
        let elapsed = std::mem::replace(since, Instant::now()).elapsed();
        *left = PER_SECOND.min(*left + elapsed.as_secs_f64() * PER_SECOND);
        if *left < 1.0 {
            refused.fetch_add(1, Ordering::Relaxed);
            return Answer::failure(429, "Too many requests");
        }
        *left -= 1.0;
        Answer::text("Served.")
    });

    let answers = library.answer_together(&provider.model().retries(0), CONVERSATIONS).await;

    assert_eq!(answers, ["Served."; CONVERSATIONS]);
    let refusals = refusals.load(Ordering::Relaxed);
    assert!(refusals < 2 * CONVERSATIONS, "{refusals} refusals: the rate was never learnt");
}

#[tokio::test]
async fn a_throttle_makes_everyone_on_the_model_wait_and_costs_no_retries() {
    let library = Library::open().await;
    let throttle = Answer::failure(429, "Slow down").header("retry-after", 1);
    let provider = Provider::in_order([throttle, Answer::text("Served.")]);

    library.answer_together(&provider.model().retries(0).concurrency(1), 4).await;

    let requests = provider.requests();
    assert_eq!(requests.len(), 5);
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_wait_of_hours_is_not_begun() {
    let library = Library::open().await;
    let throttle = Answer::failure(429, "Daily limit reached").header("retry-after", 7200);

    let error = library.error(&Provider::in_order([throttle]).model()).await;

    assert!(error.contains("Daily limit reached"), "{error}");
}

#[tokio::test]
async fn a_configured_rate_is_shared_by_runs_and_allows_no_burst() {
    let library = Library::open().await;
    let provider = Provider::in_order([Answer::text("Served.")]);
    let began = Instant::now();

    library.answer_together(&provider.model().requests_per_minute(600.0), 10).await;

    let mut times: Vec<_> = provider.requests().iter().map(|it| it.at - began).collect();
    times.sort();
    for (time, earlier) in times.iter().zip(0..) {
        assert!(*time >= Duration::from_millis(90) * earlier, "{times:?}");
    }
}

#[tokio::test]
async fn rate_headers_hold_a_request_back_before_it_would_be_refused() {
    let library = Library::open().await;
    let last_allowed = Answer::text("Served.")
        .header("x-ratelimit-limit-requests", 1)
        .header("x-ratelimit-remaining-requests", 0)
        .header("x-ratelimit-reset-requests", "1s");
    let provider = Provider::in_order([last_allowed]);

    library.answer_together(&provider.model().concurrency(1), 2).await;

    let requests = provider.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_millis(900));
}

#[tokio::test]
async fn no_more_requests_are_in_flight_than_configured() {
    let library = Library::open().await;
    let provider = Provider::in_order([Answer::text("Served.").after(Duration::from_millis(50))]);

    library.answer_together(&provider.model().concurrency(2), 12).await;

    assert!(provider.most_in_flight() <= 2);
}

#[tokio::test]
async fn the_tokens_that_one_run_used_hold_back_the_next() {
    let library = Library::open().await;
    let provider = Provider::in_order([Answer::text("Served.").tokens(990, 10)]);
    let (model, began) = (provider.model().tokens_per_minute(60_000), Instant::now());

    library.answer(&model).await;
    library.answer(&model).await;

    assert!(provider.requests()[1].at - began >= Duration::from_millis(900));
}
