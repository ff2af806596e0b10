//! OpenAI's Responses, used without state on the server: reasoning travels encrypted.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    Broken, Dialect, Protocol, Quirk, Request,
    decoder::{Reader, parse, reported},
    draft::{Draft, DraftCall, Progress},
    json::{Array, CacheUse, Count, Object, Str, bytes_of, or_empty},
    replay::{Block, Layout, for_each_block},
    request::set_data_url,
    schema::write_openai_format,
};
use crate::types::{Finish, Image, Message, Text, Tokens};

pub struct Responses;

impl Protocol for Responses {
    fn path(&self, base: &str, _: &str, _: Dialect) -> String {
        format!("{}/responses", base.trim_end_matches("/responses"))
    }

    fn write(&self, request: &Request<'_>, body: &mut Object<'_>) {
        let prompt = request.prompt;
        let encrypts = !request.dialect.has(Quirk::NoEncryptedReasoning);
        body.set("model", request.model)
            .maybe("instructions", Some(prompt.system).filter(|system| !system.is_empty()))
            .array("input", |out| {
                prompt.messages.iter().for_each(|it| write_items(request, it, out))
            });
        if !prompt.tools.is_empty() {
            body.list("tools", prompt.tools, |out, tool| {
                out.word("type", "function").set("name", &tool.name).set("strict", false);
                out.set("description", &tool.description).set("parameters", &tool.parameters);
            });
        }
        body.maybe("tool_choice", request.forbids_calls().then_some("none"))
            .maybe("max_output_tokens", prompt.max_tokens)
            .maybe("temperature", prompt.temperature)
            .maybe("reasoning", request.reasoning_effort.map(|effort| json!({"effort": effort})))
            .maybe("include", encrypts.then_some(["reasoning.encrypted_content"]))
            .set("store", false)
            .set("stream", request.streams());
        if let Some(schema) = request.output_schema() {
            body.object("text", |text| {
                text.object("format", |it| {
                    write_openai_format(it.word("type", "json_schema"), schema)
                });
            });
        }
    }

    fn reader(&self) -> Box<dyn Reader> {
        Box::<ResponsesReader>::default()
    }
}

fn write_items<'a>(request: &Request<'a>, message: &'a Message, out: &mut Array<'_>) {
    match message {
        Message::User(user) => out.object(|out| {
            write_input(out.word("role", "user"), "content", &user.text, &user.images);
        }),
        Message::Tool(result) => out.object(|out| {
            out.word("type", "function_call_output").word("call_id", &result.call_id);
            write_input(out, "output", &result.text, &result.images);
        }),
        Message::Assistant(assistant) => for_each_block(request, assistant, |block| match block {
            Block::Reasoning(item) => out.push(item),
            Block::Text(text, slot) => out.object(|out| {
                out.word("type", "message").word("role", "assistant").set("status", "completed");
                out.maybe("id", slot.get("id")).maybe("phase", slot.get("phase"));
                out.list("content", [text], |part, text| {
                    part.word("type", "output_text").set("text", text).raw("annotations", &["[]"]);
                });
            }),
            Block::Call(call, slot) => out.object(|out| {
                out.word("type", "function_call").maybe("id", slot.get("id"));
                out.word("call_id", &call.id)
                    .word("name", &call.name)
                    .set("arguments", &call.arguments);
            }),
        }),
    }
}

fn write_input(out: &mut Object<'_>, key: &'static str, text: &Text, images: &[Image]) {
    if images.is_empty() {
        out.set(key, text);
        return;
    }
    out.array(key, |parts| {
        parts.object(|part| _ = part.word("type", "input_text").set("text", text));
        for image in images {
            parts.object(|part| {
                set_data_url(
                    part.word("type", "input_image").set("detail", "auto"),
                    "image_url",
                    image,
                );
            });
        }
    });
}

#[derive(Default)]
struct ResponsesReader {
    /// Finished items by their place in the output, which is not always their order of arrival.
    items: BTreeMap<u64, Value>,
    layout: Layout,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Str<'a>>,
    delta: Option<&'a RawValue>,
    output_index: Option<u64>,
    item: Option<&'a RawValue>,
    response: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Response<'a> {
    #[serde(borrow)]
    status: Option<Str<'a>>,
    output: Option<Vec<Value>>,
    incomplete_details: Option<Value>,
    usage: Option<Usage>,
    error: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    input_tokens: Count,
    output_tokens: Count,
    input_tokens_details: Option<CacheUse>,
}

impl Reader for ResponsesReader {
    fn whole(&mut self, body: &[u8], draft: &mut Draft<'_>) -> Result<(), Broken> {
        let response: Response<'_> = parse(body)?;
        if response.output.is_none() {
            return Err(reported(body));
        }
        self.end(response, draft)
    }

    fn event(&mut self, name: &[u8], data: &[u8], draft: &mut Draft<'_>) -> Result<(), Broken> {
        if data == b"[DONE]" {
            return Ok(());
        }
        let event: Event<'_> = parse(data)?;
        let delta = || event.delta.and_then(Str::of).unwrap_or_default();
        match event.kind.as_deref().map_or(name, str::as_bytes) {
            kind if kind == b"error" || event.error.is_some() => return Err(reported(data)),
            b"response.output_text.delta" | b"response.refusal.delta" => draft.say(&delta()),
            b"response.reasoning_summary_text.delta" | b"response.reasoning_text.delta" => {
                draft.think(&delta());
            }
            b"response.output_item.done" => {
                let next = self.items.last_key_value().map_or(0, |(at, _)| at.saturating_add(1));
                let at = event.output_index.filter(|at| !self.items.contains_key(at));
                self.items.insert(at.unwrap_or(next), parse(bytes_of(event.item))?);
            }
            b"response.completed" | b"response.incomplete" | b"response.failed" => {
                self.end(parse(bytes_of(event.response))?, draft)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn payload(&mut self) -> Value {
        self.layout.take()
    }
}

impl ResponsesReader {
    fn end(&mut self, response: Response<'_>, draft: &mut Draft<'_>) -> Result<(), Broken> {
        if let Some(error) = response.error {
            return Err(reported(error.get().as_bytes()));
        }
        let (listed, streamed) =
            (response.output.unwrap_or_default(), std::mem::take(&mut self.items));
        let items =
            if listed.len() > streamed.len() { listed } else { streamed.into_values().collect() };
        let (mut text, mut thought) = (String::new(), String::new());
        for item in &items {
            match item["type"].as_str().unwrap_or_default() {
                "message" => text.push_str(&self.read_message(item, draft)),
                "reasoning" => thought.push_str(&self.read_reasoning(item)),
                "function_call" => self.read_call(item, draft)?,
                _ => {}
            }
        }
        // The finished items are the truth; what the deltas had not shown is shown now.
        match text.strip_prefix(draft.text.as_str()) {
            Some(unseen) => draft.say(unseen),
            None if text.is_empty() => {}
            None => draft.text = text,
        }
        draft.think(thought.strip_prefix(draft.thought.as_str()).unwrap_or_default());
        draft.tokens = response.usage.map(Usage::tokens);
        let details = response.incomplete_details.unwrap_or_default();
        match or_empty(&response.status) {
            "incomplete" if details["reason"] == "content_filter" => draft.finish = Finish::Refused,
            "incomplete" => draft.finish = Finish::CutOff,
            "failed" | "cancelled" => draft.stop("error")?,
            _ => {}
        }
        draft.progress = Progress::Ended;
        Ok(())
    }

    fn read_message(&mut self, item: &Value, draft: &mut Draft<'_>) -> String {
        self.layout.text(self.paired_id(item), item["phase"].as_str());
        let refusal = joined(&item["content"], "refusal");
        if !refusal.is_empty() {
            draft.finish = Finish::Refused;
        }
        joined(&item["content"], "text") + &refusal
    }

    fn read_reasoning(&mut self, item: &Value) -> String {
        // Without its encrypted content, a server that stores nothing cannot take it back.
        if item["encrypted_content"].as_str().is_some_and(|blob| !blob.is_empty()) {
            let kept = ["type", "id", "summary", "encrypted_content"].into_iter();
            self.layout
                .reasoning(kept.filter_map(|key| Some((key, item.get(key)?.clone()))).collect());
        }
        joined(&item["summary"], "text") + &joined(&item["content"], "text")
    }

    fn read_call(&mut self, item: &Value, draft: &mut Draft<'_>) -> Result<(), Broken> {
        self.layout.call(self.paired_id(item));
        let text = |key: &str| item[key].as_str().unwrap_or_default().to_owned();
        let arguments = match &item["arguments"] {
            Value::String(arguments) => arguments.clone(),
            other => other.to_string(),
        };
        draft.add_call(DraftCall {
            index: None,
            id: text("call_id"),
            name: text("name"),
            arguments,
        })
    }

    /// The server pairs a reasoning item with what followed it by their ids.
    fn paired_id<'a>(&self, item: &'a Value) -> Option<&'a str> {
        item["id"].as_str().filter(|_| self.layout.has_reasoning())
    }
}

fn joined(parts: &Value, key: &str) -> String {
    parts.as_array().into_iter().flatten().filter_map(|part| part[key].as_str()).collect()
}

impl Usage {
    fn tokens(self) -> Tokens {
        let cache = self.input_tokens_details.unwrap_or_default();
        Tokens {
            input: self.input_tokens.or_zero(),
            cached: cache.cached_tokens.or_zero(),
            cache_write: cache.cache_write_tokens.or_zero(),
            output: self.output_tokens.or_zero(),
        }
    }
}
