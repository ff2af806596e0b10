//! The Rust API, as a program uses it.

use std::time::Duration;

use petasos::{
    Agent, Budget, Decision, ErrorKind, EventKind, Job, Message, Role, Runtime, Status, Tool,
    testing::{self, Reply},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{
    kit::Deeds,
    project::{Project, until},
    provider::{Answer, Provider},
};

#[derive(Debug, Deserialize, JsonSchema, PartialEq)]
struct Length {
    /// How many letters.
    letters: usize,
}

fn counter() -> Agent {
    Agent::new("counter").model(testing::scripted(|request| {
        let word = request.task().split_whitespace().next().unwrap().to_string();
        match word.as_str() {
            "fail" => Reply::failure(petasos::FaultClass::Rejected, "no"),
            _ => Reply::text(json!({"letters": word.len()}).to_string()),
        }
    }))
}

#[tokio::test]
async fn a_history_that_one_run_returns_is_continued_by_the_next() {
    let provider = Provider::start(|it| Answer::text(format!("Answer {}.", it.turn())));
    let (project, agent) = (Project::new(), Agent::new("a").model(provider.model()));
    let runtime = project.runtime().await;

    let first = runtime.run(agent.task("One?")).await.unwrap();
    let stored = serde_json::to_string(first.messages()).unwrap();
    let history: Vec<Message> = serde_json::from_str(&stored).unwrap();
    let second = runtime.run(agent.task("Two?").history(history).id("task-2")).await.unwrap();

    let texts: Vec<_> = second.messages().iter().map(Message::text).collect();
    assert_eq!(texts, ["One?", "Answer 0.", "Two?", "Answer 1."]);
    assert_eq!((second.run_id(), second.messages()[3].role()), ("task-2", Role::Assistant));
    let other = agent.task("Two?").history([Message::user("Three?")]).id("task-2");
    assert_eq!(runtime.run(other).await.unwrap_err().kind(), ErrorKind::Invalid);
}

#[tokio::test]
async fn a_history_that_no_provider_would_take_is_mended() {
    let provider = Provider::by_turn([Answer::text("Fine.")]);
    let history = [Message::assistant("Hello."), Message::user("A"), Message::user("B")];
    let job = Agent::new("a").model(provider.model()).task("C").history(history);
    let project = Project::new();

    assert_eq!(project.runtime().await.run(job).await.unwrap().text(), "Fine.");
    assert!(["Hello.", "A", "B"].iter().all(|text| provider.requests()[0].text().contains(text)));
}

#[tokio::test]
async fn a_tools_schema_comes_from_the_type_of_its_arguments() {
    let provider = Provider::by_turn([Answer::text("Fine.")]);
    let tool = Tool::new("pad", "Pads.", async |length: Length, _| Ok(" ".repeat(length.letters)));
    let job = Agent::new("a").model(provider.model()).tool(tool).task("Go.");
    let project = Project::new();

    project.runtime().await.run(job).await.unwrap();

    let schema = &provider.requests()[0].body["tools"][0]["function"]["parameters"];
    assert_eq!(schema["properties"]["letters"]["description"], "How many letters.");
    assert_eq!(schema["required"], json!(["letters"]));
}

#[tokio::test]
async fn an_answer_that_does_not_fit_its_type_goes_back_to_the_model() {
    let model = testing::replies([r#"{"letters": "three"}"#, "```json\n{\"letters\": 3}\n```"]);
    let job = Agent::new("a").model(model).task("Count: hat").output::<Length>();
    let project = Project::new();

    let outcome = project.runtime().await.run(job).await.unwrap();

    assert_eq!(outcome.parse::<Length>().unwrap(), Length { letters: 3 });
}

#[tokio::test]
async fn code_delegates_to_many_at_once_and_gets_typed_answers_in_order() {
    let job = Job::code("measure", async |context| {
        let agent = counter();
        let words = ["a", "fail", "hats"].map(|word| (&agent, word));
        let answers = context.delegate::<Length>(words).await?;
        Ok(answers.into_iter().map(|it| it.ok().map(|it| it.letters)).collect::<Vec<_>>())
    });
    let project = Project::new();

    let outcome = project.runtime().await.run(job).await.unwrap();

    assert_eq!(outcome.output(), &json!([1, null, 4]));
    assert_eq!(outcome.usage().iterations(), 2);
}

#[tokio::test]
async fn subagents_of_code_share_the_runs_budget() {
    let job = Job::code("greedy", async |context| {
        for round in 0.. {
            context.ask::<Length>(&counter(), format!("word {round}")).await?;
        }
        Ok(())
    });
    let project = Project::new();

    let outcome = project.runtime().await.run(job.budget(Budget::new().iterations(5))).await;

    let outcome = outcome.unwrap();
    assert_eq!((outcome.status(), outcome.usage().iterations()), (Status::Failed, 5));
    assert!(outcome.error().unwrap().contains("the budget cannot fund"));
}

#[tokio::test(flavor = "multi_thread")]
async fn updates_of_the_state_from_parallel_calls_are_all_kept() {
    let add = Tool::with_schema("add", "", json!({"type": "object"}), async |_: Value, context| {
        for _ in 0..20 {
            context.update_state("total", |total: Option<u32>| total.unwrap_or(0) + 1)?;
        }
        Ok(())
    });
    let calls = (0..10).fold(Reply::default(), |reply, n| reply.and_call("add", json!({"n": n})));
    let agent = Agent::new("a").model(testing::replies([calls, "Added.".into()])).tool(add);
    let project = Project::new();

    let outcome = project.runtime().await.run(agent.task("Go.")).await.unwrap();

    assert_eq!(outcome.state("total"), Some(&json!(200)));
}

#[tokio::test]
async fn events_tell_the_same_story_live_and_afterwards() {
    let model = testing::replies([Reply::call("stamp", json!({})), "Stamped.".into()]);
    let job = Agent::new("a").model(model).tool(Deeds::default().tool("stamp")).task("Go.");
    let project = Project::new();
    let runtime = project.runtime().await;

    let mut run = runtime.start(job).await.unwrap();
    let live: Vec<_> = futures_util::StreamExt::collect(run.events()).await;
    let later = runtime.events(run.id()).await.unwrap();
    let later: Vec<_> = futures_util::StreamExt::collect(later).await;

    let (kept, passing): (Vec<_>, Vec<_>) = live.into_iter().partition(|it| it.seq().is_some());
    assert_eq!(kept, later);
    assert!(matches!(passing[0].kind(), EventKind::TextDelta { text, .. } if text == "Stamped."));
    let types: Vec<_> = later.iter().map(|event| json!(event)["type"].clone()).collect();
    let story = "run_started budget agent_started prompted spent replied tool_called tool_ended \
                 spent replied agent_ended run_stopped";
    assert_eq!(types, story.split(' ').collect::<Vec<_>>());
}

#[tokio::test]
async fn cancelling_stops_a_tool_tells_what_it_started_and_is_final() {
    let deeds = Deeds::default();
    let noted = deeds.clone();
    let wait =
        Tool::with_schema("wait", "", json!({"type": "object"}), move |_: Value, context| {
            let noted = noted.clone();
            noted.push("started");
            tokio::spawn(async move {
                context.cancelled().await;
                noted.push("told");
            });
            std::future::pending::<Result<(), _>>()
        });
    let model = testing::replies([Reply::call("wait", json!({}))]);
    let job = Agent::new("a").model(model).tool(wait).task("Go.").id("doomed");
    let project = Project::new();
    let runtime = project.runtime().await;

    let run = runtime.start(job.clone()).await.unwrap();
    until(async || !deeds.all().is_empty()).await;
    run.cancel();

    assert_eq!(run.outcome().await.unwrap().status(), Status::Cancelled);
    assert_eq!(runtime.run(job).await.unwrap().status(), Status::Cancelled);
    until(async || deeds.all() == ["started", "told"]).await;
}

#[tokio::test]
async fn a_job_written_in_rust_waits_for_a_person_and_goes_on_in_another_runtime() {
    let (project, deeds) = (Project::new(), Deeds::default());
    let model = testing::replies([Reply::call("pay", json!({"cents": 900})), "Paid.".into()]);
    let pay = deeds.tool("pay").approve_if(|call: Value| call["cents"].as_u64() > Some(500));
    let clerk = Agent::new("clerk").model(model).tool(pay);
    let job = Job::code("pay", move |context| {
        let clerk = clerk.clone();
        async move {
            context.update_state("tries", |tries: Option<u32>| tries.unwrap_or(0) + 1)?;
            Ok(context.ask::<String>(&clerk, "Pay.").await?)
        }
    });
    let job = job.id("bill");

    let waiting = project.runtime().await.run(job.clone()).await.unwrap();
    assert_eq!((waiting.status(), deeds.all().len()), (Status::Waiting, 0));
    let runtime = project.runtime().await;
    runtime.decide(waiting.pending()[0].id(), Decision::Approve).await.unwrap();

    assert_eq!(runtime.resume("bill").await.unwrap_err().kind(), ErrorKind::Invalid);
    let outcome = runtime.run(job).await.unwrap();
    assert_eq!((&*outcome.text(), deeds.all().len()), ("Paid.", 1));
    assert_eq!(outcome.state("tries"), Some(&json!(1)));
}

#[tokio::test]
async fn shutting_down_leaves_each_run_ready_to_resume() {
    let project = Project::new();
    let build = async |delay| {
        let model = testing::replies([Reply::text("At last.").after(delay)]);
        Runtime::builder().home(project.home()).model(model).build().await.unwrap()
    };
    let runtime = build(Duration::from_secs(600)).await;

    let run = runtime.start(Job::prompt("Well?").id("slow")).await.unwrap();
    let again = runtime.resume("slow").await;
    runtime.shutdown().await;

    assert_eq!(again.unwrap_err().kind(), ErrorKind::Conflict);
    assert_eq!(run.outcome().await.unwrap().status(), Status::Interrupted);
    assert_eq!(build(Duration::ZERO).await.resume("slow").await.unwrap().text(), "At last.");
}

#[tokio::test]
async fn mistakes_are_refused_before_anything_runs() {
    let project = Project::new();
    let runtime = project.runtime().await;
    let agent = counter();
    let mistakes = [
        (agent.clone().built_in("teleport").task("Go."), "teleport"),
        (agent.clone().delegate(Agent::new("counter")).task("Go."), "two different agents"),
        (agent.task("Go.").budget(Budget::new().cost_usd(1.0)), "price"),
        (agent.task(" "), "empty"),
        (agent.task("Go.").workdir(project.dir().join("absent")), "absent"),
    ];

    for (job, cause) in mistakes {
        let error = runtime.run(job).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(cause), "{error}");
    }
    assert!(runtime.runs(10).await.unwrap().is_empty());
}
