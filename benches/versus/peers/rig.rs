//! One Rig agent for all conversations, streaming. It keeps nothing on disk.

#[path = "../client.rs"]
mod client;

use std::{convert::Infallible, sync::Arc};

use client::Failure;
use futures_util::TryStreamExt;
use rig_agent::{prelude::*, tool::ToolContext};
use rig_core::providers::openai::OpenAIConfig;
use serde_json::{Value, json};

#[derive(serde::Deserialize)]
struct Arguments {
    key: String,
}

struct LookUp;

impl Tool for LookUp {
    const NAME: &str = client::TOOL;
    type Args = Arguments;
    type Error = Infallible;
    type Output = String;

    async fn call(&self, _: &mut ToolContext, arguments: Arguments) -> Result<String, Infallible> {
        Ok(client::look_up(&arguments.key))
    }

    fn description(&self) -> String {
        client::ABOUT_TOOL.to_owned()
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]})
    }
}

#[tokio::main]
async fn main() -> Result<(), Failure> {
    let provider = OpenAIConfig::new("no key").with_base_url(client::setting("URL")?).client();
    let builder = AgentBuilder::new(provider.chat("mock")).preamble(client::INSTRUCTIONS);
    let agent = Arc::new(builder.tool(LookUp).build());
    client::hold_conversations(move |task| {
        let agent = agent.clone();
        async move {
            let answer = |so_far, item| async move {
                Ok(match item {
                    MultiTurnStreamItem::FinalResponse(last) => last.output().to_string(),
                    _ => so_far,
                })
            };
            Ok(agent.prompt(task).max_turns(1_000).stream().try_fold(String::new(), answer).await?)
        }
    })
    .await
}
