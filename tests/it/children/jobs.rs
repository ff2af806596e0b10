//! Agents and workflows that a function runs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use petasos::{
    Budget, Decision, Effect, Job, Message, Runtime, Status, Tool, ToolContext, Workflow,
    testing::{self, Reply},
};
use serde_json::{Value, json};

use super::{code, complete, decide};
use crate::support::{
    kit::{Deeds, user_of},
    project::Project,
};

const ORDER: &str = r#"
name: order
inputs: {item: string}
steps:
  note: {prompt: "{{ inputs.item }}"}
  mail: {tool: mail, with: {text: "{{ steps.note.output }}"}}
  gate: {needs: mail, approve: Ship?}
  never: {if: "false", value: 1}
output: "{{ steps.note.output }}"
"#;

async fn echoing(project: &Project) -> Runtime {
    let model = testing::scripted(|request| Reply::text(format!("echo {}", request.last())));
    project.runtime_with(model).await
}

#[tokio::test]
async fn a_workflow_and_an_agent_give_their_whole_outcomes_and_the_same_in_a_replay() {
    let (project, deeds, seen) = (Project::new(), Deeds::default(), Deeds::default());
    let order = Workflow::parse_with(ORDER, [deeds.tool("mail")]).unwrap();
    let job = code((order, seen.clone()), |context, (order, seen)| async move {
        let history = [Message::user("Hi."), Message::assistant("Hello.")];
        let talk = context.start(Job::prompt("Well?").history(history).id("small talk"))?;
        assert!(talk.path().starts_with("main/small_talk."), "{}", talk.path());
        let order = context.run(order.job().input("item", "hat")).await?;
        let talk = talk.outcome().await?;
        seen.push(json!([order, talk, talk.messages().len()]));
        Ok(context.approve("Close?").await?)
    });
    for question in ["Ship?", "Close?"] {
        assert_eq!(decide(&echoing(&project).await, &job, Decision::Approve).await, question);
    }

    let outcome = complete(&echoing(&project).await, job).await;

    let (seen, first) = (seen.all(), &seen.all()[0]);
    assert!(seen.len() > 1 && seen.iter().all(|replayed| replayed == first), "{seen:#?}");
    assert_eq!(
        (&first[0]["output"], &first[1]["output"]),
        (&json!("echo hat"), &json!("echo Well?"))
    );
    let steps = first[0]["steps"].as_object().unwrap().values().map(|step| step["status"].clone());
    assert_eq!(Vec::from_iter(steps), ["completed", "completed", "completed", "skipped"]);
    assert_eq!([&first[0]["usage"]["iterations"], &first[1]["usage"]["iterations"]], [1, 1]);
    assert_eq!((&first[2], outcome.usage().iterations()), (&json!(4), 2));
    assert_eq!(deeds.all(), [json!({"text": "echo hat"})]);
}

#[tokio::test]
async fn an_agents_tool_runs_a_workflow_on_the_runs_one_budget() {
    let project = Project::new();
    let runtime = echoing(&project).await;
    let tool = Tool::new("many", "", async |(): (), context: ToolContext| {
        let many = Workflow::parse("steps: {all: {for_each: range(50) | list, prompt: Go.}}")?;
        Ok(context.run(many.job()).await?.status())
    });
    let job = user_of(tool.effect(Effect::Idempotent)).task("Go.");

    let outcome = runtime.run(job.budget(Budget::new().iterations(10))).await.unwrap();

    assert!(outcome.text().contains("exhausted"), "{outcome:?}");
    assert_eq!(outcome.usage().iterations(), 10);
}

#[tokio::test]
async fn run_all_bounds_how_many_work_at_once_and_keeps_their_order() {
    let project = Project::new();
    let (now, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counts = (now, most.clone());
    let tool = Tool::new("count", "", move |(): (), context: ToolContext| {
        let (now, most) = counts.clone();
        async move {
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            while most.load(SeqCst) < 3 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
            now.fetch_sub(1, SeqCst);
            Ok(context.input::<u8>("n")?)
        }
    });
    let job = code(user_of(tool), |context, agent| async move {
        let outcomes = context.run_all((0..9).map(|n| agent.task("Go.").input("n", n)), 3).await;
        Ok(outcomes
            .into_iter()
            .map(|it| it?.parse::<String>())
            .collect::<petasos::Result<String>>()?)
    });

    let outcome = complete(&project.runtime().await, job).await;

    assert_eq!((&*outcome.text(), most.load(SeqCst)), ("012345678", 3));
}

#[tokio::test]
async fn a_job_in_the_background_can_be_cancelled_by_its_path() {
    let project = Project::new();
    let runtime = project.runtime().await;
    let agent = user_of(Deeds::default().tool("ask").approve_if(|_: Value| true));
    let paths = Deeds::default();
    let job = code((agent, paths.clone()), |context, (agent, paths)| async move {
        let child = context.start(agent.task("Go."))?;
        paths.push(child.path());
        Ok(child.outcome().await?.status())
    });
    assert_eq!(runtime.run(job.clone()).await.unwrap().status(), Status::Waiting);

    runtime.cancel_agent("r", paths.all()[0].as_str().unwrap()).await.unwrap();

    assert_eq!(complete(&runtime, job).await.text(), "cancelled");
}

#[tokio::test]
async fn what_only_a_whole_run_can_have_is_refused() {
    let project = Project::new();
    let job = code((), |context, ()| async move {
        let order = Workflow::parse_with(ORDER, [Deeds::default().tool("mail")])?;
        let jobs = [
            Job::prompt("Hi.").budget(Budget::new().iterations(1)),
            Job::prompt("Hi.").session("s"),
            Job::prompt("Hi.").with(1),
            Job::resume("r"),
            Job::code("inner", async |_| Ok(())),
            order.job(),
        ];
        Ok(jobs.map(|job| context.start(job).err().map(|error| error.to_string())))
    });

    let errors: Vec<String> = complete(&echoing(&project).await, job).await.parse().unwrap();

    let causes = ["`budget`", "`session`", "`with`", "resume", "a function", "item"];
    assert!(errors.iter().zip(causes).all(|(it, cause)| it.contains(cause)), "{errors:#?}");
}

#[tokio::test]
async fn the_commands_of_a_run_inherit_no_key_of_a_workflow_that_joined_it() {
    // Cargo sets this variable, which here stands for one that holds a key.
    const KEYED: &str = r#"
models: {far: {base_url: "http://127.0.0.1:9/v1", model: m, api_key: "${CARGO_MANIFEST_DIR}"}}
steps:
  unused: {if: "false", model: far, prompt: Hi.}
  show: {run: [sh, -c, "echo [$CARGO_MANIFEST_DIR]"]}
"#;
    let project = Project::new();
    let job = code((), |context, ()| async move {
        Ok(context.run(Workflow::parse(KEYED)?.job()).await?.parse::<String>()?)
    });

    assert_eq!(complete(&project.runtime().await, job).await.text(), "[]");
}
