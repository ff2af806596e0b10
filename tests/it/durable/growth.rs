//! What is stored grows with the text, and all of it can still be read.

use std::time::Duration;

use petasos::{
    Agent, Compression, Decision, Job, Message, Outcome, Runtime, Status,
    testing::{self, Reply},
};
use serde_json::{Value, json};

use super::Stage;
use crate::support::{
    kit::pages,
    project::{Project, until},
    provider::{Answer, Provider},
};

/// Text of this length that no other `seed` gives.
fn text(seed: usize, bytes: usize) -> String {
    format!("{seed} \"é\\ ").chars().chain("lorem ipsum ".chars().cycle()).take(bytes).collect()
}

fn query(project: &Project, sql: &str) -> usize {
    let db = project.store();
    db.query_row(sql, [], |row| row.get::<_, i64>(0)).unwrap() as usize
}

fn stored_bytes(project: &Project) -> usize {
    query(project, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
}

fn pruned_turns(project: &Project) -> usize {
    query(project, "SELECT count(*) FROM keyed WHERE space = 'pruned_turn'")
}

fn texts(outcome: &Outcome) -> Vec<String> {
    outcome.messages().iter().map(|message| Message::text(message).into()).collect()
}

/// Answers with the number of replies that it was sent, in `bytes` bytes.
fn talker(bytes: usize) -> Agent {
    let model = testing::scripted(move |request| Reply::text(text(request.turn(), bytes)));
    Agent::new("talker").model(model.context_window(4_000_000))
}

async fn say(runtime: &Runtime, agent: &Agent, id: &str, prompt: &str) -> Outcome {
    let outcome = runtime.run(agent.task(prompt).session("s").id(id)).await.unwrap();
    assert_eq!(outcome.status(), Status::Completed, "{outcome:?}");
    outcome
}

#[tokio::test]
async fn a_long_session_is_stored_in_little_more_than_its_text() {
    let (project, turns, bytes) = (Project::new(), 100, 1_000);
    let (runtime, agent) = (project.runtime().await, talker(bytes).tool(pages(1)));
    let (mut said, empty) = (Vec::new(), stored_bytes(&project));

    for turn in 0..turns {
        said.extend([text(turns + turn, bytes), text(turn, bytes)]);
        let outcome = say(&runtime, &agent, &turn.to_string(), &said[2 * turn]).await;
        assert_eq!(texts(&outcome), said);
    }

    assert_eq!(texts(&runtime.outcome("50").await.unwrap()), said[..102]);
    let ratio = (stored_bytes(&project) - empty) as f64 / (2 * turns * bytes) as f64;
    assert!(ratio <= 2.5, "{ratio} times the text");
}

#[tokio::test]
async fn a_compressed_session_reads_back_as_it_was_and_lets_go_of_its_early_turns() {
    let project = Project::new();
    let runtime = project.runtime().await;
    let model = testing::scripted(|_| Reply::text("Noted.")).context_window(4_000);
    let agent = Agent::new("a").model(model).compression(Compression::sliding_window(2));
    let mut histories = Vec::new();
    for turn in 0..30 {
        histories.push(texts(&say(&runtime, &agent, &turn.to_string(), &text(turn, 900)).await));
    }
    for (turn, history) in histories.iter().enumerate() {
        assert_eq!(&texts(&runtime.outcome(&turn.to_string()).await.unwrap()), history);
    }
    let failing = testing::scripted(|_| Reply::failure(petasos::FaultClass::Rejected, "no"));
    let last = runtime.run(agent.model(failing).task("Hm.").session("s").id("last")).await.unwrap();

    assert_eq!(runtime.prune(Duration::ZERO).await.unwrap(), 30);

    assert!(pruned_turns(&project) < 15);
    assert_eq!(texts(&runtime.outcome("last").await.unwrap()), texts(&last));
}

#[tokio::test]
async fn a_stopped_turn_and_its_session_stay_whole_when_older_turns_are_pruned() {
    let project = Project::new();
    let (runtime, agent) = (project.runtime().await, talker(200));
    say(&runtime, &agent, "one", "One.").await;
    say(&runtime, &agent, "two", "Two.").await;
    let failing = testing::scripted(|_| Reply::failure(petasos::FaultClass::Rejected, "no"));
    let third = agent.clone().model(failing).task("Three.").session("s").id("three");
    assert_eq!(runtime.run(third).await.unwrap().status(), Status::Failed);

    assert_eq!(runtime.prune(Duration::ZERO).await.unwrap(), 2);
    runtime.run(agent.task("Another run with a pruned id.").session("t").id("two")).await.unwrap();

    let mut said = Vec::new();
    for (turn, prompt) in ["One.", "Two.", "Three.", "Four."].into_iter().enumerate() {
        said.extend([prompt.to_owned(), text(turn, 200)]);
    }
    assert_eq!(texts(&runtime.outcome("three").await.unwrap())[..5], said[..5]);
    assert_eq!(texts(&say(&runtime, &agent, "three", "Three.").await), said[..6]);
    assert_eq!(texts(&say(&runtime, &agent, "one", "Four.").await), said);

    assert_eq!(runtime.prune(Duration::ZERO).await.unwrap(), 3);
    assert_eq!(pruned_turns(&project), 0);
}

#[test]
fn a_resumed_turn_is_sent_the_past_and_the_tools_that_it_began_with() {
    let provider = Provider::start(|request| match request.last() {
        "Pay." => Answer::call("act", json!({"cents": 5})),
        _ => Answer::text("Noted.").reasoning("Let me think."),
    });
    let stage = Stage::with(provider, json!({"approve_if": true}));
    let ask = ["ask", "-f", "flow.yaml", "--agent", "clerk", "--session", "s"];
    stage.json(&[&ask[..], &["Hello."]].concat(), 0);
    stage.json(&[&ask[..], &["Again."]].concat(), 0);
    stage.json(&[&ask[..], &["Pay.", "--run-id", "r"]].concat(), 3);

    stage.project.petasos(&["approve", "--run", "r"]).exits(0);
    stage.json(&["resume", "r"], 0);

    let requests = stage.provider.requests();
    assert!(requests[3].extends(&requests[2]));
}

#[test]
fn an_output_is_stored_once_through_every_level_and_across_a_resume() {
    let (project, bytes) = (Project::new(), 400_000);
    let outputs: Vec<_> = (0..3).map(|seed| text(seed, bytes)).collect();
    for (name, output) in outputs.iter().enumerate() {
        project.write(&name.to_string(), format!("{output}\n"));
    }
    let part = "steps:
  each: {for_each: [0, 1, 2], run: [cat, '{{ item }}']}
  gate: {needs: each, approve: 'Go?'}
output: '{{ steps.each.output }}'";
    project.write("part.yaml", part);
    project.write("flow.yaml", "steps: {all: {uses: part.yaml}}");

    project.petasos(&["run", "flow.yaml", "--run-id", "r"]).exits(3);
    project.petasos(&["approve", "--run", "r"]).exits(0);
    let resumed = project.petasos(&["resume", "r", "--json"]).exits(0).json();

    let reread = project.petasos(&["run", "flow.yaml", "--run-id", "r", "--json"]).exits(0).json();
    assert!(resumed["output"] == json!(outputs) && reread["output"] == json!(outputs));
    assert!(stored_bytes(&project) < 3 * bytes * 5 / 4, "{}", stored_bytes(&project));
}

#[test]
fn outputs_past_the_limit_stop_the_run_at_the_step_that_passed_it() {
    let project = Project::new();
    project.write("big", "x".repeat(1 << 20));
    let flow = "steps:
  big: {run: [cat, big]}
  each:
    for_each: range(1000)
    concurrency: 1
    continue_on_error: true
    uses: part.yaml
    with: {text: '{{ steps.big.output }}'}";
    let copies = ["'{{ inputs.text }}'"; 256].join(", ");
    let steps = "steps: {none: {if: 'false', run: 'true'}}";
    project.write("part.yaml", format!("inputs: {{text: string}}\n{steps}\noutput: [{copies}]"));

    let ended = project.petasos(&["run", project.write("flow.yaml", flow), "--quiet"]).exits(1);

    let refusal = "step `each`: item 0: the run's outputs would pass the limit of 256 MiB";
    assert!(ended.err.contains(refusal), "{}", ended.err);
}

#[tokio::test(flavor = "multi_thread")]
async fn items_that_are_approved_one_by_one_in_a_live_run_each_go_on_and_leave_the_inbox() {
    let (stage, items) = (Stage::new(json!({})), 70);
    stage.write_flow(json!({
        "tools": {"act": {"description": "Acts.", "args": {"cents": "integer"},
                          "run": "echo >> deeds; echo acted", "approve_if": true}},
        "agents": {"clerk": {"tools": ["act"]}},
        "steps": {
            "live": {"run": "until [ -e over ]; do sleep 0.05; done"},
            "each": {"for_each": format!("range({items})"), "agent": "clerk", "prompt": "Act."},
        },
    }));
    let runtime = stage.project.runtime().await;
    let process = stage.project.start(&["run", "flow.yaml", "--json"]);
    until(async || runtime.pending().await.unwrap().len() == items).await;

    for pending in runtime.pending().await.unwrap() {
        runtime.decide(pending.id(), Decision::Approve).await.unwrap();
    }

    let posted = "SELECT count(*) FROM keyed WHERE space IN ('pending', 'wake')";
    until(async || stage.deeds().len() == items && query(&stage.project, posted) == 0).await;
    stage.project.write("over", "");
    assert_eq!(process.wait().exits(0).json()["output"], Value::from(vec!["acted"; items]));
}

#[tokio::test]
async fn a_long_value_in_the_state_is_stored_once_however_often_it_is_written() {
    let (project, value) = (Project::new(), text(0, 300_000));
    let runtime = project.runtime().await;
    let job = ["a", "b", "c"].iter().fold(talker(10).task("Hi."), |job: Job, key| {
        job.state(*key, json!({"under": key, "text": value}))
    });

    runtime.run(job.id("r")).await.unwrap();

    let outcome = runtime.outcome("r").await.unwrap();
    assert!(outcome.state("c") == Some(&json!({"under": "c", "text": value})));
    assert!(stored_bytes(&project) < 450_000);
}
