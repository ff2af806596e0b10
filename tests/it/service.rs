//! What a service needs of the library: steps, faults, storing, and a gentle stop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use petasos::{
    Agent, Budget, Event, FaultClass, Job, Outcome, Status, Tool, ToolContext, ToolError, Workflow,
    testing::{self, Reply},
};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    children::code,
    support::{
        kit::{Deeds, approve, user_of},
        project::{Project, until},
    },
};

const LONG: Duration = Duration::from_secs(3600);

fn asker() -> Agent {
    user_of(Deeds::default().tool("ask").approve_if(|_: Value| true))
}

/// Notes that it has begun, and lasts until `gate` has a permit.
fn held(deeds: &Deeds, gate: &Arc<Semaphore>) -> Tool {
    let (deeds, gate) = (deeds.clone(), gate.clone());
    Tool::new("held", "Waits.", move |(): (), _| {
        deeds.push("began");
        let gate = gate.clone();
        async move { Ok(gate.acquire().await.map(|_| "ended")?) }
    })
}

#[tokio::test]
async fn steps_are_not_done_again_and_one_under_way_outlasts_a_subagents_wait() {
    let (project, deeds) = (Project::new(), Deeds::default());
    let runtime = project.runtime().await;
    let job = code((deeds.clone(), runtime.clone()), |context, (deeds, runtime)| async move {
        let deeds = &deeds;
        let count = || async move {
            deeds.push("counted");
            Ok::<_, ToolError>(deeds.all().len())
        };
        let first = context.step("count", count()).await?;
        let handled = context.step::<()>("fail", async { Err(count().await?.to_string().into()) });
        let handled = handled.await.unwrap_err().to_string();
        context.step("nothing", async { Ok(()) }).await?;
        let slow = context.step("count", async {
            deeds.push("began");
            while runtime.pending().await?.is_empty() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            // Longer than the function would be given if no step were under way.
            tokio::time::sleep(Duration::from_millis(200)).await;
            count().await
        });
        let agent = asker();
        let (answer, second) = tokio::join!(context.ask::<String>(&agent, "Go."), slow);
        Ok(json!([first, handled, second?, answer?]))
    });
    approve(&runtime, &runtime.run(job.clone()).await.unwrap()).await;

    let outcome = runtime.run(job).await.unwrap();

    assert_eq!(outcome.output(), &json!([1, "the step \"fail\" failed: 2", 4, "ok"]));
    assert_eq!(deeds.all().len(), 4);
}

#[tokio::test]
async fn only_a_step_whose_failure_was_passed_on_is_tried_again() {
    let (project, deeds) = (Project::new(), Deeds::default());
    let runtime = project.runtime().await;
    let job = |attempt: u8| {
        code((deeds.clone(), attempt), |context, (deeds, attempt)| async move {
            let deeds = &deeds;
            let note = |deed: &'static str, fails: bool| async move {
                deeds.push(deed);
                if fails { Err(ToolError::from("down")) } else { Ok(()) }
            };
            context.step("write", note("write", false)).await?;
            context.step("query", note("query", attempt == 0)).await?;
            if attempt == 1 { Err("a fault of the function's own".into()) } else { Ok(()) }
        })
    };

    for (attempt, status) in [(0_u8, Status::Failed), (1, Status::Failed), (2, Status::Completed)] {
        assert_eq!(runtime.run(job(attempt)).await.unwrap().status(), status);
    }

    assert_eq!(deeds.all(), ["write", "query", "query"]);
}

#[tokio::test]
async fn a_step_cannot_use_the_run_and_another_step_is_a_divergence() {
    let (project, has_run) = (Project::new(), Arc::new(AtomicBool::new(false)));
    let runtime = project.runtime().await;
    let job = |name: &str| {
        code((has_run.clone(), name.to_string()), |context, (has_run, name)| async move {
            let nested = context.step("outer", async { Ok(context.state::<u8>("key")?) }).await;
            assert!(nested.unwrap_err().to_string().contains("a step's work cannot"));
            let work = async { Ok(has_run.swap(true, SeqCst)) };
            context.step(&name, work).await?;
            Ok(context.ask::<String>(&asker(), "Go.").await?)
        })
    };
    approve(&runtime, &runtime.run(job("old")).await.unwrap()).await;
    has_run.store(false, SeqCst);

    let outcome = runtime.run(job("new")).await.unwrap();

    let error = outcome.error().unwrap();
    assert!(
        error.contains(r#"began the step "old", and now it would begin the step "new""#),
        "{error}"
    );
    assert!(!has_run.load(SeqCst));
}

#[tokio::test]
async fn a_failure_says_its_status_and_its_fault_through_a_function_or_a_workflow() {
    let project = Project::new();
    let model = testing::scripted(|_| Reply::failure(FaultClass::NoCredit, "pay up"));
    let runtime = project.runtime_with(model).await;
    let led = Job::code("lead", async |context: ToolContext| {
        let error = context.ask::<String>(&Agent::new("a"), "Go.").await.unwrap_err();
        assert_eq!(
            (error.status(), error.fault()),
            (Some(Status::Failed), Some(FaultClass::NoCredit))
        );
        Err::<(), _>(error.into())
    });
    let file = project.write("flow.yaml", "steps: {a: {for_each: [1], prompt: Go.}}");
    let flow = Workflow::load(project.dir().join(file)).unwrap();

    for job in [Job::prompt("Go."), led, flow.job()] {
        let outcome = runtime.run(job).await.unwrap();
        let error = outcome.parse::<String>().unwrap_err();
        assert_eq!([outcome.fault(), error.fault()], [Some(FaultClass::NoCredit); 2], "{error}");
        assert_eq!(error.status(), Some(Status::Failed));
    }

    let spent = user_of(Deeds::default().tool("t")).task("Go.").budget(Budget::new().iterations(1));
    let error = runtime.run(spent).await.unwrap().parse::<String>().unwrap_err();
    assert_eq!((error.status(), error.fault()), (Some(Status::Exhausted), None));
    assert_eq!(runtime.outcome("none").await.unwrap_err().status(), None);
}

#[tokio::test]
async fn outcomes_and_events_are_read_back_as_they_were_written() {
    let project = Project::new();
    let runtime = project.runtime().await;
    let job = asker().task("Go.").id("r").state("key", json!({"a": [1.5]}));
    let waiting = runtime.run(job.clone()).await.unwrap();
    approve(&runtime, &waiting).await;
    runtime.tell("r", None, "Hurry.").await.unwrap();
    let completed = runtime.run(job).await.unwrap();

    for text in [waiting, completed].map(|outcome| json!(outcome).to_string()) {
        assert_eq!(json!(serde_json::from_str::<Outcome>(&text).unwrap()).to_string(), text);
    }
    let (mut events, mut kinds) = (runtime.events("r").await.unwrap(), Vec::new());
    while let Some(event) = events.next().await {
        assert_eq!(serde_json::from_str::<Event>(&json!(event).to_string()).unwrap(), event);
        kinds.push(json!(event)["type"].clone());
    }
    assert!(["asked", "decided", "told", "spent"].iter().all(|kind| kinds.contains(&json!(kind))));
}

#[tokio::test]
async fn a_drain_lets_a_call_end_and_stops_before_the_next_request() {
    let (project, deeds, gate) = (Project::new(), Deeds::default(), Arc::new(Semaphore::new(0)));
    let runtime = project.runtime().await;
    let job = user_of(held(&deeds, &gate)).task("Go.");
    let file = project.write("flow.yaml", "steps: {pause: {wait: 2h}}");
    let sleeper =
        runtime.start(Workflow::load(project.dir().join(file)).unwrap().job()).await.unwrap();
    let run = runtime.start(job.clone().id("r")).await.unwrap();
    until(async || !deeds.all().is_empty() && !runtime.pending().await.unwrap().is_empty()).await;

    let meanwhile = async {
        let late = runtime.run(job.clone()).await.unwrap();
        gate.add_permits(1);
        late
    };
    let ((), late) = tokio::join!(biased; runtime.drain(LONG), meanwhile);

    let stopped = [late, run.outcome().await.unwrap(), sleeper.outcome().await.unwrap()];
    let stopped = stopped.map(|it| (it.status(), it.usage().iterations()));
    assert_eq!(stopped, [(Status::Interrupted, 0), (Status::Interrupted, 1), (Status::Waiting, 0)]);
    assert_eq!(runtime.run(job.id("r")).await.unwrap().text(), "ended");
    assert_eq!(deeds.all().len(), 1);
}

#[tokio::test]
async fn a_drain_interrupts_what_outlasts_its_grace() {
    let (project, deeds, gate) = (Project::new(), Deeds::default(), Arc::new(Semaphore::new(0)));
    let runtime = project.runtime().await;
    let job = user_of(held(&deeds, &gate)).task("Go.").id("r");
    let run = runtime.start(job.clone()).await.unwrap();
    until(async || !deeds.all().is_empty()).await;

    runtime.drain(Duration::from_millis(1)).await;

    assert_eq!(run.outcome().await.unwrap().status(), Status::Interrupted);
    assert!(runtime.run(job).await.unwrap().text().contains("outcome unknown"));
}

#[tokio::test]
async fn a_drained_batch_cuts_no_rows_call_and_begins_no_row() {
    let (project, deeds, gate) = (Project::new(), Deeds::default(), Arc::new(Semaphore::new(0)));
    let model = testing::scripted(|request| match request.turn() {
        0 => Reply::call("held", json!({})),
        _ => Reply::text(request.last()),
    });
    let runtime = project.runtime_with(model).await;
    let (noted, opened) = (deeds.clone(), gate.clone());
    let tool = Tool::new("held", "Waits.", move |(): (), _| {
        noted.push("began");
        let gate = opened.clone();
        async move { Ok(gate.acquire().await.map(|permit| permit.forget()).map(|()| "ended")?) }
    });
    let flow =
        "inputs: {n: string}\nagents: {a: {tools: [held]}}\nsteps: {s: {agent: a, prompt: Go.}}";
    let flow =
        Workflow::load_with(project.dir().join(project.write("flow.yaml", flow)), [tool]).unwrap();
    let rows = project.dir().join(project.write("rows.csv", "n\n1\n2\n3\n"));
    let batch =
        || petasos::Batch::new(flow.clone(), &rows, project.dir().join("out.jsonl")).concurrency(2);
    let stop = async {
        until(async || deeds.all().len() == 2).await;
        let release = async {
            gate.add_permits(1);
            until(async || gate.available_permits() == 0).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
            gate.add_permits(1);
        };
        tokio::join!(biased; runtime.drain(LONG), release);
    };

    let (report, ()) = tokio::join!(batch().run(&runtime), stop);

    assert_eq!((report.unwrap().status(), deeds.all().len()), (Status::Interrupted, 2));
    gate.add_permits(1);
    assert_eq!(batch().run(&runtime).await.unwrap().status(), Status::Completed);
    assert_eq!(project.lines("out.jsonl").iter().filter(|it| it.contains("\"ended\"")).count(), 3);
}
