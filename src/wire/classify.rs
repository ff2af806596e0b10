//! The one table from a provider's error to what is done about it.

use std::sync::LazyLock;

use regex::Regex;

use super::{ErrorResponse, FaultClass};

/// With less room than this for a reply, the prompt shrinks rather than the cap.
const USEFUL_ROOM: u64 = 1024;
/// A smaller number in a message is not the size of a window or a cap.
const SMALLEST_SIZE: u64 = 16;

const BILLING_LABELS: &[&str] =
    &["insufficient_quota", "billing_error", "enforced_spend_limit_reached", "402"];
const BILLING: &[&str] = &[
    "insufficient_quota",
    "enforced_spend_limit_reached",
    "credit balance is too low",
    "insufficient credit",
    "insufficient balance",
    "specified api usage limits",
    "billing_hard_limit_reached",
];
const THROTTLE_LABELS: &[&str] =
    &["429", "rate_limit_error", "rate_limit_exceeded", "throttlingexception"];
const KEY_LABELS: &[&str] = &["401", "invalid_api_key", "authentication_error"];
const BAD_KEY: &[&str] = &["api key not valid", "api key expired", "incorrect api key"];
const MODERATION: &[&str] = &["flagged", "moderation"];
/// A 429 that no wait would cure.
const TOO_LONG_FOR_TIER: &[&str] = &["long context", "long-context", "request too large"];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size_error",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input too long",
    "maximum context length",
    "maximum prompt length",
    "maximum model length",
    "context window",
    "context size",
    "context limit",
    "context length",
    "input token count",
    "too many input tokens",
    "reduce the length of the messages",
    "exceeded model token limit",
    "long context",
    "long-context",
];
const CAP_NAMES: &[&str] = &[
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "maxtokens",
    "maxoutputtokens",
    "maximum tokens you requested",
];
const TOO_HIGH: &[&str] = &[
    "too large",
    "too high",
    "too big",
    "range",
    "at most",
    "less than",
    "<=",
    "exceed",
    "maximum",
    "between",
];
const REASONING: &[&str] =
    &["thinking", "reasoning", "thought", "encrypted content", "encrypted_content"];
const STALE: &[&str] = &[
    "signature",
    "could not be verified",
    "could not be decrypted",
    "invalid_encrypted_content",
    "different conversation",
    "cannot be modified",
    "required following item",
    "required 'reasoning' item",
];

static WINDOW: LazyLock<Sizes> = LazyLock::new(|| {
    Sizes::new(&[
        r#""n_ctx": ?#"#,
        r"\+ [0-9]+ > #",
        r"(?:context|prompt|model) (?:length|window|size|limit)(?: is only| is| of|:)? \(?#(?:[^0-9a-z]|$)",
        r"> # maximum",
        r"tokens allowed \(?#",
        r"# maximum context length",
        r"\(tpm\): limit #",
        r"token limit: #",
    ])
});
static INPUT: LazyLock<Sizes> = LazyLock::new(|| {
    Sizes::new(&[
        r"# \+ [0-9]+ >",
        r"\(# (?:in the messages|of text input, [0-9]+ in)",
        "has # input",
    ])
});
static CEILING: LazyLock<Sizes> = LazyLock::new(|| {
    Sizes::new(&[
        r"\[1, ?#\]",
        r"(?:at most|or equal to|<=|between [01] and|limit of|maximum(?: value)?(?: of| is)) [`']?#",
        r"[0-9] > #",
    ])
});

pub fn classify(error: &ErrorResponse) -> FaultClass {
    let body = error.body().to_ascii_lowercase();
    let message = error.message().to_ascii_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|it| message.contains(it));
    let holds = |phrases: &[&str]| phrases.iter().any(|it| body.contains(it));
    let overflow = || too_long(&format!("{message}\n{body}"));
    match error.status() {
        402 => FaultClass::NoCredit,
        _ if error.has_label(BILLING_LABELS) || holds(BILLING) => FaultClass::NoCredit,
        413 => overflow(),
        403 | 429 if says(TOO_LONG_FOR_TIER) => overflow(),
        429 => FaultClass::Throttled,
        403 if says(MODERATION) => FaultClass::Rejected,
        401 | 403 => FaultClass::Unauthorized,
        200 if error.has_label(THROTTLE_LABELS) => FaultClass::Throttled,
        _ if error.has_label(KEY_LABELS) || says(BAD_KEY) => FaultClass::Unauthorized,
        _ if says(CAP_NAMES) && names_a_ceiling(&message) => output_cap(&message),
        _ if says(OVERFLOW) || error.has_label(OVERFLOW) => overflow(),
        _ if says(REASONING) && holds(STALE) => FaultClass::StaleReasoning,
        400..500 if says(CAP_NAMES) && says(TOO_HIGH) => output_cap(&message),
        200 | 408 | 500.. => FaultClass::Transient,
        _ => FaultClass::Rejected,
    }
}

/// Some errors about the cap mention the window in passing, without giving its size.
fn names_a_ceiling(message: &str) -> bool {
    CEILING.find(message).is_some() && WINDOW.find(message).is_none()
}

fn output_cap(message: &str) -> FaultClass {
    FaultClass::OutputCap { ceiling: CEILING.find(message) }
}

fn too_long(text: &str) -> FaultClass {
    let window = WINDOW.find(text);
    let room = window.zip(INPUT.find(text)).map(|(window, input)| window.saturating_sub(input));
    match window.zip(room) {
        Some((window, room)) if room >= USEFUL_ROOM => FaultClass::Crowded { window, room },
        _ => FaultClass::Overflow { window },
    }
}

/// Ways of stating one size, tried in order. In each pattern, `#` stands for the number.
struct Sizes(Vec<Regex>);

impl Sizes {
    fn new(patterns: &[&str]) -> Self {
        let number = "([0-9]{1,3}(?:,[0-9]{3})+|[0-9]+)";
        Self(patterns.iter().flat_map(|it| Regex::new(&it.replace('#', number))).collect())
    }

    fn find(&self, text: &str) -> Option<u64> {
        self.0.iter().find_map(|pattern| {
            let size = pattern.captures(text)?.get(1)?.as_str().replace(',', "");
            size.parse().ok().filter(|size| *size >= SMALLEST_SIZE)
        })
    }
}
