//! The `models` block, and the names by which the rest of a file refers to it.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::variables;
use crate::{
    types::{ApiMode, ModelConfig, Money, Price, RateLimit, Secret, ToolCalling},
    workflow::{
        Deferred, ModelDef, grammar,
        suggest::{advice, excerpt, guess},
        yaml::{Cursor, Mistakes, Section, Site},
    },
};

pub const DEFAULT: &str = "default";

const API_MODES: &[(&str, ApiMode)] = &[
    ("chat_completions", ApiMode::ChatCompletions),
    ("codex_responses", ApiMode::CodexResponses),
    ("anthropic_messages", ApiMode::AnthropicMessages),
    ("bedrock_converse", ApiMode::BedrockConverse),
];
const TOOL_CALLING: &[(&str, ToolCalling)] =
    &[("native", ToolCalling::Native), ("text", ToolCalling::Text)];

/// The models of one file.
#[derive(Default)]
pub struct Models {
    pub definitions: IndexMap<String, Deferred<ModelDef>>,
    facts: IndexMap<String, Facts>,
}

struct Facts {
    site: Site,
    has_price: bool,
    fallback: Vec<(String, Site)>,
}

/// Models by name, each with the first place that names it.
pub type Names = IndexMap<String, Site>;

/// What a file asks of its models, less what it has answered itself. The files that use it may
/// answer the rest.
#[derive(Clone, Default)]
pub struct Demand {
    /// Every model that is named.
    pub named: Names,
    /// Those that a run can reach.
    pub used: Names,
    unpriced: Names,
}

impl Models {
    pub fn read(at: Cursor<'_>) -> Self {
        let mut models = Self::default();
        for entry in at.declarations() {
            let read = variables::settings(entry, model);
            let (mut deferred, preview) =
                read.unwrap_or_else(|| (Deferred::ready(ModelDef::default()), ModelDef::default()));
            let secrets = ["api_key", "headers"].into_iter().filter_map(|key| entry.node.get(key));
            deferred.secret_variables = secrets.flat_map(variables::names_in).collect();
            let provider = entry.node.get("provider").unwrap_or(entry.node).text();
            let may_be_free = provider.is_some_and(|name| is_free(name) || name.starts_with("${"));
            let site = entry.node.get("fallback").map_or(entry, |list| entry.at(list)).site();
            let facts = Facts {
                site: entry.key().site(),
                has_price: may_be_free || entry.node.get("price").is_some(),
                fallback: preview.fallback.into_iter().map(|name| (name, site.clone())).collect(),
            };
            models.facts.insert(entry.name().into(), facts);
            models.definitions.insert(entry.name().into(), deferred);
        }
        models
    }

    /// What remains of `demand`, and of these models' fallbacks, once these have answered it.
    pub fn answer(&self, mut demand: Demand) -> Demand {
        let fallbacks = self.facts.values().flat_map(|facts| facts.fallback.iter().cloned());
        demand.named.extend(fallbacks);
        demand.named.retain(|name, _| !self.facts.contains_key(name));
        let mut waiting: Vec<_> = demand.used.drain(..).collect();
        let mut seen = HashSet::new();
        while let Some((name, site)) = waiting.pop() {
            match self.facts.get(&name) {
                None => drop(demand.used.insert(name, site)),
                Some(facts) if seen.insert(name.clone()) => {
                    waiting.extend(facts.fallback.iter().cloned());
                    demand.unpriced.extend((!facts.has_price).then(|| (name, facts.site.clone())));
                }
                Some(_) => {}
            }
        }
        demand
    }
}

impl Demand {
    pub fn absorb(&mut self, other: &Self) {
        self.named.extend(other.named.clone());
        self.used.extend(other.used.clone());
        self.unpriced.extend(other.unpriced.clone());
    }

    /// Notes each name that no file defines and that is not `provider/name`.
    pub fn check_names<'k>(
        &self,
        known: impl Iterator<Item = &'k str> + Clone,
        mistakes: &Mistakes,
    ) {
        for (name, site) in self.named.iter().take_while(|_| !mistakes.is_full()) {
            let provider = provider_of(name);
            if name == DEFAULT || ModelConfig::PROVIDERS.contains(&provider) {
                continue;
            }
            let help = if name.contains('/') {
                format!("`{provider}` is no provider: {}", advice(provider, ModelConfig::PROVIDERS))
            } else {
                guess(name, known.clone())
                    .unwrap_or_else(|| "define it under `models`, or write `provider/name`".into())
            };
            mistakes.add(site.mistake(format!("there is no model `{}`", excerpt(name)), help));
        }
    }

    /// Notes each model in use whose cost a dollar cap could not count.
    pub fn check_prices(&self, mistakes: &Mistakes) {
        let short = self.used.iter().filter(|(name, _)| {
            ModelConfig::PROVIDERS.contains(&provider_of(name)) && !is_free(name)
        });
        for (name, site) in self.unpriced.iter().chain(short) {
            mistakes.add(site.mistake(
                format!("the budget has a `cost_usd`, but the model `{name}` has no `price`"),
                "give it `price: {input: 3, output: 15}` under `models`, in dollars per million tokens",
            ));
        }
    }
}

/// Reads a model's name and adds it to `names`.
pub fn reference(at: Cursor<'_>, names: &mut Names) -> Option<String> {
    let name = at.string()?;
    names.entry(name.clone()).or_insert_with(|| at.site());
    Some(name)
}

pub fn rate_limit(at: Cursor<'_>) -> RateLimit {
    let limit = at.section(grammar::RATE_LIMIT);
    RateLimit {
        rpm: limit.read("rpm", |at| at.number(0.001..=f64::INFINITY)),
        tpm: limit.read("tpm", |at| at.count(1)),
        concurrency: limit.read("concurrency", |at| at.count(1)),
    }
}

pub fn url(at: Cursor<'_>) -> Option<String> {
    let text = at.text()?.trim();
    match url::Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Some(text.into()),
        _ => at.expected("a URL", "begin it with `http://` or `https://`"),
    }
}

pub fn headers<C: FromIterator<(String, Secret)>>(at: Cursor<'_>) -> C {
    let header = |entry: Cursor<'_>| {
        check_header_name(entry);
        Some((entry.name().into(), Secret::new(entry.text()?.trim())))
    };
    at.entries().filter_map(header).collect()
}

pub fn check_header_name(entry: Cursor<'_>) {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c);
    if entry.name().is_empty() || !entry.name().chars().all(is_legal) {
        entry.key().complain("this cannot be a header's name", "use letters, digits and `-`");
    }
}

fn provider_of(name: &str) -> &str {
    name.split_once('/').map_or(name, |(provider, _)| provider)
}

fn is_free(name: &str) -> bool {
    provider_of(name) == "local"
}

fn model(at: Cursor<'_>) -> Option<ModelDef> {
    if let Some(short) = at.node.text() {
        if !ModelConfig::PROVIDERS.contains(&provider_of(short)) {
            let advice = advice(provider_of(short), ModelConfig::PROVIDERS);
            return at.expected("`provider/name` or a map", &format!("for the provider, {advice}"));
        }
        return Some(ModelDef { config: ModelConfig::from_short(short), fallback: Vec::new() });
    }
    let model = at.section(grammar::MODEL);
    if !model.has("provider") && !model.has("base_url") {
        model.lacks::<()>("a `provider` or a `base_url`", "add one, such as `provider: openai`");
    }
    let fallback = model.read_or_default("fallback", Cursor::strings);
    Some(ModelDef { config: config(&model), fallback })
}

fn config(model: &Section<'_>) -> ModelConfig {
    let keys = model.read_or_default("api_key", Cursor::strings);
    let providers = ModelConfig::PROVIDERS.map(|name| (name, name));
    ModelConfig {
        model: model.read("model", Cursor::string),
        provider: model.read("provider", |at| at.choice(&providers)).map(Into::into),
        base_url: model.read("base_url", url),
        api_mode: model.read("api_mode", |at| at.choice(API_MODES)),
        api_keys: keys
            .iter()
            .map(|key| key.trim())
            .filter(|key| !key.is_empty())
            .map(Secret::new)
            .collect(),
        api_key_command: model.read("api_key_command", argv).unwrap_or_default(),
        context_window: model.read("context_window", |at| at.count(1)),
        max_tokens: model.read("max_tokens", |at| at.count(1)),
        temperature: model.read("temperature", |at| at.number(0.0..=f64::INFINITY)),
        reasoning_effort: model.read("reasoning_effort", Cursor::string),
        headers: model.read_or_default("headers", headers),
        extra_body: model.read_or_default("extra_body", super::json_map),
        price: model.read("price", price),
        rate_limit: model.read_or_default("rate_limit", rate_limit),
        retries: model.read("retries", |at| at.count(0)),
        timeout: model.read("timeout", Cursor::duration),
        idle_timeout: model.read("idle_timeout", Cursor::duration),
        tool_calling: model.read("tool_calling", |at| at.choice(TOOL_CALLING)).unwrap_or_default(),
    }
}

fn argv(at: Cursor<'_>) -> Option<Vec<String>> {
    if at.node.text().is_some_and(|line| line.contains(' ')) {
        return at.expected("a list", "write the program and its arguments: [pass, show, my-key]");
    }
    Some(at.strings())
}

pub fn dollars(at: Cursor<'_>) -> Option<Money> {
    Money::from_dollars(at.number(0.0..=f64::INFINITY)?)
}

fn price(at: Cursor<'_>) -> Option<Price> {
    let price = at.section(grammar::PRICE);
    let [input, output] = ["input", "output"].map(|key| price.require(key).and_then(dollars));
    let [cached_input, cache_write] =
        ["cached_input", "cache_write"].map(|key| price.read(key, dollars));
    Some(Price { input: input?, output: output?, cached_input, cache_write })
}
