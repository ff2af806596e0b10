//! Backtests from a program, of workflows with its tools.

use std::time::Duration;

use petasos::{Agent, Backtest, Request, Runtime, Status, Tool, ToolContext, Workflow};
use serde_json::{Value, json};

use super::{Shop, joined, prompt, traces};
use crate::support::{kit::Deeds, project::until};

#[tokio::test(flavor = "multi_thread")]
async fn a_functions_call_is_replayed_whole_with_its_subagents_cost_and_state() {
    let (shop, deeds) = (Shop::new(json!({})), Deeds::default());
    let helper = Agent::new("helper")
        .model(shop.provider.model().price(0.0, 1_000.0))
        .tool(deeds.tool("act"));
    let file = Tool::with_schema(
        "file",
        "Files.",
        json!({"type": "object"}),
        move |_: Value, context: ToolContext| {
            let task = helper.task("act:1");
            async move {
                let filed = context.run(task).await?.text().to_string();
                context.update_state("filed", |before: Option<u64>| before.unwrap_or(0) + 1)?;
                Ok(filed)
            }
        },
    );
    let flow = json!({"agents": {"clerk": {"tools": ["file"]}}, "output": "{{ state.filed }}"});
    let flow = joined(shop.flow.clone(), flow);
    let workflow = |edit| {
        Workflow::parse_with(&joined(flow.clone(), edit).to_string(), [file.clone()]).unwrap()
    };
    let runtime = shop.project.runtime().await;
    let job = workflow(json!({})).job().input("task", "file:1").state("filed", 40).id("r");
    assert_eq!(runtime.run(job).await.unwrap().output(), &json!(41));
    let (stored, asked) = (traces(&shop.project), shop.provider.requests().len());

    let same = Backtest::new(workflow(json!({}))).max_cost_usd(0.0).run(&runtime).await.unwrap();
    assert_eq!(
        (same.status(), same.to_string()),
        (Status::Completed, "0 of 1 run change; cost unchanged".into())
    );
    assert_eq!(shop.provider.requests().len(), asked);

    let edited = Backtest::new(workflow(prompt("file:2"))).only(["r"]).run(&runtime).await.unwrap();
    assert_eq!((edited.runs(), edited.changed(), edited.usage().cost_usd()), (1, 1, Some(0.01)));
    let change = &json!(edited)["changes"][0];
    assert_eq!(change["before"]["effects"], json!([{"tool": "file", "arguments": {"n": 1}}]));
    assert_eq!(change["after"]["effects"], json!([{"tool": "file", "arguments": {"n": 2}}]));
    assert_eq!((deeds.all().len(), traces(&shop.project)), (1, stored));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_turn_of_one_agent_is_tried_with_its_history() {
    let shop = Shop::new(json!({}));
    let workflow = |edit| Workflow::parse(&joined(shop.flow.clone(), edit).to_string()).unwrap();
    let history = [petasos::Message::user("Earlier."), petasos::Message::assistant("Yes.")];
    let runtime = shop.project.runtime().await;
    runtime.run(workflow(json!({})).ask("clerk", "Hello").history(history)).await.unwrap();

    let edit = json!({"agents": {"clerk": {"instructions": "Be brief."}}});
    for (edit, requests) in [(json!({}), 1), (edit, 2)] {
        let report = Backtest::new(workflow(edit)).run(&runtime).await.unwrap();
        assert_eq!(
            (report.runs(), report.changed(), shop.provider.requests().len()),
            (1, 0, requests)
        );
    }
    assert_eq!(shop.provider.requests()[1].task(), "Earlier.");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_hook_kept_from_a_model_is_not_sent_by_a_backtest() {
    let shop = Shop::new(json!({}));
    let load = || Workflow::load(shop.project.dir().join("flow.yaml")).unwrap();
    let builder = Runtime::builder().home(shop.project.home());
    let hides = async |request: Request| Ok(request.redact(|text| text.replace("secret", "x")));
    let runtime = builder.before_request(hides).build().await.unwrap();
    runtime.run(load().job().input("task", "A secret")).await.unwrap();

    let refused = shop.backtest_with(prompt("{{ inputs.task }} again"), &[]).exits(2);
    let report = Backtest::new(load()).run(&runtime).await.unwrap();

    assert!(refused.err.contains("had hooks") && report.runs() == 1, "{}", refused.err);
    let requests = shop.provider.requests();
    assert_eq!(Vec::from_iter(requests.iter().map(|it| it.task())), ["A x", "A x again"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_older_than_the_given_age_is_not_tried() {
    let shop = Shop::new(json!({}));
    let load = || Workflow::load(shop.project.dir().join("flow.yaml")).unwrap();
    let runtime = shop.project.runtime().await;
    runtime.run(load().job().input("task", "Hello")).await.unwrap();
    let since = |age| Backtest::new(load()).since(age).run(&runtime);

    assert_eq!(since(Duration::from_secs(86_400)).await.unwrap().runs(), 1);
    until(async || since(Duration::ZERO).await.is_err()).await;
}
