//! A reply while it is arriving.

use std::sync::Arc;

use serde_json::Value;

use super::Broken;
use crate::types::{Assistant, Delta, Finish, Reasoning, Reply, Tokens, ToolCall};

/// No model makes this many calls at once; a stream that does is endless.
const MAX_CALLS: usize = 4096;

pub struct Draft<'a> {
    pub text: String,
    pub thought: String,
    pub calls: Vec<DraftCall>,
    pub tokens: Option<Tokens>,
    pub finish: Finish,
    pub progress: Progress,
    on_delta: &'a (dyn Fn(Delta<'_>) + Sync),
}

#[derive(Default)]
pub struct DraftCall {
    /// The provider's number for the call or its block.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Writing,
    /// The model has stopped. Its usage, or an error, may still follow.
    Stopped,
    /// Nothing more belongs to this reply.
    Ended,
}

impl<'a> Draft<'a> {
    pub fn new(on_delta: &'a (dyn Fn(Delta<'_>) + Sync)) -> Self {
        Self {
            text: String::new(),
            thought: String::new(),
            calls: Vec::new(),
            tokens: None,
            finish: Finish::Complete,
            progress: Progress::Writing,
            on_delta,
        }
    }

    pub fn say(&mut self, text: &str) {
        if !text.is_empty() {
            self.text.push_str(text);
            (self.on_delta)(Delta::Text(text));
        }
    }

    pub fn think(&mut self, text: &str) {
        if !text.is_empty() {
            self.thought.push_str(text);
            (self.on_delta)(Delta::Reasoning(text));
        }
    }

    pub fn add_call(&mut self, call: DraftCall) -> Result<(), Broken> {
        if self.calls.len() == MAX_CALLS {
            return Err(Broken::TooLarge(format!("{MAX_CALLS} tool calls")));
        }
        self.calls.push(call);
        Ok(())
    }

    pub fn add_arguments(&mut self, index: Option<u64>, piece: &str) {
        if let Some(call) = self.calls.iter_mut().rfind(|call| call.index == index) {
            call.arguments.push_str(piece);
        }
    }

    /// Takes a stop reason of any protocol. An unknown one is an ordinary end.
    pub fn stop(&mut self, reason: &str) -> Result<(), Broken> {
        match reason {
            "" => return Ok(()),
            "length"
            | "model_length"
            | "max_tokens"
            | "max_output_tokens"
            | "pause_turn"
            | "model_context_window_exceeded" => self.finish = Finish::CutOff,
            "refusal" | "content_filter" | "content_filtered" | "guardrail_intervened" => {
                self.finish = Finish::Refused;
            }
            "error"
            | "insufficient_system_resource"
            | "schema_enforcement_failed"
            | "malformed_model_output"
            | "malformed_tool_use" => {
                return Err(Broken::Garbled(format!("the model stopped with `{reason}`")));
            }
            _ => {}
        }
        self.progress = self.progress.max(Progress::Stopped);
        Ok(())
    }

    /// `payload` is what the protocol needs in order to replay the reasoning.
    pub fn into_reply(self, issuer: &str, payload: Value) -> Reply {
        let reasoning = (!self.thought.is_empty() || !payload.is_null()).then(|| {
            Arc::new(Reasoning { issuer: issuer.into(), text: self.thought.into(), payload })
        });
        let calls = self.calls.into_iter().map(|call| {
            let absent = matches!(call.arguments.trim(), "" | "null");
            let arguments = if absent { "{}" } else { &call.arguments }.into();
            ToolCall { id: call.id, name: call.name, arguments }
        });
        Reply {
            message: Assistant { text: self.text.into(), calls: calls.collect(), reasoning },
            finish: self.finish,
            // Some servers send zeros for a usage that they did not count.
            tokens: self.tokens.filter(|tokens| tokens.total() > 0),
        }
    }
}
