//! Petasos as a client: the public API and the default settings, so the journal is synced before
//! every request and every call.

use petasos::{Agent, Budget, Model, Runtime, Tool};

use crate::client::{self, Failure};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Arguments {
    key: String,
}

#[tokio::main]
pub async fn main() -> Result<(), Failure> {
    let look_up = async |arguments: Arguments, _| Ok(client::look_up(&arguments.key));
    // The window is wide so that all three clients send the same, uncompressed history.
    let model = Model::at(client::setting("URL")?, "mock").context_window(10_000_000);
    let agent = Agent::new("researcher")
        .instructions(client::INSTRUCTIONS)
        .model(model)
        .tool(Tool::new(client::TOOL, client::ABOUT_TOOL, look_up));
    let runtime = Runtime::new().await?;
    client::hold_conversations(move |task| {
        let (runtime, job) = (runtime.clone(), agent.task(task));
        async move { Ok(runtime.run(job.budget(Budget::new().iterations(1_000))).await?.parse()?) }
    })
    .await
}
