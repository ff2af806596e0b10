//! Writes a scripted reply as a stream in the request's API mode.

use std::sync::atomic::{AtomicU64, Ordering};

use petasos::ApiMode;
use serde_json::{Value, json};

use super::{Request, answer::Reply};

/// A reply with its gaps filled.
struct Written<'a> {
    reply: &'a Reply,
    ids: Vec<String>,
    signature: String,
    input: u64,
    output: u64,
}

pub fn signature(model: &str, thought: &str) -> String {
    format!("signed-{:08x}", crc32fast::hash(format!("{model} {thought}").as_bytes()))
}

pub fn stream(request: &Request, reply: &Reply) -> Vec<Vec<u8>> {
    static CALLS: AtomicU64 = AtomicU64::new(1);
    let ids = reply.calls.iter().map(|_| format!("call_{}", CALLS.fetch_add(1, Ordering::Relaxed)));
    let (input, output) = reply.tokens.unwrap_or_else(|| (request.tokens(), 10));
    let signature = signature(&request.model, &reply.reasoning);
    let written = Written { reply, ids: ids.collect(), signature, input, output };
    let event = |data: &Value| format!("data: {data}\n\n").into_bytes();
    match request.mode {
        ApiMode::ChatCompletions => {
            written.chat().iter().map(event).chain([b"data: [DONE]\n\n".to_vec()]).collect()
        }
        ApiMode::CodexResponses => written.responses().iter().map(event).collect(),
        ApiMode::AnthropicMessages => written.anthropic().iter().map(event).collect(),
        _ => written.bedrock().iter().map(|(kind, payload)| frame(kind, payload)).collect(),
    }
}

impl Written<'_> {
    fn chat(&self) -> Vec<Value> {
        let mut deltas = Vec::from_iter(
            halves(&self.reply.reasoning).map(|it| json!({"reasoning_content": it})),
        );
        deltas.extend(halves(&self.reply.text).map(|it| json!({"content": it})));
        for (index, (id, name, arguments)) in self.calls().enumerate() {
            deltas.push(
                json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name}}]}),
            );
            let piece =
                |it| json!({"tool_calls": [{"index": index, "function": {"arguments": it}}]});
            deltas.extend(halves(arguments).map(piece));
        }
        let finish = self.reason(["stop", "tool_calls", "length"]);
        let usage = json!({
            "prompt_tokens": self.input,
            "completion_tokens": self.output,
            "prompt_tokens_details": {"cached_tokens": self.reply.cached},
        });
        let end = [
            json!({"choices": [{"finish_reason": finish}]}),
            json!({"choices": [], "usage": usage}),
        ];
        deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta}]})).chain(end).collect()
    }

    fn responses(&self) -> Vec<Value> {
        let Reply { text, reasoning, cached, .. } = self.reply;
        let mut items = Vec::new();
        if !reasoning.is_empty() {
            let summary = json!([{"type": "summary_text", "text": reasoning}]);
            items.push(json!({"type": "reasoning", "summary": summary, "encrypted_content": self.signature}));
        }
        if !text.is_empty() {
            items.push(
                json!({"type": "message", "content": [{"type": "output_text", "text": text}]}),
            );
        }
        items.extend(self.calls().map(|(id, name, arguments)| {
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments})
        }));
        let status = self.reason(["completed", "completed", "incomplete"]);
        let usage = json!({
            "input_tokens": self.input,
            "output_tokens": self.output,
            "input_tokens_details": {"cached_tokens": cached},
        });
        let response = json!({"status": status, "output": items, "usage": usage});
        halves(text)
            .map(|it| json!({"type": "response.output_text.delta", "delta": it}))
            .chain(
                items.iter().map(|item| json!({"type": "response.output_item.done", "item": item})),
            )
            .chain([json!({"type": format!("response.{status}"), "response": response})])
            .collect()
    }

    fn anthropic(&self) -> Vec<Value> {
        let Reply { text, reasoning, cached, .. } = self.reply;
        let mut blocks: Vec<(Value, Vec<Value>)> = Vec::new();
        if !reasoning.is_empty() {
            let deltas =
                halves(reasoning).map(|it| json!({"type": "thinking_delta", "thinking": it}));
            let signed = json!({"type": "signature_delta", "signature": self.signature});
            blocks.push((json!({"type": "thinking"}), deltas.chain([signed]).collect()));
        }
        if !text.is_empty() {
            let deltas = halves(text).map(|it| json!({"type": "text_delta", "text": it}));
            blocks.push((json!({"type": "text"}), deltas.collect()));
        }
        blocks.extend(self.calls().map(|(id, name, arguments)| {
            let deltas =
                halves(arguments).map(|it| json!({"type": "input_json_delta", "partial_json": it}));
            (json!({"type": "tool_use", "id": id, "name": name, "input": {}}), deltas.collect())
        }));
        let usage = json!({"input_tokens": self.input - cached, "cache_read_input_tokens": cached});
        let mut events = vec![json!({"type": "message_start", "message": {"usage": usage}})];
        for (index, (block, deltas)) in blocks.iter().enumerate() {
            events.push(
                json!({"type": "content_block_start", "index": index, "content_block": block}),
            );
            let delta = |it| json!({"type": "content_block_delta", "index": index, "delta": it});
            events.extend(deltas.iter().map(delta));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let stop = json!({"stop_reason": self.reason(["end_turn", "tool_use", "max_tokens"])});
        events.push(json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": self.output}}));
        events.push(json!({"type": "message_stop"}));
        events
    }

    fn bedrock(&self) -> Vec<(&'static str, Value)> {
        let Reply { text, reasoning, cached, .. } = self.reply;
        let delta = |index: usize, delta| {
            ("contentBlockDelta", json!({"contentBlockIndex": index, "delta": delta}))
        };
        let mut events = vec![("messageStart", json!({"role": "assistant"}))];
        if !reasoning.is_empty() {
            let pieces = halves(reasoning).map(|it| json!({"text": it}));
            let pieces = pieces.chain([json!({"signature": self.signature})]);
            events.extend(pieces.map(|piece| delta(0, json!({"reasoningContent": piece}))));
        }
        events.extend(halves(text).map(|it| delta(1, json!({"text": it}))));
        for ((id, name, arguments), index) in self.calls().zip(2..) {
            let start = json!({"toolUse": {"toolUseId": id, "name": name}});
            events.push(("contentBlockStart", json!({"contentBlockIndex": index, "start": start})));
            events.extend(
                halves(arguments).map(|it| delta(index, json!({"toolUse": {"input": it}}))),
            );
        }
        let reason = self.reason(["end_turn", "tool_use", "max_tokens"]);
        let usage = json!({
            "inputTokens": self.input - cached,
            "cacheReadInputTokens": cached,
            "outputTokens": self.output,
            "totalTokens": self.input + self.output,
        });
        events.push(("messageStop", json!({"stopReason": reason})));
        events.push(("metadata", json!({"usage": usage, "metrics": {"latencyMs": 1}})));
        events
    }

    fn calls(&self) -> impl Iterator<Item = (&String, &String, &String)> {
        self.ids.iter().zip(&self.reply.calls).map(|(id, (name, arguments))| (id, name, arguments))
    }

    fn reason(&self, [done, calls, cut_off]: [&'static str; 3]) -> &'static str {
        match (self.reply.cut_off, self.ids.is_empty()) {
            (true, _) => cut_off,
            (false, true) => done,
            (false, false) => calls,
        }
    }
}

fn halves(text: &str) -> impl Iterator<Item = &str> {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    [first, second].into_iter().filter(|half| !half.is_empty())
}

/// One frame of an AWS event stream.
fn frame(kind: &str, payload: &Value) -> Vec<u8> {
    let mut headers = Vec::new();
    for (name, value) in [(":message-type", "event"), (":event-type", kind)] {
        let parts =
            [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()];
        headers.extend(parts.concat());
    }
    let payload = payload.to_string().into_bytes();
    let lengths = [16 + headers.len() + payload.len(), headers.len()];
    let mut frame = lengths.map(|length| (length as u32).to_be_bytes()).concat();
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame.extend([headers, payload].concat());
    frame.extend(crc32fast::hash(&frame).to_be_bytes());
    frame
}
