//! A model with every gap filled, and one attempt to get a reply from it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    Backend, OnDelta,
    endpoint::Endpoint,
    handle::Classifier,
    http::Exchange,
    keys::{Credentials, Key},
    resolve::{self, Env},
};
use crate::{
    types::{
        ApiMode, Delta, Message, ModelConfig, Prompt, Quota, Reply, Secret, ToolCalling, clip,
    },
    wire::{CallFilter, Dialect, Fault, FaultClass, TextPrompt, read_text_calls},
};

const DEFAULT_WINDOW: u64 = 128_000;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const MESSAGE_CHARS: usize = 2000;
/// A shorter key is a placeholder, and removing it would mangle ordinary words.
const SHORTEST_SECRET: usize = 4;

pub struct Resolved {
    pub config: ModelConfig,
    /// For messages and metrics.
    pub label: Arc<str>,
    /// Models with the same identity share their limits and their health.
    pub identity: Arc<str>,
    pub window: u64,
    pub credentials: Credentials,
    transport: Transport,
    classifier: Option<Arc<Classifier>>,
}

enum Transport {
    Http(Box<Endpoint>),
    InProcess(Arc<dyn Backend>),
}

/// What one attempt brought back.
pub struct Attempt {
    pub result: Result<Reply, Fault>,
    /// The rate headers, and when they came.
    pub quota: Option<(Quota, Instant)>,
    /// Set if the request was refused for something that another dialect sends differently.
    pub better_dialect: Option<Dialect>,
}

impl Attempt {
    pub fn retry_after(&self) -> Option<Duration> {
        self.quota.and_then(|(quota, _)| quota.retry_after)
    }
}

impl Resolved {
    pub(super) fn new(
        config: &ModelConfig,
        backend: Option<&Arc<dyn Backend>>,
        classifier: Option<Arc<Classifier>>,
        env: Env<'_>,
    ) -> Result<Self, String> {
        resolve::check_numbers(config)?;
        let mut window = config.context_window.unwrap_or(DEFAULT_WINDOW);
        let mut label = config.label();
        let (identity, transport, credentials) = if let Some(backend) = backend {
            let identity = format!("{:p}", Arc::as_ptr(backend).cast::<()>());
            (identity, Transport::InProcess(Arc::clone(backend)), Credentials::default())
        } else if config.is_local() {
            let (backend, own_window) = local(config.model.as_deref())?;
            window = config.context_window.unwrap_or(own_window);
            (label.clone(), Transport::InProcess(backend), Credentials::default())
        } else {
            let (endpoint, credentials) = resolve::endpoint(config, env)?;
            label.clone_from(&endpoint.name);
            let identity = format!("{} {label}", endpoint.address.trim_end_matches("/v1"));
            (identity, Transport::Http(Box::new(endpoint)), credentials)
        };
        let (config, label, identity) = (config.clone(), label.into(), identity.into());
        Ok(Self { config, label, identity, window, credentials, transport, classifier })
    }

    pub fn needs_max_tokens(&self) -> bool {
        self.endpoint().is_some_and(|endpoint| endpoint.protocol().needs_max_tokens())
    }

    /// The provider's name, else the protocol's.
    pub fn provider(&self) -> &str {
        let protocol = || self.endpoint().map_or("in_process", |endpoint| endpoint.mode.name());
        self.config.provider.as_deref().unwrap_or_else(protocol)
    }

    /// Its server's URL, fit to show. `None` for a model in this process.
    pub fn address(&self) -> Option<&str> {
        self.endpoint().map(|endpoint| endpoint.address.as_str())
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let keys = self.credentials.keys.iter().flat_map(Key::secrets);
        keys.chain(self.endpoint().into_iter().flat_map(|endpoint| &endpoint.secrets))
    }

    /// One attempt, with no retry. `learnt` holds the quirks that refusals have shown.
    pub async fn attempt(
        &self,
        mut prompt: Prompt<'_>,
        key: Option<&Key>,
        learnt: Dialect,
        on_delta: OnDelta<'_>,
    ) -> Attempt {
        prompt.temperature = prompt.temperature.or(self.config.temperature);
        if !self.calls_in_text(&prompt) {
            return self.send(prompt, key, learnt, on_delta).await;
        }
        let (text, filter) = (TextPrompt::new(&prompt), Mutex::new(CallFilter::default()));
        let show = |text: String| _ = (!text.is_empty()).then(|| on_delta(Delta::Text(&text)));
        let without_calls = |delta: Delta<'_>| match delta {
            Delta::Text(piece) if !prompt.tools.is_empty() => show(filter.lock().pass(piece)),
            other => on_delta(other),
        };
        let mut attempt =
            Box::pin(self.send(text.prompt(prompt), key, learnt, &without_calls)).await;
        if let (Ok(reply), false) = (&mut attempt.result, prompt.tools.is_empty()) {
            show(filter.lock().flush());
            read_text_calls(reply);
        }
        attempt
    }

    fn calls_in_text(&self, prompt: &Prompt<'_>) -> bool {
        // Bedrock refuses calls in a history unless tools are listed.
        let orphaned_on_bedrock = prompt.tools.is_empty()
            && self.endpoint().is_some_and(|endpoint| endpoint.mode == ApiMode::BedrockConverse)
            && prompt.messages.iter().any(|message| matches!(message, Message::Tool(_)));
        self.config.tool_calling == ToolCalling::Text || orphaned_on_bedrock
    }

    async fn send(
        &self,
        prompt: Prompt<'_>,
        key: Option<&Key>,
        learnt: Dialect,
        on_delta: OnDelta<'_>,
    ) -> Attempt {
        let endpoint = match &self.transport {
            Transport::Http(endpoint) => endpoint,
            Transport::InProcess(backend) => {
                let limit = self.config.timeout.unwrap_or(Duration::MAX);
                let result = within(limit, backend.complete(prompt, on_delta)).await;
                return Attempt { result, quota: None, better_dialect: None };
            }
        };
        let dialect = endpoint.dialect.union(learnt);
        let mut exchange = Exchange {
            endpoint,
            key,
            dialect,
            classifier: self.classifier.as_deref(),
            idle_timeout: self.config.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
            quota: None,
        };
        let limit = self.config.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let result = within(limit, exchange.run(prompt, on_delta)).await;
        let result = result.map_err(|fault| self.scrub(fault, key));
        let better_dialect = result
            .as_ref()
            .err()
            .and_then(|fault| better_dialect(endpoint, prompt, dialect, fault));
        Attempt { result, quota: exchange.quota, better_dialect }
    }

    /// Providers quote the keys that they refuse.
    fn scrub(&self, mut fault: Fault, key: Option<&Key>) -> Fault {
        let secrets = self.secrets().chain(key.into_iter().flat_map(Key::secrets));
        let mut secrets: Vec<_> = secrets.map(Secret::expose).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
            fault.message = fault.message.replace(secret, "[key]");
        }
        fault.message = clip(&fault.message, MESSAGE_CHARS).into_owned();
        fault
    }

    fn endpoint(&self) -> Option<&Endpoint> {
        match &self.transport {
            Transport::Http(endpoint) => Some(endpoint),
            Transport::InProcess(_) => None,
        }
    }
}

async fn within(
    limit: Duration,
    work: impl Future<Output = Result<Reply, Fault>>,
) -> Result<Reply, Fault> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Fault::new(FaultClass::Transient, format!("timed out after {limit:?} (`timeout`)"))
            .billed())
    })
}

/// A quirk counts only if it would have changed the request that was refused.
fn better_dialect(
    endpoint: &Endpoint,
    prompt: Prompt<'_>,
    sent: Dialect,
    fault: &Fault,
) -> Option<Dialect> {
    use FaultClass::{Rejected, StaleReasoning, Transient};
    let revealed = Dialect::revealed_by(&fault.message);
    let better = sent.union(revealed);
    let helps = matches!(fault.class, Rejected | StaleReasoning | Transient)
        && better != sent
        && endpoint.encode(prompt, better) != endpoint.encode(prompt, sent);
    helps.then_some(revealed)
}

#[cfg(feature = "local")]
fn local(name: Option<&str>) -> Result<(Arc<dyn Backend>, u64), String> {
    Ok((super::local::backend(name), super::local::context_window(name)))
}

#[cfg(not(feature = "local"))]
fn local(_: Option<&str>) -> Result<(Arc<dyn Backend>, u64), String> {
    Err("this build has no embedded model; name another as `PROVIDER/NAME`, or build with the \
         `local` feature"
        .into())
}
