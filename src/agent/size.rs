//! How many tokens a request has: a safe upper bound for the budget, and a best guess for the
//! window. Both start from what the provider last counted, so no tokenizer is needed.

use super::Machine;
use crate::types::{Message, Opening, Replied};

/// What a message's role and delimiters, or a call's, can add.
const FRAME_BYTES: u64 = 12;
/// An image counts as this much text, whatever its size: providers scale large ones down.
pub(super) const IMAGE_BYTES: u64 = 5_000;
/// Room for the notes that may still join the newest result.
const ALLOWANCE: u64 = 96;
/// Providers explain tool use in a prompt of their own, which the first count reveals.
const TOOL_PROMPT_ALLOWANCE: u64 = 400;
const USUAL_TOKENS_PER_BYTE: f64 = 0.28;
/// Below this, a count says more about the provider's overhead than about the text.
const TELLING_BYTES: u64 = 4_000;

#[derive(Clone, Debug, Default)]
pub struct Size {
    /// The system prompt and the tools.
    fixed: u64,
    messages: u64,
    has_tools: bool,
    count: Option<Count>,
}

#[derive(Clone, Debug)]
struct Count {
    model: String,
    tokens: u64,
    /// The size of the request that was counted.
    bytes: u64,
    /// The most that can have been added since.
    added: u64,
}

impl Size {
    pub fn new(opening: &Opening) -> Self {
        let tools = serde_json::to_string(&opening.tools).map_or(0, |json| json.len());
        let frames = FRAME_BYTES * 3 * opening.tools.len() as u64;
        let fixed = (opening.system.len() + tools) as u64 + frames;
        Self { fixed, has_tools: !opening.tools.is_empty(), ..Self::default() }
    }

    pub fn bytes(&self) -> u64 {
        self.fixed + self.messages
    }

    pub fn fixed_bytes(&self) -> u64 {
        self.fixed
    }

    pub fn grow(&mut self, bytes: u64) {
        self.messages += bytes;
        if let Some(count) = &mut self.count {
            count.added = count.added.saturating_add(bytes);
        }
    }

    /// Takes the provider's count of the request that `replied` answers.
    pub fn calibrate(&mut self, replied: &Replied) {
        if replied.counted_input > 0 {
            // Reasoning is sent back, and its size is known only in tokens.
            let added =
                if replied.message.reasoning.is_some() { replied.counted_output } else { 0 };
            let (model, tokens) = (replied.model.clone(), replied.counted_input);
            self.count = Some(Count { model, tokens, bytes: self.bytes(), added });
        }
    }

    /// The messages were rewritten, and `added` bytes of them are new text.
    pub fn rewritten(&mut self, message_bytes: u64, added: i64) {
        self.messages = message_bytes;
        if let Some(count) = &mut self.count {
            count.added = count.added.saturating_add_signed(added);
        }
    }

    pub fn tokens_per_byte(&self) -> f64 {
        match &self.count {
            Some(count) if count.bytes >= TELLING_BYTES => {
                (count.tokens as f64 / count.bytes as f64).clamp(0.15, 1.0)
            }
            _ => USUAL_TOKENS_PER_BYTE,
        }
    }

    /// The likely tokens of this request if it had `bytes` bytes.
    pub fn estimate_at(&self, bytes: u64) -> u64 {
        let rate = self.tokens_per_byte();
        let (tokens, counted) =
            self.count.as_ref().map_or((0, 0), |count| (count.tokens, count.bytes));
        let guess = tokens as f64 + (bytes as f64 - counted as f64) * rate;
        guess.max(bytes as f64 * 0.15).ceil() as u64
    }

    /// No token is shorter than a byte.
    fn bound(&self, model: &str) -> u64 {
        let known = self.count.as_ref().filter(|count| count.model == model);
        let uncounted = self.bytes() + if self.has_tools { TOOL_PROMPT_ALLOWANCE } else { 0 };
        let bound = known.map_or(uncounted, |count| {
            let grown = count.tokens.saturating_add(count.added);
            // A history that has shrunk far enough is better bounded by its bytes.
            if self.bytes() < count.bytes { grown.min(uncounted) } else { grown }
        });
        bound.saturating_add(ALLOWANCE)
    }
}

impl Machine {
    /// The likely tokens of the next request.
    pub fn estimated_tokens(&self) -> u64 {
        let size = self.history.size();
        size.estimate_at(size.bytes())
    }

    /// The most tokens that `model` can count in the next request.
    pub fn token_bound(&self, model: &str) -> u64 {
        self.history.size().bound(model)
    }
}

pub fn bytes_of(message: &Message) -> u64 {
    let calls = match message {
        Message::Assistant(assistant) => assistant.calls.as_slice(),
        Message::User(_) | Message::Tool(_) => &[],
    };
    let calls = calls
        .iter()
        .map(|call| (2 * call.id.len() + call.name.len() + call.arguments.len()) as u64);
    let images = IMAGE_BYTES * message.images().len() as u64;
    message.text().len() as u64
        + FRAME_BYTES
        + images
        + calls.map(|bytes| bytes + FRAME_BYTES).sum::<u64>()
}
