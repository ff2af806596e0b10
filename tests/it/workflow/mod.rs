//! The workflow language at work.

mod attachments;
mod authoring;
mod prompts;
mod resuming;
mod steps;

use crate::support::{
    project::{Ended, Project},
    provider::Provider,
};

/// Runs `text` as the run `r`.
fn run(project: &Project, text: &str, flags: &[&str]) -> Ended {
    let file = project.write("flow.yaml", text);
    project.petasos(&[&["run", file, "--json", "--run-id", "r"], flags].concat())
}

/// `text`, with `provider` as its default model.
fn on(provider: &Provider, text: &str) -> String {
    format!("models: {{default: {{model: m, base_url: '{}'}}}}\n{text}", provider.url())
}
