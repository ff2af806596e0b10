//! Subagents: their own histories, their one budget, and the state that they share.

use petasos::{Agent, Budget, Job, Outcome, Status};
use serde_json::{Value, json};

use crate::support::{
    kit::{pages, shown_count, tasks},
    project::Project,
    provider::{Answer, Provider, Request},
};

async fn run(provider: &Provider, job: Job) -> Outcome {
    let project = Project::new();
    let runtime = petasos::Runtime::builder().home(project.home()).model(provider.model());
    runtime.build().await.unwrap().run(job).await.unwrap()
}

/// What `delegate_task` told the agent whose task is `Lead.`.
fn reports(provider: &Provider) -> Vec<Value> {
    let requests = provider.requests();
    let result = requests.iter().rfind(|it| it.task() == "Lead.").unwrap().results()[0];
    serde_json::Deserializer::from_str(result).into_iter().next().unwrap().unwrap()
}

fn lead_of(helper: Agent) -> Agent {
    Agent::new("lead").instructions("You lead.").delegate(helper)
}

#[tokio::test]
async fn a_subagent_has_its_own_history_model_and_tools() {
    let helpers = Provider::start(|request| Answer::text(format!("{} is done", request.task())));
    let helper = Agent::new("helper").instructions("You help.").model(helpers.model());
    let leads = Provider::by_turn([
        Answer::call("delegate_task", tasks("helper", ["A", "B"])),
        Answer::text("Both."),
    ]);

    let outcome = run(&leads, lead_of(helper.built_in("calculator")).task("Lead.")).await;

    for request in helpers.requests() {
        assert_eq!((request.system.as_str(), request.messages.len()), ("You help.", 1));
        assert!(request.tools.contains(&"calculator".into()));
        assert!(!request.tools.contains(&"delegate_task".into()));
    }
    let outputs: Vec<_> = reports(&leads).iter().map(|it| it["output"].clone()).collect();
    assert_eq!(outputs, ["A is done", "B is done"]);
    assert_eq!(outcome.usage().iterations(), 4);
}

#[tokio::test]
async fn a_subagent_that_fails_is_reported_beside_the_others() {
    let provider = Provider::start(|request| match (request.task(), request.turn()) {
        ("Lead.", 0) => Answer::call("delegate_task", tasks("helper", ["good", "bad"])),
        ("bad", _) => Answer::failure(400, "no such luck"),
        _ => Answer::text("Fine."),
    });

    let outcome = run(&provider, lead_of(Agent::new("helper")).task("Lead.")).await;

    let reports = reports(&provider);
    assert_eq!([&reports[0]["status"], &reports[1]["status"]], ["completed", "failed"]);
    assert!(reports[1]["error"].as_str().unwrap().contains("no such luck"));
    assert_eq!(outcome.status(), Status::Completed);
}

#[tokio::test]
async fn a_greedy_subagent_starves_neither_its_sibling_nor_its_parent() {
    let provider = Provider::start(|request| {
        let work = Answer::call("page", json!({"n": request.turn()}));
        match (request.task(), request.turn()) {
            ("Lead.", 0) => Answer::call("delegate_task", tasks("helper", ["greedy", "slow"])),
            ("greedy", _) if request.may_call() => work,
            ("slow", 0..5) => work.after(std::time::Duration::from_millis(100)),
            _ => Answer::text("Summed up."),
        }
    });
    let job = lead_of(Agent::new("helper").tool(pages(40))).task("Lead.");

    let outcome = run(&provider, job.budget(Budget::new().iterations(30))).await;

    let reports = reports(&provider);
    assert_eq!([&reports[0]["status"], &reports[1]["status"]], ["exhausted", "completed"]);
    assert_eq!(outcome.text(), "Summed up.");
    assert_eq!(provider.requests().len(), 30);
}

#[tokio::test]
async fn a_delegation_that_cannot_be_funded_is_refused() {
    let goals = (0..20).map(|number| format!("task {number}"));
    let provider = Provider::by_turn([
        Answer::call("delegate_task", tasks("helper", goals)),
        Answer::text("Alone, then."),
    ]);
    let job = lead_of(Agent::new("helper")).task("Lead.").budget(Budget::new().iterations(10));

    assert_eq!(run(&provider, job).await.text(), "Alone, then.");
    assert!(provider.requests()[1].last().starts_with("ERROR: the budget cannot fund"));
}

#[tokio::test]
async fn an_agent_at_the_greatest_depth_is_not_offered_delegation() {
    let provider = Provider::start(|request| match (request.task(), request.turn()) {
        ("Lead.", 0) => Answer::call("delegate_task", tasks("helper", ["Help."])),
        _ => Answer::text("Done."),
    });
    let job = lead_of(Agent::new("helper").delegate(Agent::new("junior"))).task("Lead.");

    run(&provider, job.budget(Budget::new().depth(1))).await;

    assert!(!provider.requests()[1].tools.contains(&"delegate_task".into()));
}

/// Adds one to `count`, merging after each conflict.
fn increment(request: &Request) -> Answer {
    match (request.turn(), shown_count(request.last())) {
        (0, _) => Answer::call("state_get", json!({"key": "count"})),
        (_, Some(count)) => Answer::call("state_put", json!({"key": "count", "value": count + 1})),
        _ => Answer::text("Added."),
    }
}

#[tokio::test]
async fn eight_writers_of_one_key_lose_no_update() {
    let provider = Provider::start(|request| match (request.task(), request.turn()) {
        ("Lead.", 0) => Answer::call("delegate_task", tasks("helper", ["Add one."; 8])),
        ("Lead.", _) => Answer::text("Counted."),
        _ => increment(request),
    });
    let helper = Agent::new("helper").built_in("state_get").built_in("state_put");
    let job = lead_of(helper).task("Lead.").budget(Budget::new().iterations(400));

    assert_eq!(run(&provider, job).await.state("count"), Some(&json!(8)));
}

#[tokio::test]
async fn a_read_in_the_same_reply_does_not_count_as_seen() {
    let put = json!({"key": "count", "value": 0});
    let provider = Provider::by_turn([
        Answer::call("state_get", json!({"key": "count"})).and_call("state_put", put),
        Answer::text("Done."),
    ]);
    let agent = Agent::new("hasty").built_in("state_get").built_in("state_put");

    let outcome = run(&provider, agent.task("Reset it.").state("count", 7)).await;

    assert!(provider.requests()[1].last().starts_with("ERROR: conflict"));
    assert_eq!(outcome.state("count"), Some(&json!(7)));
}
