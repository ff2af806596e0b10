//! OpenAI's request, read as one turn of an agent.
//!
//! Sampling settings are ignored, because the workflow has its own. What would change the meaning
//! of the answer is refused.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value};

use crate::{runtime::Message, server::http::Refusal};

#[derive(Deserialize)]
#[serde(expecting = "an object with `model` and `messages`")]
pub struct ChatRequest {
    pub model: String,
    pub stream: Option<bool>,
    pub stream_options: Option<StreamOptions>,
    /// The workflow's inputs, for instructions and tools that use them.
    pub inputs: Option<Map<String, Value>>,
    messages: Vec<ChatMessage>,
    n: Option<u32>,
    tools: Option<Vec<IgnoredAny>>,
    response_format: Option<Format>,
}

#[derive(Deserialize)]
pub struct StreamOptions {
    pub include_usage: Option<bool>,
}

#[derive(Deserialize)]
struct Format {
    r#type: String,
}

#[derive(Deserialize)]
struct ChatMessage {
    role: Role,
    content: Option<Content>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    #[serde(alias = "function")]
    Tool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`content` must be text or a list of parts")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
struct Part {
    r#type: String,
    text: Option<String>,
}

impl ChatRequest {
    /// The earlier turns, and the prompt. The agent keeps its own instructions, so the client's
    /// system messages join the user's next one.
    pub fn take_conversation(&mut self) -> Result<(Vec<Message>, String), Refusal> {
        self.check_is_plain()?;
        let (mut history, mut said, mut has_prompt) = (Vec::new(), Vec::new(), false);
        for ChatMessage { role, content } in std::mem::take(&mut self.messages) {
            let text = content.map(Content::into_text).transpose()?.unwrap_or_default();
            match role {
                Role::Tool => return Err(own_tools()),
                Role::Assistant => {
                    let user = std::mem::take(&mut said).join("\n\n");
                    history.extend((!user.is_empty()).then(|| Message::user(user)));
                    history.push(Message::assistant(text));
                    has_prompt = false;
                }
                _ if text.trim().is_empty() => {}
                Role::System => said.push(text),
                Role::User => {
                    said.push(text);
                    has_prompt = true;
                }
            }
        }
        if !has_prompt {
            return Err(Refusal::invalid("`messages` must end with some text from the user"));
        }
        Ok((history, said.join("\n\n")))
    }

    fn check_is_plain(&self) -> Result<(), Refusal> {
        if self.tools.as_ref().is_some_and(|tools| !tools.is_empty()) {
            Err(own_tools())
        } else if self.n.is_some_and(|n| n != 1) {
            Err(Refusal::invalid(
                "`n` must be 1, because each answer is a run with its own effects",
            ))
        } else if self.response_format.as_ref().is_some_and(|format| format.r#type != "text") {
            Err(Refusal::invalid(
                "`response_format` must be text. For JSON, give a step an `output` and use /v1/runs",
            ))
        } else {
            Ok(())
        }
    }
}

impl Content {
    fn into_text(self) -> Result<String, Refusal> {
        let parts = match self {
            Self::Text(text) => return Ok(text),
            Self::Parts(parts) => parts.into_iter(),
        };
        let texts = parts.map(|Part { r#type, text }| {
            text.ok_or_else(|| Refusal::invalid(format!("only text is taken, not `{type:.40}`")))
        });
        Ok(texts.collect::<Result<Vec<_>, _>>()?.join("\n"))
    }
}

fn own_tools() -> Refusal {
    Refusal::invalid("an agent has its own tools and cannot call the client's: send no `tools`")
}
