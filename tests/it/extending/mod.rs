//! Extending the library: hooks, custom models, a workflow's agents, attachments and progress.

mod agent_hooks;
mod attachments;
mod custom_model;
mod request_hooks;
#[cfg(feature = "server")]
mod service_example;
mod surface;
mod workflow_agents;

use petasos::{Agent, Job, Model, Outcome, Reply, Runtime, Status, Tool, testing::scripted};
use serde_json::{Value, json};

use crate::support::{
    kit::{approve, calling, user_of},
    project::Project,
};

async fn run(job: Job) -> Outcome {
    let project = Project::new();
    project.runtime().await.run(job.workdir(project.dir())).await.unwrap()
}

async fn refusal_of(job: Job) -> String {
    let project = Project::new();
    project.runtime().await.run(job.workdir(project.dir())).await.unwrap_err().to_string()
}

#[track_caller]
fn assert_failed(outcome: &Outcome, words: &str) {
    assert_eq!(outcome.status(), Status::Failed, "{outcome:?}");
    assert!(outcome.error().unwrap().contains(words), "{:?}", outcome.error());
}
