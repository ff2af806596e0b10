//! Reads a Chat Completions reply. A whole message is read as a stream of one chunk.

use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};

use crate::{
    types::{Finish, Tokens},
    wire::{
        Broken,
        decoder::{Reader, parse, reported},
        draft::{Draft, DraftCall, Progress},
        json::{CacheUse, Count, Str, or_empty},
    },
};

#[derive(Default)]
pub struct ChatReader {
    /// The field that the reasoning came in, and whatever opaque data came with it.
    payload: Map<String, Value>,
    details: Vec<Value>,
    /// Each call's `extra_content`, by its position.
    call_extras: Vec<Value>,
}

/// What is rare is boxed, since one of these is built and moved for each piece of a stream.
#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Box<Usage>>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    delta: Option<Piece<'a>>,
    message: Option<Box<Piece<'a>>>,
    finish_reason: Option<Str<'a>>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Piece<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Option<Str<'a>>,
    reasoning_content: Option<&'a RawValue>,
    reasoning: Option<&'a RawValue>,
    reasoning_text: Option<&'a RawValue>,
    reasoning_details: Option<Vec<Value>>,
    reasoning_opaque: Option<Box<Value>>,
    extra_content: Option<Box<Value>>,
    tool_calls: Option<Vec<CallPiece<'a>>>,
}

#[derive(Deserialize)]
struct CallPiece<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    id: Option<Str<'a>>,
    function: Option<Function<'a>>,
    extra_content: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    #[serde(borrow)]
    name: Option<Str<'a>>,
    arguments: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    prompt_tokens: Count,
    completion_tokens: Count,
    total_tokens: Count,
    prompt_cache_hit_tokens: Count,
    prompt_tokens_details: Option<CacheUse>,
}

impl Reader for ChatReader {
    fn whole(&mut self, body: &[u8], draft: &mut Draft<'_>) -> Result<(), Broken> {
        let chunk: Chunk<'_> = parse(body)?;
        if chunk.choices.is_none() {
            return Err(reported(body));
        }
        self.read(chunk, body, draft)
    }

    fn event(&mut self, _: &[u8], data: &[u8], draft: &mut Draft<'_>) -> Result<(), Broken> {
        if data == b"[DONE]" {
            draft.progress = Progress::Ended;
            return Ok(());
        }
        self.read(parse(data)?, data, draft)
    }

    fn payload(&mut self) -> Value {
        let mut payload = std::mem::take(&mut self.payload);
        for (key, list) in
            [("reasoning_details", &mut self.details), ("calls", &mut self.call_extras)]
        {
            if !list.is_empty() {
                payload.insert(key.into(), std::mem::take(list).into());
            }
        }
        if payload.is_empty() { Value::Null } else { payload.into() }
    }
}

impl ChatReader {
    fn read(&mut self, chunk: Chunk<'_>, data: &[u8], draft: &mut Draft<'_>) -> Result<(), Broken> {
        if chunk.error.is_some() {
            return Err(reported(data));
        }
        draft.tokens = chunk.usage.and_then(|usage| usage.tokens()).or(draft.tokens);
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        if let Some(error) = choice.error {
            return Err(reported(error.get().as_bytes()));
        }
        match (choice.delta, choice.message) {
            (Some(piece), _) => self.read_piece(piece, draft)?,
            (None, Some(mut message)) => {
                // The calls of a whole message are whole, whatever their ids and numbers.
                let calls = message.tool_calls.iter_mut().flatten();
                calls.zip(0..).for_each(|(call, position)| call.index = Some(position));
                self.read_piece(*message, draft)?;
            }
            (None, None) => {}
        }
        draft.stop(or_empty(&choice.finish_reason))
    }

    fn read_piece(&mut self, piece: Piece<'_>, draft: &mut Draft<'_>) -> Result<(), Broken> {
        let fields = [
            ("reasoning_content", piece.reasoning_content),
            ("reasoning", piece.reasoning),
            ("reasoning_text", piece.reasoning_text),
        ];
        // Some servers send the same thought under two names.
        let mut thoughts = fields.into_iter().filter_map(|(name, it)| Some((name, Str::of(it?)?)));
        if let Some((field, thought)) = thoughts.find(|(_, thought)| !thought.is_empty()) {
            self.think(field, &thought, draft);
        }
        piece.reasoning_details.into_iter().flatten().for_each(|detail| self.add_detail(detail));
        for (key, value) in
            [("reasoning_opaque", piece.reasoning_opaque), ("extra_content", piece.extra_content)]
        {
            if let Some(value) = value {
                self.payload.insert(key.into(), *value);
            }
        }
        if let Some(content) = piece.content {
            self.read_content(content, draft)?;
        }
        if let Some(refusal) = piece.refusal.filter(|refusal| !refusal.is_empty()) {
            draft.say(&refusal);
            draft.finish = Finish::Refused;
        }
        piece.tool_calls.into_iter().flatten().try_for_each(|call| self.read_call(call, draft))
    }

    fn read_content(&mut self, content: &RawValue, draft: &mut Draft<'_>) -> Result<(), Broken> {
        if let Some(text) = Str::of(content) {
            draft.say(&text);
            return Ok(());
        }
        for part in parse::<Vec<Value>>(content.get().as_bytes())? {
            let nested = part["thinking"].as_array().into_iter().flatten().map(|it| &it["text"]);
            for thought in nested.chain([&part["thinking"]]).filter_map(Value::as_str) {
                self.think("content", thought, draft);
            }
            draft.say(part["text"].as_str().unwrap_or_default());
        }
        Ok(())
    }

    fn think(&mut self, field: &str, thought: &str, draft: &mut Draft<'_>) {
        if draft.thought.is_empty() {
            self.payload.insert("field".into(), field.into());
        }
        draft.think(thought);
    }

    /// Joins the streamed pieces of one detail; its signature comes last.
    fn add_detail(&mut self, detail: Value) {
        let continued = self.details.last_mut().filter(|last| {
            let same = last["type"] == detail["type"] && last["index"] == detail["index"];
            same && detail["type"] != "reasoning.encrypted"
        });
        match (continued, detail) {
            (Some(Value::Object(last)), Value::Object(fields)) => {
                for (key, value) in fields {
                    let is_prose = key == "text" || key == "summary";
                    match (last.entry(key).or_insert(Value::Null), value) {
                        (Value::String(old), Value::String(new)) if is_prose => old.push_str(&new),
                        (old, new) if !new.is_null() && new != "" => *old = new,
                        _ => {}
                    }
                }
            }
            (_, detail) => self.details.push(detail),
        }
    }

    fn read_call(&mut self, piece: CallPiece<'_>, draft: &mut Draft<'_>) -> Result<(), Broken> {
        let function = piece.function.unwrap_or_default();
        let (id, name) = (or_empty(&piece.id), or_empty(&function.name));
        let text = function.arguments.and_then(Str::of);
        let arguments = text.as_deref().or(function.arguments.map(RawValue::get)).unwrap_or("");
        let known = draft.calls.iter().rposition(|call| match piece.index {
            Some(_) => call.index == piece.index,
            None => id.is_empty() || call.id == id,
        });
        let continued = known.filter(|at| {
            draft.calls.get(*at).is_some_and(|call| !begins_another(call, id, name, arguments))
        });
        let position = continued.unwrap_or(draft.calls.len());
        if continued.is_none() {
            draft.add_call(DraftCall { index: piece.index, ..DraftCall::default() })?;
        }
        if let Some(call) = draft.calls.get_mut(position) {
            for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
                if field.is_empty() {
                    field.push_str(value);
                }
            }
            call.arguments.push_str(arguments);
        }
        if let Some(extra) = piece.extra_content.filter(|_| position >= self.call_extras.len()) {
            self.call_extras.resize(position, Value::Null);
            self.call_extras.push(extra);
        }
        Ok(())
    }
}

/// Servers repeat indexes, ids and names across calls, and also within one. A piece that names a
/// tool is a new call if it differs from `call`, or opens arguments after `call`'s have closed.
fn begins_another(call: &DraftCall, id: &str, name: &str, arguments: &str) -> bool {
    if name.is_empty() || call.name.is_empty() {
        return false;
    }
    let closed = || {
        call.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<&RawValue>(&call.arguments).is_ok()
    };
    let other_id = !id.is_empty() && !call.id.is_empty() && id != call.id;
    name != call.name || other_id || (arguments.trim_start().starts_with('{') && closed())
}

impl Usage {
    fn tokens(self) -> Option<Tokens> {
        let input = self.prompt_tokens.or_zero();
        // Gemini bills its thinking, but lists it only in the total.
        let beyond_input = self.total_tokens.or_zero().saturating_sub(input);
        let cache = self.prompt_tokens_details.unwrap_or_default();
        let tokens = Tokens {
            input,
            cached: cache.cached_tokens.or_zero().max(self.prompt_cache_hit_tokens.or_zero()),
            cache_write: cache.cache_write_tokens.or_zero(),
            output: self.completion_tokens.or_zero().max(beyond_input),
        };
        (tokens.total() > 0).then_some(tokens)
    }
}
