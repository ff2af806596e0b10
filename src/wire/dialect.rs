//! How one server differs from its protocol: known from its name, or learnt from its refusals.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quirk {
    /// The output cap is `max_completion_tokens`, not `max_tokens`.
    CompletionCap,
    /// Call ids are exactly nine letters and digits.
    ShortCallIds,
    /// Every message with calls has a `reasoning_content`, even another model's.
    ReasoningRequired,
    /// Every message with calls has a thought signature, even another model's.
    SignatureRequired,
    /// Only a user's message may hold an image.
    NoToolImages,
    /// Thinking takes a budget of tokens, not an effort.
    ThinkingBudget,
    NoCacheMarkers,
    NoEncryptedReasoning,
    NoOutputSchema,
    NoReasoningReplay,
    NoStream,
    NoStreamOptions,
}

/// A refusal reveals a quirk if it holds one phrase of each group.
const REVEALED_BY: &[(Quirk, &[&[&str]])] = &[
    (Quirk::CompletionCap, &[&["max_completion_tokens"], &["instead", "not supported"]]),
    (Quirk::ShortCallIds, &[&["tool call id"], &["length of 9", "length 9"]]),
    (Quirk::ReasoningRequired, &[&["reasoning_content"], &["passed back", "missing"]]),
    (Quirk::SignatureRequired, &[&["thought_signature"], &["missing"]]),
    (Quirk::NoToolImages, &[&["image"], &["'tool'", "role tool", "tool message"]]),
    (Quirk::ThinkingBudget, &[&["adaptive", "effort parameter"]]),
    (Quirk::NoEncryptedReasoning, &[&["encrypted content", "encrypted_content"], &["supported"]]),
    (Quirk::NoCacheMarkers, &[&["cache_control", "cachepoint", "prompt caching"]]),
    (
        Quirk::NoOutputSchema,
        &[&[
            "response_format",
            "response format",
            "text.format",
            "output_config.format",
            "textformat",
            "structured output",
            "output format",
            "grammar",
            "schema",
        ]],
    ),
    (
        Quirk::NoReasoningReplay,
        &[&["messages"], &["reasoning"], &["unsupported", "not permitted", "not allowed"]],
    ),
    (Quirk::NoStreamOptions, &[&["stream_options", "include_usage"]]),
    (Quirk::NoStream, &[&["in streaming mode", "verified to stream", "not support streaming"]]),
];

const MISTRAL_FAMILY: [&str; 3] = ["stral", "mixtral", "pixtral"];

/// A set of quirks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dialect(u16);

impl Dialect {
    /// What is known of a server before it has refused anything.
    pub fn of(host: &str, model: &str) -> Self {
        let model = model.to_ascii_lowercase();
        let openai = host == "api.openai.com" || host.ends_with(".azure.com");
        let known = [
            (Quirk::CompletionCap, openai),
            (Quirk::NoToolImages, openai),
            (Quirk::ShortCallIds, MISTRAL_FAMILY.iter().any(|name| model.contains(name))),
            (Quirk::ReasoningRequired, host == "api.deepseek.com"),
            (Quirk::SignatureRequired, host == "generativelanguage.googleapis.com"),
        ];
        known.into_iter().filter_map(|(quirk, holds)| holds.then_some(quirk)).collect()
    }

    /// The quirks that a refusal's text points to.
    pub fn revealed_by(refusal: &str) -> Self {
        let refusal = refusal.to_ascii_lowercase();
        let said = |group: &&[&str]| group.iter().any(|phrase| refusal.contains(phrase));
        let revealed = REVEALED_BY.iter().filter(|(_, groups)| groups.iter().all(said));
        revealed.map(|(quirk, _)| *quirk).collect()
    }

    pub fn has(self, quirk: Quirk) -> bool {
        self.0 & (1 << quirk as u16) != 0
    }

    pub fn with(self, quirk: Quirk) -> Self {
        Self(self.0 | (1 << quirk as u16))
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Quirk> for Dialect {
    fn from_iter<I: IntoIterator<Item = Quirk>>(quirks: I) -> Self {
        quirks.into_iter().fold(Self::default(), Self::with)
    }
}
