//! Budgets that runs share by name.

use std::time::Duration;

use petasos::Period;

use super::*;
use crate::support::project::wait_for;

fn shared(name: &str, cost_usd: f64) -> Value {
    json!({"shared": [{"name": name, "cost_usd": cost_usd}]})
}

#[test]
fn ten_processes_that_are_killed_at_random_use_most_of_it_and_never_pass_it() {
    const CENTS: usize = 300;
    let provider =
        Provider::start(|_| Answer::text("Hello.").tokens(1, 100).after(Duration::from_millis(20)));
    let project = Project::new();
    let steps =
        json!({"each": {"for_each": "range(400) | list", "concurrency": 1, "prompt": "Hi."}});
    let mut budget = shared("team", CENTS as f64 / 100.0);
    budget["iterations"] = json!(1_000);
    let flow = at_a_cent_a_reply(&provider, json!({"budget": budget, "steps": steps}));
    project.write("flow.yaml", flow);
    let start = |n: usize| project.start(&["run", "flow.yaml", "--run-id", &format!("run-{n}")]);
    let mut processes = Vec::from_iter((0..10).map(|n| (n, start(n))));
    let mut random = fastrand::Rng::with_seed(7);
    for kill in 1..=20 {
        wait_for(|| provider.requests().len() >= kill * 10);
        let (n, process) = processes.swap_remove(random.usize(..10));
        process.kill();
        processes.push((n, start(n)));
    }
    for (_, process) in processes {
        let ended = process.wait().exits(4);
        assert!(ended.err.contains("shared budget `team`"), "{}", ended.err);
    }
    let billed = provider.requests().len();
    assert!((CENTS * 9 / 10..=CENTS).contains(&billed), "{billed} cents were billed");
}

#[test]
fn one_customers_rows_wait_for_room_while_the_others_go_on() {
    let (provider, project) = (greeter(), Project::new());
    let write = |cost_usd| {
        let budget = shared("customer:{{ inputs.customer }}", cost_usd);
        let more = json!({"inputs": {"customer": "string"}, "budget": budget});
        project.write("flow.yaml", at_a_cent_a_reply(&provider, more));
    };
    project.write("rows.csv", "customer\nada\nada\nada\nada\nbo\nbo\n");
    let batch =
        || project.petasos(&["batch", "flow.yaml", "rows.csv", "-o", "out.jsonl", "--json"]);
    write(0.025);
    assert_eq!(batch().exits(4).json()["completed"], 4);
    assert_eq!(batch().exits(4).json()["completed"], 4);
    assert_eq!(provider.requests().len(), 4);
    write(0.045);
    assert_eq!(batch().exits(0).json()["completed"], 6);
    assert_eq!(provider.requests().len(), 6);
}

#[test]
fn a_used_files_budget_covers_only_what_that_use_spends() {
    let (provider, project) = (greeter(), Project::new());
    project
        .write("part.yaml", at_a_cent_a_reply(&provider, json!({"budget": shared("part", 0.015)})));
    let steps = json!({"own": {"prompt": "Hi."}, "used": {"needs": "own", "uses": "part.yaml"}});
    project.write("flow.yaml", at_a_cent_a_reply(&provider, json!({"steps": steps})));
    project.petasos(&["run", "flow.yaml"]).exits(0);
    let second = project.petasos(&["run", "flow.yaml", "--json"]).exits(4).json();
    assert_eq!(second["steps"]["own"]["status"], "completed");
    assert!(second["error"].as_str().unwrap().contains("shared budget `part`"), "{second}");
    assert_eq!(provider.requests().len(), 3);
}

#[test]
fn a_tools_price_counts_against_a_shared_budget() {
    let provider = Provider::by_turn([
        Answer::call("search", json!({})).tokens(1, 100),
        Answer::text("Found.").tokens(1, 100),
    ]);
    let project = Project::new();
    let more = json!({
        "budget": shared("team", 0.135),
        "tools": {"search": {"run": ["sh", "-c", "echo ran >> log"], "price": 0.1}},
        "agents": {"main": {"tools": ["search"]}},
        "steps": {"only": {"agent": "main", "prompt": "Hi."}},
    });
    project.write("flow.yaml", at_a_cent_a_reply(&provider, more));
    project.petasos(&["run", "flow.yaml"]).exits(0);
    project.petasos(&["run", "flow.yaml"]).exits(4);
    assert_eq!((project.lines("log").len(), provider.requests().len()), (1, 3));
}

#[tokio::test]
async fn a_program_shares_a_budget_with_a_file() {
    let (provider, project) = (greeter(), Project::new());
    let flow = at_a_cent_a_reply(&provider, json!({"budget": shared("team", 0.025)}));
    project.petasos(&["run", project.write("flow.yaml", flow)]).exits(0);
    let runtime = project.runtime().await;
    let agent = Agent::new("a").model(provider.model().max_tokens(100).price(0.0, 100.0));
    let mut statuses = Vec::new();
    for period in [Period::AllTime, Period::AllTime, Period::Month] {
        let job = agent.task("Hi.").shared_budget("team", 0.025, period);
        statuses.push(runtime.run(job).await.unwrap().status());
    }
    assert_eq!(statuses, [Status::Completed, Status::Exhausted, Status::Completed]);
}
