//! Tool calls written in plain text, for a model without function calling.
//!
//! The tools are described in the system prompt, and results return as the user's messages.

use std::fmt::Write;

use serde_json::{Value, json};

use super::request::turns;
use crate::types::{Assistant, Image, Message, Prompt, Reply, Text, ToolCall, ToolSpec, User};

const OPEN: &str = "<tool_call>";
const CLOSE: &str = "</tool_call>";

/// A prompt rewritten so that it holds no tools, calls or results.
pub struct TextPrompt {
    system: Text,
    messages: Vec<Message>,
}

impl TextPrompt {
    pub fn new(prompt: &Prompt<'_>) -> Self {
        let mut calls: &[ToolCall] = &[];
        let messages = turns(prompt.messages).map(|turn| match turn {
            [.., Message::Assistant(assistant)] => {
                calls = &assistant.calls;
                Message::Assistant(with_written_calls(assistant))
            }
            _ => Message::User(as_one_message(turn, calls)),
        });
        Self { messages: messages.collect(), system: describe(prompt.system, prompt.tools) }
    }

    /// `original` with this text in place of its own.
    pub fn prompt<'a>(&'a self, original: Prompt<'a>) -> Prompt<'a> {
        // An enforced schema would leave no way to write a call.
        let output_schema = original.output_schema.filter(|_| original.tools.is_empty());
        Prompt {
            system: &self.system,
            messages: &self.messages,
            tools: &[],
            output_schema,
            ..original
        }
    }
}

/// Moves the calls that `reply` wrote out of its text.
pub fn read_text_calls(reply: &mut Reply) {
    let text = reply.message.text.plain();
    let Some((before, mut rest)) = text.split_once(OPEN) else { return };
    let mut prose = before.to_owned();
    loop {
        let (calls, after) = read_block(rest);
        reply.message.calls.extend(calls);
        let Some((between, next)) = after.split_once(OPEN) else {
            prose.push_str(after);
            break;
        };
        prose.push_str(between);
        rest = next;
    }
    reply.message.text = prose.trim().into();
}

/// Keeps written calls out of the text that is shown while a reply arrives.
#[derive(Default)]
pub struct CallFilter {
    /// Text that may be the start of a tag.
    held: String,
    in_call: bool,
}

impl CallFilter {
    /// The text that can be shown now that `piece` has come.
    pub fn pass(&mut self, piece: &str) -> String {
        let mut shown = String::new();
        for c in piece.chars() {
            let tag = if self.in_call { CLOSE } else { OPEN };
            if c == '<' {
                shown.push_str(&self.flush());
            }
            self.held.push(c);
            if self.held == tag {
                self.held.clear();
                self.in_call = !self.in_call;
            } else if !tag.starts_with(&self.held) {
                shown.push_str(&self.flush());
            }
        }
        shown
    }

    /// The text that was held back and turned out to be no tag.
    pub fn flush(&mut self) -> String {
        let held = std::mem::take(&mut self.held);
        if self.in_call { String::new() } else { held }
    }
}

fn describe(system: &Text, tools: &[ToolSpec]) -> Text {
    if tools.is_empty() {
        return system.clone();
    }
    let mut text = format!("{system}\n\nYou can use these tools:\n");
    for tool in tools {
        let _ = writeln!(text, "{}", json!(tool));
    }
    let _ = write!(
        text,
        "\nTo use one, write {OPEN}{{\"name\": \"NAME\", \"arguments\": {{...}}}}{CLOSE} and end \
         your reply; its result comes in the next message. When you need no tool, just answer."
    );
    text.trim_start().into()
}

fn with_written_calls(message: &Assistant) -> Assistant {
    let mut text = message.text.to_string();
    for ToolCall { name, arguments, .. } in &message.calls {
        let _ = write!(text, "\n{OPEN}{{\"name\": \"{name}\", \"arguments\": {arguments}}}{CLOSE}");
    }
    Assistant { text: text.trim_start().into(), calls: Vec::new(), ..message.clone() }
}

fn as_one_message(turn: &[Message], calls: &[ToolCall]) -> User {
    let texts = turn.iter().map(|message| match message {
        Message::Tool(result) => {
            let call = calls.iter().find(|call| call.id == result.call_id);
            format!("Result of {}:\n{}", call.map_or("the tool", |call| &call.name), result.text)
        }
        _ => message.text().to_string(),
    });
    let images: Vec<Image> = turn.iter().flat_map(Message::images).cloned().collect();
    User { text: texts.collect::<Vec<_>>().join("\n\n").into(), images }
}

/// Reads what follows an opening tag, and returns the text after its closing one. The JSON is
/// read first because a string in it may hold the closing tag.
fn read_block(text: &str) -> (Vec<ToolCall>, &str) {
    let json = text.trim_start().trim_start_matches("```json").trim_start_matches("```");
    let mut values = serde_json::Deserializer::from_str(json).into_iter::<Value>();
    let Some(Ok(value)) = values.next() else {
        let (inside, after) = text.split_once(CLOSE).unwrap_or((text, ""));
        return (vec![broken_call(inside)], after);
    };
    let rest = json.get(values.byte_offset()..).unwrap_or_default();
    let after = rest.trim_start().trim_start_matches("```").trim_start().strip_prefix(CLOSE);
    let calls = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
    (calls.iter().map(call_of).collect(), after.unwrap_or(rest))
}

fn call_of(value: &Value) -> ToolCall {
    let arguments = match value.get("arguments").or(value.get("parameters")) {
        None | Some(Value::Null) => "{}".into(),
        Some(Value::String(json)) if json.trim().is_empty() => "{}".into(),
        Some(Value::String(json)) => json.as_str().into(),
        Some(arguments) => arguments.to_string().into(),
    };
    ToolCall {
        id: String::new(),
        name: value["name"].as_str().unwrap_or_default().into(),
        arguments,
    }
}

/// A call whose JSON is broken keeps it as its arguments, so that the model is told what is wrong.
fn broken_call(text: &str) -> ToolCall {
    let name = text.split_once("\"name\"").and_then(|(_, rest)| rest.split('"').nth(1));
    ToolCall {
        id: String::new(),
        name: name.unwrap_or_default().into(),
        arguments: text.trim().into(),
    }
}
