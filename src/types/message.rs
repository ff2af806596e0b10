//! Messages in a form that belongs to no provider, and the request and reply made of them.

use std::{borrow::Cow, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Money, Price, Scope, SharedJson, Text, Tokens};

const MAX_TOOL_NAME_BYTES: usize = 64;

/// One message of a history. Clones share their text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    User(User),
    Assistant(Assistant),
    Tool(ToolResult),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub text: Text,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Assistant {
    #[serde(default, skip_serializing_if = "Text::is_empty")]
    pub text: Text,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasoning: Option<Arc<Reasoning>>,
}

/// In a [`Reply`], a call is as the model made it. In a history it has been repaired: its id is
/// unique and matches `[A-Za-z0-9_-]{1,40}` or `functions.NAME:NUMBER`, its name is legal, and its
/// arguments are an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// JSON, as text.
    pub arguments: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call_id: String,
    pub text: Text,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Image {
    /// A file's name or a tool's, for the description that replaces the image later.
    pub name: String,
    pub media_type: String,
    pub base64: Text,
}

/// What a model thought before it replied. The payload goes back to its issuer alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reasoning {
    /// Names the API mode, the URL and the model.
    pub issuer: String,
    /// For people to read; may be empty.
    #[serde(default, skip_serializing_if = "Text::is_empty")]
    pub text: Text,
    /// Whatever the API mode needs in order to replay it.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub payload: Value,
}

/// A tool as a model sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// A JSON Schema of an object.
    pub parameters: SharedJson,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    #[default]
    Auto,
    /// The agent must use a tool before it answers. Only a model that constrains its own output
    /// enforces this; providers refuse it too often, so they are sent `Auto`.
    Expected,
    /// The tools stay listed, so that the prompt's prefix is unchanged, but none may be called.
    None,
}

/// One request to a model. `messages` is a valid history that does not end with the assistant.
#[derive(Clone, Copy, Debug)]
pub struct Prompt<'a> {
    /// May be empty.
    pub system: &'a Text,
    pub tools: &'a [ToolSpec],
    pub messages: &'a [Message],
    pub tool_choice: ToolChoice,
    /// The JSON Schema that a final answer must fit. The history already asks for it in words.
    pub output_schema: Option<&'a Value>,
    /// Overrides the model's own.
    pub temperature: Option<f64>,
    /// `None` leaves the cap to the provider, if its protocol allows that.
    pub max_tokens: Option<u64>,
    /// `None` in a request that Petasos makes for itself, such as a summary.
    pub asker: Option<Asker<'a>>,
}

/// The part of a [`Prompt`] that a hook may change.
#[derive(Clone, Debug)]
pub struct Content {
    pub system: Text,
    pub messages: Vec<Message>,
}

impl Content {
    pub fn in_place_in<'a>(&'a self, prompt: Prompt<'a>) -> Prompt<'a> {
        Prompt { system: &self.system, messages: &self.messages, ..prompt }
    }
}

/// The conversation that a request is for. It is never sent: only a program's code reads it.
#[derive(Clone, Copy, Debug)]
pub struct Asker<'a> {
    pub scope: &'a Scope,
    pub agent: &'a str,
}

/// A reply that a model completed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub message: Assistant,
    pub finish: Finish,
    /// `None` if the provider reported no usage.
    pub tokens: Option<Tokens>,
    /// What the provider says that it charged.
    pub cost: Option<Money>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// The model stopped by itself, with or without calls.
    #[default]
    Complete,
    /// It ran into the output limit.
    CutOff,
    /// It refused, or a filter stopped it.
    Refused,
}

impl Message {
    pub fn user(text: impl Into<Text>) -> Self {
        Self::User(User { text: text.into(), images: Vec::new() })
    }

    pub fn has_reasoning(&self) -> bool {
        matches!(self, Self::Assistant(assistant) if assistant.reasoning.is_some())
    }

    pub fn assistant(text: impl Into<Text>) -> Self {
        Self::Assistant(Assistant { text: text.into(), ..Assistant::default() })
    }

    pub fn text(&self) -> &Text {
        match self {
            Self::User(User { text, .. })
            | Self::Assistant(Assistant { text, .. })
            | Self::Tool(ToolResult { text, .. }) => text,
        }
    }

    pub fn images(&self) -> &[Image] {
        match self {
            Self::User(User { images, .. }) | Self::Tool(ToolResult { images, .. }) => images,
            Self::Assistant(_) => &[],
        }
    }
}

impl Reply {
    /// The cost of the reported tokens, or the reported cost if that is more.
    pub fn cost_at(&self, price: Option<Price>) -> Option<Money> {
        price.zip(self.tokens).map(|(price, tokens)| price.of(tokens)).max(self.cost)
    }

    pub fn is_empty(&self) -> bool {
        self.message.calls.is_empty() && self.message.text.is_blank()
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Whether every provider accepts `name` as a tool's.
pub fn is_legal_tool_name(name: &str) -> bool {
    (1..=MAX_TOOL_NAME_BYTES).contains(&name.len()) && name.chars().all(is_name_char)
}

/// The nearest legal name. Two names may map to the same one.
pub fn legal_tool_name(name: &str) -> Cow<'_, str> {
    if is_legal_tool_name(name) {
        return name.into();
    }
    if name.is_empty() {
        return "unnamed".into();
    }
    let legal = |c| if is_name_char(c) { c } else { '_' };
    name.chars().take(MAX_TOOL_NAME_BYTES).map(legal).collect::<String>().into()
}
