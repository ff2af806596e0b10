//! What naming a provider supplies: its URL, its API mode and its usual variables.

use crate::types::ApiMode::{self, AnthropicMessages, BedrockConverse, ChatCompletions};

/// The variables in which presets look for a key.
pub const KEY_VARIABLES: &[&str] = &[
    "OPENAI_API_KEY",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "OPENROUTER_API_KEY",
    "DEEPSEEK_API_KEY",
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "AZURE_OPENAI_API_KEY",
    "AZURE_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "BEDROCK_API_KEY",
    "OLLAMA_API_KEY",
    "VLLM_API_KEY",
    "LLAMACPP_API_KEY",
];

pub struct Preset {
    pub name: &'static str,
    pub mode: ApiMode,
    pub home: Home,
    /// Added to a URL that has no path.
    pub path: &'static str,
    /// Tried in order, before `NAME_API_KEY`.
    keys: &'static [&'static str],
    /// Tried in order, before `NAME_BASE_URL`.
    urls: &'static [&'static str],
}

/// Where a provider is, unless the user says otherwise.
pub enum Home {
    /// A public service, which needs a key.
    Hosted(&'static str),
    /// The user's own server.
    Own(&'static str),
    /// Each customer has a URL, and needs a key.
    PerCustomer,
    /// The URL follows from an AWS region.
    AwsRegion,
}

const fn chat(name: &'static str, home: Home, path: &'static str) -> Preset {
    Preset { name, mode: ChatCompletions, home, path, keys: &[], urls: &[] }
}

static PRESETS: [Preset; 10] = [
    chat("openai", Home::Hosted("https://api.openai.com"), "/v1"),
    Preset {
        mode: AnthropicMessages,
        keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
        ..chat("anthropic", Home::Hosted("https://api.anthropic.com"), "")
    },
    chat("openrouter", Home::Hosted("https://openrouter.ai"), "/api/v1"),
    chat("deepseek", Home::Hosted("https://api.deepseek.com"), ""),
    Preset {
        keys: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        ..chat(
            "gemini",
            Home::Hosted("https://generativelanguage.googleapis.com"),
            "/v1beta/openai",
        )
    },
    Preset {
        keys: &["AZURE_OPENAI_API_KEY"],
        urls: &["AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_BASE_URL"],
        ..chat("azure", Home::PerCustomer, "/openai/v1")
    },
    Preset {
        mode: BedrockConverse,
        keys: &["AWS_BEARER_TOKEN_BEDROCK"],
        urls: &["AWS_ENDPOINT_URL_BEDROCK_RUNTIME"],
        ..chat("bedrock", Home::AwsRegion, "")
    },
    Preset {
        urls: &["OLLAMA_BASE_URL", "OLLAMA_HOST"],
        ..chat("ollama", Home::Own("http://127.0.0.1:11434"), "/v1")
    },
    chat("vllm", Home::Own("http://127.0.0.1:8000"), "/v1"),
    chat("llamacpp", Home::Own("http://127.0.0.1:8080"), "/v1"),
];

impl Preset {
    pub fn named(name: &str) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.name == name)
    }

    pub fn key_variables(&self) -> Vec<String> {
        self.variables(self.keys, "API_KEY")
    }

    pub fn url_variables(&self) -> Vec<String> {
        self.variables(self.urls, "BASE_URL")
    }

    pub fn model_variables(&self) -> Vec<String> {
        self.variables(&[], "MODEL")
    }

    fn variables(&self, usual: &[&str], suffix: &str) -> Vec<String> {
        let regular = format!("{}_{suffix}", self.name.to_ascii_uppercase());
        usual.iter().map(ToString::to_string).chain([regular]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::ModelConfig;

    #[test]
    fn every_provider_has_a_preset_whose_keys_are_hidden_from_commands() {
        for name in ModelConfig::PROVIDERS.into_iter().filter(|name| *name != "local") {
            for variable in Preset::named(name).unwrap().key_variables() {
                assert!(KEY_VARIABLES.contains(&variable.as_str()), "{variable}");
            }
        }
    }
}
