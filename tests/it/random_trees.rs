//! Random trees of agents, with random replies, delays and budgets. The provider refuses any
//! invalid history, and keeps its own books.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use fastrand::Rng;
use petasos::{Agent, Budget, EventKind, Runtime, Status};
use serde_json::json;

use crate::support::{
    kit::{pages, shown_count, tasks},
    project::Project,
    provider::{Answer, Provider, Request},
};

const SEEDS: u64 = 60;
const LEVELS: usize = 3;
/// Dollars for a million tokens, in and out.
const PRICE: (f64, f64) = (3.0, 15.0);
/// It only ever runs out in a deadlock.
const PATIENCE: Duration = Duration::from_secs(120);

/// The reply and its output tokens, which depend on the seed and the request alone.
fn improvise(seed: u64, request: &Request) -> (Answer, u64) {
    let mut hasher = DefaultHasher::new();
    (seed, request.text()).hash(&mut hasher);
    let mut rng = Rng::with_seed(hasher.finish());
    let mut answer = Answer::text("");
    if let Some(count) = shown_count(request.last()) {
        answer = answer.and_call("state_put", json!({"key": "count", "value": count + 1}));
    } else if request.turn() > 0 && rng.u8(..4) == 0 {
        answer = Answer::text("Done.");
    } else {
        for _ in 0..rng.u8(1..3) {
            answer = match rng.u8(..8) {
                0..3 => {
                    let goals: Vec<_> =
                        (0..rng.u8(1..5)).map(|_| rng.u32(..).to_string()).collect();
                    let level = request.system.parse::<usize>().unwrap_or(0) + 1;
                    answer.and_call("delegate_task", tasks(&format!("level{level}"), goals))
                }
                3..5 => answer.and_call("state_get", json!({"key": "count"})),
                5 => answer.and_call("no such tool", json!("{")),
                _ => answer.and_call("page", json!({"n": rng.u32(..)})),
            };
        }
    }
    let output = rng.u64(1..400).min(request.max_tokens().unwrap_or(u64::MAX));
    (answer.tokens(request.tokens(), output).after(Duration::from_millis(rng.u64(..4))), output)
}

fn team(page_bytes: usize) -> Agent {
    let agent = |level: usize| {
        let agent = Agent::new(format!("level{level}")).instructions(level.to_string());
        agent.built_in("state_get").built_in("state_put").tool(pages(page_bytes))
    };
    (0..LEVELS).rev().fold(agent(LEVELS), |junior, level| agent(level).delegate(junior))
}

async fn play(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let (iterations, tokens, dollars) = (
        rng.u64(1..80),
        rng.bool().then(|| rng.u64(3_000..150_000)),
        rng.bool().then(|| 0.01 + rng.f64() / 2.0),
    );
    let budget =
        tokens.iter().fold(Budget::new().iterations(iterations), |it, cap| it.tokens(*cap));
    let budget = dollars.iter().fold(budget, |it, cap| it.cost_usd(*cap));
    let provider = Provider::start(move |request| improvise(seed, request).0);
    let model = provider.model().price(PRICE.0, PRICE.1).concurrency(rng.u32(1..6));
    let model = model.context_window(rng.u64(3_000..12_000));
    let project = Project::new();
    let runtime = Runtime::builder().home(project.home()).model(model).build().await.unwrap();

    let run = runtime.run(team(rng.usize(20..4_000)).task("Begin.").budget(budget));
    let outcome = tokio::time::timeout(PATIENCE, run).await;
    let outcome = outcome.unwrap_or_else(|_| panic!("seed {seed} is deadlocked")).unwrap();

    let requests = provider.requests();
    let input: u64 = requests.iter().map(Request::tokens).sum();
    let output: u64 = requests.iter().map(|request| improvise(seed, request).1).sum();
    let turns = requests.iter().filter(|request| !request.tools.is_empty()).count() as u64;
    let cost = (input as f64 * PRICE.0 + output as f64 * PRICE.1) / 1e6;
    assert!(turns <= iterations, "seed {seed}: {turns} iterations of {iterations}");
    assert!(tokens.is_none_or(|cap| input + output <= cap), "seed {seed}: too many tokens");
    assert!(dollars.is_none_or(|cap| cost <= cap), "seed {seed}: ${cost} of {dollars:?}");
    let usage = outcome.usage();
    assert_eq!((usage.iterations(), usage.input_tokens()), (turns, input), "seed {seed}");
    assert!(outcome.status().is_finished() && outcome.status() != Status::Cancelled);

    let (mut events, mut writes, mut agents) =
        (runtime.events(outcome.run_id()).await.unwrap(), 0, 0);
    while let Some(event) = events.next().await {
        match event.kind() {
            EventKind::ToolEnded { tool, is_error: false, .. } if tool == "state_put" => {
                writes += 1
            }
            EventKind::AgentStarted { .. } => agents += 1,
            _ => {}
        }
    }
    let count = outcome.state("count").map_or(0, |count| count.as_u64().unwrap());
    assert_eq!(count, writes, "seed {seed}: an update was lost");
    agents
}

#[tokio::test(flavor = "multi_thread")]
async fn no_cap_is_passed_no_update_is_lost_and_nothing_deadlocks() {
    let mut largest_tree = 0;
    for seed in 0..SEEDS {
        largest_tree = largest_tree.max(play(seed).await);
    }
    assert!(largest_tree >= 10, "the trees were too small to show anything");
}
