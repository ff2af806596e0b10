//! Getting a reply from providers that fail, throttle, refuse keys and send too much.

mod failover;
mod faults;
mod habits;
#[cfg(feature = "mcp")]
mod images;
#[cfg(unix)]
mod keys;
mod pacing;
mod prices;
mod proxies;
mod refusals;
mod thinking;
mod transport;

use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use petasos::{Agent, ApiMode, Model, Outcome, Runtime, Status, Tool};
use serde_json::{Value, json};

use crate::support::{project::Project, provider::Answer};

const MODES: [ApiMode; 4] = [
    ApiMode::ChatCompletions,
    ApiMode::CodexResponses,
    ApiMode::AnthropicMessages,
    ApiMode::BedrockConverse,
];

/// A runtime, and an agent's one tool, `page`, which records every call that ran.
struct Library {
    runtime: Runtime,
    pages_read: Arc<Mutex<Vec<u64>>>,
    _project: Project,
}

impl Library {
    async fn open() -> Self {
        let project = Project::new();
        Self { runtime: project.runtime().await, pages_read: Arc::default(), _project: project }
    }

    async fn ask(&self, model: &Model) -> Outcome {
        let read = Arc::clone(&self.pages_read);
        let page = Tool::new("page", "Reads a page.", move |arguments: Value, _| {
            let number = arguments["number"].as_u64().unwrap();
            read.lock().push(number);
            async move { Ok(format!("Page {number}: {}", "and so on, ".repeat(150))) }
        });
        let agent = Agent::new("reader").model(model.clone()).tool(page);
        self.runtime.run(agent.task("Read the book.")).await.unwrap()
    }

    /// The text of a run that must complete.
    async fn answer(&self, model: &Model) -> String {
        let outcome = self.ask(model).await;
        assert_eq!(outcome.status(), Status::Completed, "{:?}", outcome.error());
        outcome.text().into()
    }

    async fn answer_together(&self, model: &Model, runs: usize) -> Vec<String> {
        join_all((0..runs).map(|_| self.answer(model))).await
    }

    /// The error of a run that must fail.
    async fn error(&self, model: &Model) -> String {
        let outcome = self.ask(model).await;
        assert_eq!(outcome.status(), Status::Failed, "{}", outcome.text());
        outcome.error().unwrap().into()
    }

    fn take_pages_read(&self) -> Vec<u64> {
        std::mem::take(&mut self.pages_read.lock())
    }
}

fn read_page(number: usize) -> Answer {
    Answer::call("page", json!({"number": number}))
}

fn no_credit() -> Answer {
    Answer::failure(402, "Insufficient credits")
}

fn down() -> Answer {
    Answer::failure(503, "Service unavailable")
}
