//! A request as a script sees it, whatever its API mode.

use std::{collections::BTreeMap, time::Instant};

use petasos::ApiMode;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub mode: ApiMode,
    pub model: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Value,
    pub system: String,
    pub messages: Vec<Message>,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    pub at: Instant,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    /// `user`, `assistant` or `tool`.
    pub role: String,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    /// The call that a tool's result answers.
    pub call_id: String,
    pub images: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

impl Request {
    /// The first user message.
    pub fn task(&self) -> &str {
        &self.messages[0].text
    }

    /// The newest message.
    pub fn last(&self) -> &str {
        &self.messages[self.messages.len() - 1].text
    }

    /// How many of the model's replies the history holds.
    pub fn turn(&self) -> usize {
        self.messages.iter().filter(|message| message.role == "assistant").count()
    }

    /// Every tool result in the history.
    pub fn results(&self) -> Vec<&str> {
        self.messages.iter().filter(|it| it.role == "tool").map(|it| it.text.as_str()).collect()
    }

    /// The system prompt, every message and every call's arguments.
    pub fn text(&self) -> String {
        let messages = self.messages.iter().flat_map(|message| {
            let calls = message.calls.iter().map(|call| call.arguments.to_string());
            [message.text.clone()].into_iter().chain(calls)
        });
        [self.system.clone()].into_iter().chain(messages).collect::<Vec<_>>().join("\n")
    }

    /// The size of the prompt, at four bytes a token.
    pub fn tokens(&self) -> u64 {
        let tools = self.body.get("tools").or(self.body.get("toolConfig"));
        (self.text().len() + tools.map_or(0, |tools| tools.to_string().len())) as u64 / 4 + 1
    }

    pub fn key(&self) -> &str {
        let key = self.headers.get("x-api-key").or(self.headers.get("authorization"));
        key.map_or("", |key| key.trim_start_matches("Bearer "))
    }

    pub fn may_call(&self) -> bool {
        let choice = &self.body["tool_choice"];
        !self.tools.is_empty() && choice != "none" && choice["type"] != "none"
    }

    pub fn max_tokens(&self) -> Option<u64> {
        [
            "/max_tokens",
            "/max_completion_tokens",
            "/max_output_tokens",
            "/inferenceConfig/maxTokens",
        ]
        .iter()
        .find_map(|path| self.body.pointer(path)?.as_u64())
    }

    /// Whether this only appends to `earlier`, as prompt caches need.
    pub fn extends(&self, earlier: &Self) -> bool {
        self.system == earlier.system
            && self.tools == earlier.tools
            && self.messages.starts_with(&earlier.messages)
    }
}
