//! One agent's loop: calls, corrections, guards and the end of its budget.

use std::{sync::Arc, time::Duration};

use petasos::{Agent, Budget, Effect, Outcome, Status, Tool};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::support::{
    kit::{Deeds, any_arguments, pages},
    project::Project,
    provider::{Answer, Provider},
};

async fn run(provider: &Provider, agent: Agent, budget: Budget) -> Outcome {
    let project = Project::new();
    let job = agent.model(provider.model()).task("Go.").budget(budget);
    project.runtime().await.run(job).await.unwrap()
}

fn reader() -> Agent {
    Agent::new("reader").tool(pages(40))
}

#[tokio::test]
async fn calls_run_together_and_their_results_keep_the_order_of_the_calls() {
    let barrier = Arc::new(Barrier::new(3));
    let meet = Tool::with_schema("meet", "", json!({"type": "object"}), move |call: Value, _| {
        let barrier = barrier.clone();
        async move {
            barrier.wait().await;
            tokio::time::sleep(Duration::from_millis(call["ms"].as_u64().unwrap())).await;
            Ok(call["ms"].clone())
        }
    });
    let calls = Answer::call("meet", json!({"ms": 60}))
        .and_call("meet", json!({"ms": 30}))
        .and_call("meet", json!({"ms": 0}));
    let provider = Provider::by_turn([calls, Answer::text("Met.")]);

    let outcome = run(&provider, Agent::new("host").tool(meet), Budget::new()).await;

    assert_eq!(outcome.text(), "Met.");
    assert_eq!(provider.requests()[1].results(), ["60", "30", "0"]);
}

#[tokio::test]
async fn every_request_extends_the_one_before_even_when_notes_join_it() {
    let provider = Provider::start(|request| Answer::call("page", json!({"n": request.turn()})));

    run(&provider, reader(), Budget::new().iterations(10)).await;

    let requests = provider.requests();
    assert_eq!(requests.len(), 10);
    assert!(requests.windows(2).all(|pair| pair[1].extends(&pair[0])));
}

#[tokio::test]
async fn a_bad_call_runs_nothing_and_the_model_can_correct_it() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Payment {
        cents: u32,
    }
    let bad_calls = [
        (Answer::call("pey", json!({"cents": 1})), "pey"),
        (Answer::call("pay", json!(r#"{"cents": "#)), "not a JSON object"),
        (Answer::call("pay", json!({"cents": "many"})), "cents"),
        (Answer::call("pay", json!({"cents": 1})).cut_off(), "cut off"),
    ];
    for (bad, cause) in bad_calls {
        let deeds = Deeds::default();
        let noted = deeds.clone();
        let pay = Tool::new("pay", "Pays.", move |payment: Payment, _| {
            noted.push(payment.cents);
            async { Ok(()) }
        });
        let good = Answer::call("pay", json!({"cents": 5}));
        let provider = Provider::by_turn([bad, good, Answer::text("Paid.")]);

        let outcome = run(&provider, Agent::new("clerk").tool(pay), Budget::new()).await;

        let refusal = provider.requests()[1].last().to_string();
        assert!(refusal.starts_with("ERROR:") && refusal.contains(cause), "{refusal}");
        assert_eq!((outcome.status(), deeds.all()), (Status::Completed, vec![json!(5)]));
    }
}

#[tokio::test]
async fn three_replies_of_invalid_calls_stop_the_agent() {
    let provider = Provider::start(|request| Answer::call("nothing", json!({"n": request.turn()})));

    let outcome = run(&provider, reader(), Budget::new()).await;

    assert_eq!((outcome.status(), provider.requests().len()), (Status::Failed, 3));
    assert!(outcome.error().unwrap().contains("invalid calls"));
}

#[tokio::test]
async fn eight_failed_calls_in_a_row_stop_the_agent() {
    let provider = Provider::start(|request| {
        Answer::call("calculator", json!({"a": request.turn(), "b": 0, "operation": "divide"}))
    });

    let outcome = run(&provider, Agent::new("maths").built_in("calculator"), Budget::new()).await;

    assert_eq!((outcome.status(), provider.requests().len()), (Status::Failed, 8));
}

#[tokio::test]
async fn a_cycle_of_calls_draws_a_note_and_is_then_stopped() {
    for period in 1..=3 {
        let provider =
            Provider::start(move |it| Answer::call("page", json!({"n": it.turn() % period})));

        let outcome = run(&provider, reader(), Budget::new()).await;

        let requests = provider.requests();
        assert_eq!(requests.iter().position(|it| it.last().contains("[LOOP")), Some(3 * period));
        assert_eq!(requests.len(), 5 * period);
        assert!(outcome.error().unwrap().contains("loop"));
    }
}

#[tokio::test]
async fn an_agent_without_a_loop_guard_may_poll() {
    let provider = Provider::start(|request| match request.turn() {
        0..12 => Answer::call("page", json!({"n": 1})),
        _ => Answer::text("Ready."),
    });

    assert_eq!(run(&provider, reader().loop_guard(false), Budget::new()).await.text(), "Ready.");
}

#[tokio::test]
async fn a_call_that_takes_too_long_is_stopped_and_reported() {
    let stuck = Tool::with_schema("stuck", "", json!({"type": "object"}), |_: Value, _| {
        std::future::pending::<Result<(), _>>()
    });
    let agent = Agent::new("patient").tool(stuck.timeout(Duration::from_millis(20)));
    let provider = Provider::by_turn([Answer::call("stuck", json!({})), Answer::text("No luck.")]);

    assert_eq!(run(&provider, agent, Budget::new()).await.text(), "No luck.");
    let result = provider.requests()[1].last().to_string();
    assert!(result.starts_with("ERROR:") && result.contains("timed out"), "{result}");
}

#[tokio::test]
async fn a_long_result_keeps_both_ends_and_its_middle_can_be_read() {
    let long = |_| format!("START{0}MIDDLE{0}END", "x".repeat(20_000));
    let agent = Agent::new("reader").tool(any_arguments("long", long).effect(Effect::ReadOnly));
    let provider = Provider::start(|request| match request.turn() {
        0 => Answer::call("long", json!({})),
        1 => Answer::call(
            "read_result",
            json!({"id": request.messages[2].call_id, "offset": 19_000}),
        ),
        _ => Answer::text("Read."),
    });

    run(&provider, agent, Budget::new()).await;

    let requests = provider.requests();
    let clipped = requests[1].last();
    assert!(clipped.starts_with("START") && clipped.contains("END") && clipped.len() < 16_500);
    assert!(!clipped.contains("MIDDLE"));
    assert!(requests[2].last().contains("MIDDLE"), "{}", requests[2].last());
}

#[tokio::test]
async fn the_budget_warns_twice_and_ends_in_a_summary_that_runs_no_call() {
    let deeds = Deeds::default();
    let provider = Provider::start(|request| {
        let text = if request.may_call() { "" } else { "Half done." };
        Answer::text(text).and_call("work", json!({"n": request.turn()}))
    });
    let agent = Agent::new("worker").tool(deeds.tool("work"));

    let outcome = run(&provider, agent, Budget::new().iterations(10)).await;

    let requests = provider.requests();
    assert!(!requests[6].text().contains("[BUDGET"));
    assert!(requests[7].last().contains("[BUDGET: Iteration 7/10. 3 left.]"));
    assert!(requests[9].last().contains("[BUDGET WARNING: Only 1 left."));
    assert_eq!(requests[9].tools, requests[0].tools);
    assert_eq!((outcome.status(), &*outcome.text()), (Status::Exhausted, "Half done."));
    assert_eq!(deeds.all().len(), 9);
}

#[tokio::test]
async fn warnings_can_be_turned_off() {
    let provider = Provider::start(|request| Answer::call("page", json!({"n": request.turn()})));

    run(&provider, reader(), Budget::new().iterations(10).warn(false)).await;

    assert!(provider.requests().iter().all(|request| !request.text().contains("[BUDGET")));
}

#[tokio::test]
async fn a_run_stops_when_its_time_is_spent() {
    let provider = Provider::by_turn([Answer::text("Late.").after(Duration::from_secs(30))]);

    let outcome = run(&provider, reader(), Budget::new().time(Duration::from_millis(200))).await;

    assert_eq!(outcome.status(), Status::Exhausted);
    assert!(outcome.error().unwrap().contains("time"));
}

#[tokio::test]
async fn a_provider_that_charges_more_than_was_held_stops_the_run() {
    let provider = Provider::by_turn([Answer::call("page", json!({})).tokens(900_000, 10)]);

    let outcome = run(&provider, reader(), Budget::new().tokens(50_000)).await;

    assert_eq!((outcome.status(), provider.requests().len()), (Status::Exhausted, 1));
    assert!(outcome.error().unwrap().contains("the budget was passed"));
}

#[tokio::test]
async fn an_answer_that_is_cut_off_is_continued() {
    let provider =
        Provider::by_turn([Answer::text("Once upon").cut_off(), Answer::text(" a time")]);

    assert_eq!(run(&provider, reader(), Budget::new()).await.text(), "Once upon a time");
}

#[test]
fn bad_yaml_a_missing_input_and_a_dead_endpoint_each_name_their_cause() {
    let project = Project::new();
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    project.write("bad.yaml", "steps:\n  a: {prompt: [}\n");
    project.write(
        "flow.yaml",
        format!(
            "inputs: {{topic: string}}
models:
  default: {{base_url: 'http://{closed}', model: m, retries: 0}}
steps:
  a: {{prompt: '{{{{ inputs.topic }}}}'}}"
        ),
    );

    assert!(project.petasos(&["run", "bad.yaml"]).exits(2).err.contains("bad.yaml:2:"));
    assert!(project.petasos(&["run", "flow.yaml"]).exits(2).err.contains("topic"));
    let dead = project.petasos(&["run", "flow.yaml", "-i", "topic=hats"]).exits(1);
    assert!(dead.err.contains(&format!("cannot connect to http://{closed}")), "{}", dead.err);
}
