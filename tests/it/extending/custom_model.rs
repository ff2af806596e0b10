//! `Model::custom`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::future::join_all;
use petasos::{Budget, FaultClass, Request, ToolError, testing::replies};

use super::*;
use crate::support::kit::Deeds;

async fn ask(model: Model) -> Outcome {
    run(Agent::new("a").model(model).task("Go.").budget(Budget::new().tokens(100_000))).await
}

#[tokio::test]
async fn it_is_told_all_that_a_provider_is_and_is_charged_at_its_price() {
    let model = Model::custom("own", async |request: Request| {
        let reply = match request.messages() {
            [_] => Reply::call("look", json!({})),
            [_, call, result] => Reply::text(
                json!([
                    request.agent(),
                    request.tool("look"),
                    request.temperature(),
                    request.max_tokens(),
                    request.output_schema().unwrap()["type"],
                    call.call_ids().len() == 1 && call.call_ids() == result.call_ids(),
                ])
                .to_string(),
            ),
            other => panic!("{other:?}"),
        };
        Ok(reply.tokens(100, 10))
    });
    let agent = Agent::new("a").model(model.price(10.0, 100.0).max_tokens(50).temperature(0.5));
    let job = agent.tool(Deeds::default().tool("look")).task("Go.").output::<Vec<Value>>();

    let outcome = run(job.budget(Budget::new().cost_usd(1.0))).await;

    assert_eq!(
        outcome.output(),
        &json!(["a", ["A tool.", {"type": "object"}], 0.5, 50, "array", true])
    );
    assert_eq!(outcome.usage().cost_usd(), Some(0.004));
    assert_eq!(outcome.usage().estimated_cost_usd(), 0.0);
}

#[tokio::test]
async fn the_cost_of_a_reply_with_no_count_of_tokens_is_an_estimate() {
    let model = Model::custom("own", async |_: Request| Ok(Reply::text("Done.")));
    let job = Agent::new("a").model(model.price(10.0, 100.0).max_tokens(50)).task("Go.");

    let outcome = run(job.budget(Budget::new().cost_usd(1.0))).await;

    let estimate = outcome.usage().estimated_cost_usd();
    assert!(estimate > 0.0 && outcome.usage().cost_usd() == Some(estimate), "{estimate}");
}

#[tokio::test]
async fn each_failure_gets_the_remedy_and_the_charge_of_its_class() {
    type Script = fn() -> Result<Reply, ToolError>;
    let cases: [(Script, usize, bool); 6] = [
        (|| Ok(Reply::failure(FaultClass::Transient, "busy")), 2, false),
        (|| Ok(Reply::failure(FaultClass::NoCredit, "broke")), 1, false),
        (|| Err(ToolError::transient("busy")), 2, false),
        (|| Err(ToolError::refused("no")), 1, false),
        (|| Err("the line broke".into()), 2, true),
        (|| panic!("oops"), 1, true),
    ];
    let cases = cases.map(async |(script, attempts, is_charged)| {
        let tried = Deeds::default();
        let log = tried.clone();
        let model = Model::custom("own", move |_| {
            log.push(());
            async move { script() }
        });
        let fallback = replies([Reply::text("Instead.").tokens(0, 1)]);

        let outcome = ask(model.retries(1).fallback(fallback)).await;

        assert_eq!(outcome.text(), "Instead.");
        let charged = outcome.usage().input_tokens() > 0;
        assert_eq!((tried.all().len(), charged), (attempts, is_charged), "{:?}", outcome.errors());
    });
    join_all(cases).await;
}

#[tokio::test]
async fn one_that_hangs_times_out_and_one_that_is_cut_off_goes_on() {
    let mute = Model::custom("mute", |_| std::future::pending());
    assert_failed(&ask(mute.retries(0).timeout(Duration::from_millis(5))).await, "timed out");

    let halting = Model::custom("halting", async |request: Request| match request.turn() {
        0 => Ok(Reply::text("Hel").cut_off()),
        _ => Ok("lo.".into()),
    });
    let outcome = ask(halting).await;
    assert_eq!(outcome.text(), "Hello.");
    assert!(outcome.usage().input_tokens() > 0, "a reply with no count is charged by its bytes");
}

#[tokio::test]
async fn its_limit_holds_across_runs_and_a_budget_that_cannot_pay_never_calls_it() {
    let (project, under_way, seen) =
        (Project::new(), Arc::new(AtomicU32::new(0)), Deeds::default());
    let log = seen.clone();
    let model = Model::custom("own", move |_| {
        let under_way = under_way.clone();
        log.push(under_way.fetch_add(1, SeqCst));
        async move {
            tokio::time::sleep(Duration::from_millis(20)).await;
            under_way.fetch_sub(1, SeqCst);
            Ok("Done.".into())
        }
    });
    let (model, runtime) = (model.concurrency(1).price(10.0, 10.0), project.runtime().await);
    let job = || Agent::new("a").model(model.clone()).task("Go.");

    join_all((0..4).map(|_| runtime.run(job()))).await;
    let poor = runtime.run(job().budget(Budget::new().cost_usd(0.0001))).await.unwrap();

    assert_eq!((poor.status(), seen.all()), (Status::Exhausted, vec![json!(0); 4]));
}
