//! A function that waits for a person, a signal or a time.

use std::time::Duration;

use petasos::{Decision, PendingKind, Status};
use serde_json::json;

use super::{code, complete, decide};
use crate::support::{
    kit::Deeds,
    project::{GROWING_LIMITS, Project, until},
};

const LONG: Duration = Duration::from_secs(3600);
const SHORT: Duration = Duration::from_millis(20);

#[tokio::test]
async fn a_function_waits_for_people_and_signals_with_no_process() {
    let project = Project::new();
    let job = code((), |context, ()| async move {
        let refused = context.approve("Ship {{ it }}?").await.unwrap_err().to_string();
        context.approve("Ship {{ it }}?").await?;
        let count: u8 = context.ask_person("How many?").await?;
        let paid: Option<Vec<u8>> = context.wait_for("paid").timeout(LONG).await?;
        Ok(json!([refused, count, paid]))
    });
    let asked = decide(&project.runtime().await, &job, Decision::Reject("not yet".into())).await;
    assert_eq!(asked, "Ship {{ it }}?");
    decide(&project.runtime().await, &job, Decision::Approve).await;
    let runtime = project.runtime().await;
    let question = runtime.run(job.clone()).await.unwrap().pending()[0].clone();
    assert!(runtime.decide(question.id(), Decision::Answer("many".into())).await.is_err());
    runtime.decide(question.id(), Decision::Answer("3".into())).await.unwrap();
    let waiting = runtime.run(job.clone()).await.unwrap();
    assert_eq!(waiting.pending()[0].kind(), PendingKind::Signal);
    runtime.signal("paid", json!([7])).await.unwrap();

    let outcome = complete(&runtime, job).await;

    let refused = r#"the approval "Ship {{ it }}?" failed: a person rejected it: not yet"#;
    assert_eq!(outcome.output(), &json!([refused, 3, [7]]));
}

#[tokio::test]
async fn a_pending_question_says_whose_it_is_what_it_takes_and_when_it_ends() {
    let project = Project::new();
    let job = code((), |context, ()| async move {
        Ok(context.ask_person::<u8>("How many?").timeout(LONG).await?)
    });

    let outcome = project.runtime().await.run(job.input("shop", "Hats")).await.unwrap();

    let [asked] = outcome.pending() else { panic!("{outcome:?}") };
    assert_eq!((asked.workflow(), asked.input("shop")), (Some("lead"), Some(&json!("Hats"))));
    assert_eq!(asked.schema().unwrap()["type"], "integer");
    assert!(asked.asked_at().unwrap() < asked.due_at().unwrap());
    assert!(asked.kind().needs_person() && !PendingKind::Signal.needs_person());
}

#[tokio::test]
async fn a_deadline_passes_while_the_run_is_stopped_and_a_late_decision_is_refused() {
    let project = Project::new();
    let runtime = project.runtime().await;
    for seconds in GROWING_LIMITS {
        let job = code(Duration::from_secs(seconds), |context, limit| async move {
            Ok(context.approve("Go?").timeout(limit).await?.is_some())
        });
        let job = job.id(seconds.to_string());
        let waiting = runtime.run(job.clone()).await.unwrap();
        let [asked] = waiting.pending() else { continue };
        until(async || runtime.pending().await.unwrap().is_empty()).await;

        assert!(runtime.decide(asked.id(), Decision::Approve).await.is_err());
        return assert_eq!(complete(&runtime, job).await.output(), false);
    }
    panic!("the run never stopped before its deadline");
}

#[tokio::test]
async fn a_leading_function_sleeps_in_place_until_a_drain_and_keeps_its_deadline() {
    let (project, starts) = (Project::new(), Deeds::default());
    let runtime = project.runtime().await;
    let job = code(starts.clone(), |context, starts| async move {
        starts.push("began");
        for duration in [SHORT * 5, SHORT * 5, LONG] {
            context.sleep(duration).await?;
        }
        Ok(())
    });
    let run = runtime.start(job.clone()).await.unwrap();
    until(async || runtime.pending().await.unwrap().iter().any(|it| it.summary().ends_with("1h")))
        .await;
    assert_eq!(starts.all().len(), 1);
    runtime.drain(LONG).await;
    let drained = run.outcome().await.unwrap();
    assert_eq!(drained.status(), Status::Waiting);

    let again = project.runtime().await.run(job.no_wait()).await.unwrap();

    assert_eq!(again.status(), Status::Waiting);
    assert_eq!(again.pending()[0].due_at(), drained.pending()[0].due_at());
}

#[tokio::test]
async fn a_wait_that_loses_a_race_is_withdrawn() {
    let project = Project::new();
    let runtime = project.runtime().await;
    let job = code((), |context, ()| async move {
        let winner = tokio::select! {
            _ = context.approve("Never decided") => "person",
            _ = context.sleep(SHORT) => "timer",
        };
        context.approve("Go on?").await?;
        Ok(winner)
    });

    assert_eq!(decide(&runtime, &job, Decision::Approve).await, "Go on?");

    assert_eq!(complete(&runtime, job).await.text(), "timer");
    assert!(runtime.pending().await.unwrap().is_empty());
}
