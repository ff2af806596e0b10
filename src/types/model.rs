//! A model as its user describes it, before presets and variables fill the gaps.

use std::{fmt, time::Duration};

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{Money, Tokens};

const TOKENS_PER_PRICE: u128 = 1_000_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ModelConfig {
    pub model: Option<String>,
    pub provider: Option<String>,
    pub base_url: Option<String>,
    pub api_mode: Option<ApiMode>,
    pub api_keys: Vec<Secret>,
    pub api_key_command: Vec<String>,
    pub context_window: Option<u64>,
    pub max_tokens: Option<u64>,
    pub temperature: Option<f64>,
    pub reasoning_effort: Option<String>,
    pub headers: IndexMap<String, Secret>,
    pub extra_body: Map<String, Value>,
    pub price: Option<Price>,
    pub rate_limit: RateLimit,
    pub retries: Option<u32>,
    pub timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub tool_calling: ToolCalling,
}

impl ModelConfig {
    /// `max_tokens`, or what `extra_body` sends in its place. A budget must hold that much.
    pub fn output_cap(&self) -> Option<u64> {
        let names = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
        let bedrock = self.extra_body.get("inferenceConfig").map(|it| &it["maxTokens"]);
        let sent = names.into_iter().filter_map(|name| self.extra_body.get(name)).chain(bedrock);
        sent.filter_map(Value::as_u64).chain(self.max_tokens).max()
    }

    /// The names that `provider` accepts.
    pub const PROVIDERS: [&str; 11] = [
        "openai",
        "anthropic",
        "openrouter",
        "deepseek",
        "gemini",
        "azure",
        "bedrock",
        "ollama",
        "vllm",
        "llamacpp",
        "local",
    ];

    /// Reads the short form: `provider/name`, or a provider alone.
    pub fn from_short(name: &str) -> Self {
        let (provider, model) = name.split_once('/').map_or((name, None), |(p, m)| (p, Some(m)));
        Self { provider: Some(provider.into()), model: model.map(Into::into), ..Self::default() }
    }

    pub fn is_local(&self) -> bool {
        self.provider.as_deref() == Some("local")
    }

    /// A short name for messages.
    pub fn label(&self) -> String {
        match (&self.provider, &self.model) {
            (Some(provider), Some(model)) => format!("{provider}/{model}"),
            (Some(name), None) | (None, Some(name)) => name.clone(),
            (None, None) => "unnamed".into(),
        }
    }
}

/// The protocol that a model's server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ApiMode {
    /// OpenAI's Chat Completions, which most servers imitate.
    ChatCompletions,
    /// OpenAI's Responses, used without server-side state.
    CodexResponses,
    /// Anthropic's Messages.
    AnthropicMessages,
    /// Amazon Bedrock's Converse.
    BedrockConverse,
}

impl ApiMode {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ChatCompletions => "chat_completions",
            Self::CodexResponses => "codex_responses",
            Self::AnthropicMessages => "anthropic_messages",
            Self::BedrockConverse => "bedrock_converse",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ToolCalling {
    #[default]
    Native,
    Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RateLimit {
    pub rpm: Option<f64>,
    pub tpm: Option<u64>,
    pub concurrency: Option<u32>,
}

/// What a million tokens of each kind cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Price {
    pub input: Money,
    pub output: Money,
    pub cached_input: Option<Money>,
    pub cache_write: Option<Money>,
}

impl Price {
    pub fn of(&self, tokens: Tokens) -> Money {
        let plain = tokens.input.saturating_sub(tokens.cached).saturating_sub(tokens.cache_write);
        charge([
            (plain, self.input),
            (tokens.cached, self.cached_input.unwrap_or(self.input)),
            (tokens.cache_write, self.cache_write.unwrap_or(self.input)),
            (tokens.output, self.output),
        ])
    }

    /// The most that these tokens can cost, however the provider caches them.
    pub fn ceiling(&self, input: u64, output: u64) -> Money {
        let dearest = self.cached_input.max(self.cache_write).unwrap_or_default().max(self.input);
        charge([(input, dearest), (output, self.output)])
    }
}

fn charge<const N: usize>(lines: [(u64, Money); N]) -> Money {
    let sum = lines.iter().fold(0_u128, |sum, (tokens, rate)| {
        sum.saturating_add(u128::from(*tokens) * u128::from(rate.nanos()))
    });
    Money::from_nanos(sum.div_ceil(TOKENS_PER_PRICE).try_into().unwrap_or(u64::MAX))
}

/// A key or token. It cannot be serialised, and prints as dots.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(String);

impl Secret {
    pub fn new(value: impl Into<String>) -> Self {
        Self(value.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("...")
    }
}

/// A piece of a reply that is still arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
    /// The embedded model is getting ready. `done` and `total` count bytes.
    Preparing {
        what: &'a str,
        done: u64,
        total: u64,
    },
}

/// What a provider's headers say about its rate limits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub retry_after: Option<Duration>,
    pub requests: Option<Remaining>,
    pub tokens: Option<Remaining>,
}

/// How much of a rate limit is left, and how soon it is whole again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remaining {
    pub count: u64,
    pub reset: Duration,
}
