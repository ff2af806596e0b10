//! `Agent::before_call` and `Agent::check`.

use petasos::{Answer, ToolCall, Workflow, testing::replies};

use super::*;
use crate::support::kit::Deeds;

/// Passes only an answer with `wanted` in it, and notes each that it is asked about.
fn wanting(agent: Agent, wanted: &'static str, asked: &Deeds) -> Agent {
    let asked = asked.clone();
    agent.check(move |answer: Answer| {
        asked.push(answer.text());
        async move { answer.text().contains(wanted).then_some(()).ok_or(format!("say {wanted}").into()) }
    })
}

#[tokio::test]
async fn a_refused_call_asks_nobody_and_does_not_run_and_the_model_is_told_why() {
    let deeds = Deeds::default();
    let agent = || user_of(deeds.tool("pay").approve_if(|_: Value| true));
    let refusing = agent().before_call(async |call: ToolCall| {
        let tenant = call.input::<u32>("tenant")?;
        Err(format!("{tenant} may not {} {} in {}", call.tool(), call.arguments(), call.run_id())
            .into())
    });

    let refused = run(refusing.task("Go.").input("tenant", 7).id("r")).await;
    let panicked = run(agent().before_call(async |_| panic!("oops")).task("Go.")).await;

    assert_eq!(refused.text(), "ERROR: this call was refused: 7 may not pay {} in r");
    assert_eq!(panicked.text(), "ERROR: this call was refused: the hook panicked: oops");
    assert!(run(refusing.task("Go.")).await.text().ends_with("the job has no input \"tenant\""));
    assert!(deeds.all().is_empty());
}

#[tokio::test]
async fn a_call_that_was_let_through_is_not_asked_about_again_after_a_wait() {
    let (project, deeds) = (Project::new(), Deeds::default());
    let asked = deeds.clone();
    let agent = user_of(deeds.tool("pay").approve_if(|_: Value| true)).before_call(move |_| {
        asked.push("asked");
        async { Ok(()) }
    });
    let (job, runtime) = (agent.task("Go.").id("r"), project.runtime().await);
    approve(&runtime, &runtime.run(job.clone()).await.unwrap()).await;

    assert!(runtime.resume("r").await.unwrap_err().to_string().contains("Rust program"));
    assert_eq!(project.runtime().await.run(job).await.unwrap().text(), "ok");

    assert_eq!(deeds.all(), [json!("asked"), json!({})]);
}

#[tokio::test]
async fn an_answer_that_fails_a_check_goes_back_until_the_retries_are_spent() {
    let asked = Deeds::default();
    let agent = || wanting(Agent::new("a").model(replies(["1", "2", "3", "4"])), "4", &asked);

    let outcome = run(agent().task("Go.")).await;
    assert_failed(&outcome, "its check still failed after 2 retries: say 4");
    assert_eq!(asked.all(), ["1", "2", "3"]);

    let outcome = run(agent().check_retries(3).task("Go.")).await;
    assert_eq!(outcome.text(), "4");
    assert!(outcome.messages()[2].text().contains("did not pass a check:\nsay 4"));
}

#[tokio::test]
async fn a_check_reads_a_typed_answer_and_fails_its_agent_if_it_panics() {
    let agent = Agent::new("a").model(replies(["[1]", "[1, 2]"]));
    let pair = agent.clone().check(async |answer: Answer| match answer.parse::<Vec<u8>>()?.len() {
        2 => Ok(()),
        _ => Err("two, please".into()),
    });

    assert_eq!(run(pair.task("Go.").output::<Vec<u8>>()).await.output(), &json!([1, 2]));
    let outcome = run(agent.check(async |_| panic!("oops")).task("Go.")).await;
    assert_failed(&outcome, "the hook panicked: oops");
    assert_eq!(outcome.usage().iterations(), 1);
}

#[tokio::test]
async fn a_check_is_not_asked_again_after_a_wait_and_its_retries_are_not_forgotten() {
    let (project, asked) = (Project::new(), Deeds::default());
    let script = [Reply::text("1"), Reply::call("pay", json!({})), Reply::text("2"), "3".into()];
    let pay = Deeds::default().tool("pay").approve_if(|_: Value| true);
    let agent = wanting(Agent::new("a").model(replies(script)).tool(pay), "3", &asked);
    let (job, runtime) = (agent.check_retries(1).task("Go.").id("r"), project.runtime().await);
    approve(&runtime, &runtime.run(job.clone()).await.unwrap()).await;

    assert_failed(&runtime.run(job.clone()).await.unwrap(), "after 1 retries");
    assert_eq!(runtime.run(job).await.unwrap().text(), "3");

    assert_eq!(asked.all(), ["1", "2", "3"]);
}

#[tokio::test]
async fn a_check_binds_the_agent_that_takes_over() {
    let asked = Deeds::default();
    let expert = Agent::new("expert").model(replies(["-", "Maybe.", "Yes."]));
    let front = Agent::new("front").model(calling("hand_off", json!({"agent": "expert"})));

    let outcome = run(wanting(front.handoff(expert), "Yes", &asked).task("Go.")).await;

    assert_eq!((&*outcome.text(), asked.all()), ("Yes.", vec![json!("Maybe."), json!("Yes.")]));
}

#[tokio::test]
async fn an_isolated_agents_check_sees_its_copy_and_keeps_a_bad_one_from_being_merged() {
    let project = Project::new();
    let file = Workflow::parse("agents: {coder: {isolate: true, tools: [write_file]}}").unwrap();
    let job = |content: &str| {
        let model = calling("write_file", json!({"path": "out", "content": content}));
        let agent = file.agent("coder").unwrap().model(model).check(async |answer: Answer| {
            let content = std::fs::read_to_string(answer.workdir().join("out"))?;
            if content == "good" { Ok(()) } else { Err(format!("it says {content}").into()) }
        });
        agent.task("Go.").workdir(project.dir())
    };
    let runtime = project.runtime().await;

    assert_failed(&runtime.run(job("bad")).await.unwrap(), "it says bad");
    assert!(project.lines("out").is_empty());
    runtime.run(job("good")).await.unwrap();
    assert_eq!(project.lines("out"), ["good"]);
}

#[tokio::test]
async fn a_call_knows_its_work_directory_and_an_answer_its_run_and_inputs() {
    let (project, seen) = (Project::new(), Deeds::default());
    let (of_calls, of_answers) = (seen.clone(), seen.clone());
    let agent = user_of(Deeds::default().tool("look")).before_call(move |call: ToolCall| {
        of_calls.push(json!(call.workdir()));
        async { Ok(()) }
    });
    let agent = agent.check(move |answer: Answer| {
        of_answers.push(json!([answer.run_id(), answer.input::<u32>("tenant").ok()]));
        async { Ok(()) }
    });
    let job = agent.task("Go.").id("r").input("tenant", 7).workdir(project.dir());

    project.runtime().await.run(job).await.unwrap();

    assert_eq!(seen.all(), [json!(project.dir().canonicalize().unwrap()), json!(["r", 7])]);
}
