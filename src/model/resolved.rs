//! A model with every gap filled, and one attempt to get a reply from it.

use std::{
    cell::LazyCell,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    Backend, OnDelta,
    endpoint::Endpoint,
    handle::{Classifier, Description},
    http::HttpAttempt,
    inspect::Inspector,
    keys::{Credentials, Key},
    lessons::{Lesson, Lessons},
    ollama,
    resolve::{self, Env},
};
use crate::{
    types::{ApiMode, Delta, ModelConfig, Prompt, Quota, Reply, Secret, Tokens, clip},
    wire::{self, CallFilter, Dialect, ErrorResponse, Fault, FaultClass, read_text_calls},
};

const DEFAULT_WINDOW: u64 = 128_000;
/// Long enough for the longest reply of a slow model. `idle_timeout` finds a dead one sooner.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60 * 60);
pub(super) const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(120);
pub(super) const MESSAGE_CHARS: usize = 2000;
/// A shorter key is a placeholder, and removing it would mangle ordinary words.
const SHORTEST_SECRET: usize = 4;

pub struct Resolved {
    pub config: ModelConfig,
    /// For messages and metrics.
    pub label: Arc<str>,
    /// Models with the same identity share their rate limits and their circuit breaker.
    pub identity: Arc<str>,
    pub window: u64,
    pub credentials: Credentials,
    pub(super) transport: Transport,
    pub(super) classifier: Option<Arc<Classifier>>,
    pub(super) inspectors: Vec<Arc<Inspector>>,
}

pub(super) enum Transport {
    Http(Arc<Endpoint>),
    InProcess(Arc<dyn Backend>),
}

/// What one attempt brought back.
pub struct Attempt {
    pub result: Result<Reply, Fault>,
    /// The rate headers, and when they came.
    pub quota: Option<(Quota, Instant)>,
    /// Set if the request was refused for something that can be sent another way.
    pub lesson: Option<Lesson>,
}

impl Attempt {
    pub fn retry_after(&self) -> Option<Duration> {
        self.quota.and_then(|(quota, _)| quota.retry_after)
    }
}

impl Resolved {
    pub(super) fn new(description: &Description, env: Env<'_>) -> Result<Self, String> {
        let Description { config, backend, classifier, hooks, .. } = description;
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
            (identity, Transport::Http(Arc::new(endpoint)), credentials)
        };
        let (config, label, identity) = (config.clone(), label.into(), identity.into());
        let (classifier, inspectors) = (classifier.clone(), hooks.inspectors.clone());
        Ok(Self { config, label, identity, window, credentials, transport, classifier, inspectors })
    }

    pub fn needs_max_tokens(&self) -> bool {
        self.endpoint().is_some_and(|endpoint| wire::protocol(endpoint.mode).needs_max_tokens())
    }

    pub fn is_asked_to_think(&self) -> bool {
        self.config.reasoning_effort.as_deref().is_some_and(|effort| effort != "none")
    }

    /// What is known of the model before it has refused anything.
    pub fn known(&self) -> Lessons {
        Lessons::new(self.endpoint().map(|endpoint| endpoint.dialect).unwrap_or_default())
    }

    /// Whether two descriptions of one model write their requests alike, and so meet the same
    /// refusals.
    pub fn asks_like(&self, other: &Self) -> bool {
        let (one, other) = (&self.config, &other.config);
        (&one.provider, one.api_mode, &one.reasoning_effort, &one.extra_body)
            == (&other.provider, other.api_mode, &other.reasoning_effort, &other.extra_body)
    }

    pub(super) fn is_on_ollama(&self) -> bool {
        self.endpoint().is_some_and(|endpoint| endpoint.is_ollama)
    }

    pub fn host(&self) -> Option<&str> {
        self.endpoint()?.host()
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

    /// One attempt, with no retry.
    pub async fn attempt(
        &self,
        mut prompt: Prompt<'_>,
        key: Option<&Key>,
        lessons: &Lessons,
        on_delta: OnDelta<'_>,
    ) -> Attempt {
        prompt.temperature = prompt.temperature.or(self.config.temperature);
        let adapted = lessons.adapt(prompt, self.config.tool_calling);
        let filter = (adapted.has_calls_in_text() && !prompt.tools.is_empty())
            .then(|| Mutex::new(CallFilter::default()));
        let show = |text: String| _ = (!text.is_empty()).then(|| on_delta(Delta::Text(&text)));
        let without_calls = |delta: Delta<'_>| match (delta, &filter) {
            (Delta::Text(piece), Some(filter)) => show(filter.lock().pass(piece)),
            _ => on_delta(delta),
        };
        let (mut attempt, error) =
            self.send(adapted.prompt(prompt), key, lessons.dialect, &without_calls).await;
        match (&mut attempt.result, &filter, error) {
            (Ok(reply), Some(filter), _) => {
                show(filter.lock().flush());
                read_text_calls(reply);
            }
            (Err(fault), _, Some(error)) if may_teach(&error, fault) => {
                attempt.lesson = self.lesson(prompt, lessons, &error);
            }
            _ => {}
        }
        attempt
    }

    /// Also returns the error that the server sent, if it sent one.
    async fn send(
        &self,
        prompt: Prompt<'_>,
        key: Option<&Key>,
        dialect: Dialect,
        on_delta: OnDelta<'_>,
    ) -> (Attempt, Option<ErrorResponse>) {
        let endpoint = match &self.transport {
            Transport::Http(endpoint) => endpoint,
            Transport::InProcess(backend) => {
                let limit = self.config.timeout.unwrap_or(Duration::MAX);
                let result = timeout(limit, backend.complete(prompt, on_delta)).await;
                let result = result.unwrap_or_else(|_| timed_out(limit));
                return (Attempt { result, quota: None, lesson: None }, None);
            }
        };
        let mut exchange = HttpAttempt {
            endpoint,
            key,
            dialect,
            classifier: self.classifier.as_deref(),
            idle_timeout: self.config.idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT),
            quota: None,
            error: None,
            recording: (!self.inspectors.is_empty()).then(Box::default),
        };
        let limit = self.config.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let result = timeout(limit, pin!(exchange.run(prompt, on_delta))).await;
        let result = result.unwrap_or_else(|_| timed_out(limit));
        let HttpAttempt { mut quota, error, recording, .. } = exchange;
        let shown = recording.map(|it| it.show(&self.inspectors, |text| self.scrub(text, key)));
        if let Some(Err(fault)) = shown {
            let may_have_cost = result.as_ref().err().is_none_or(Fault::may_have_cost);
            let result = Err(if may_have_cost { fault.billed() } else { fault });
            return (Attempt { result, quota, lesson: None }, None);
        }
        let result = result.and_then(|mut reply| {
            if endpoint.is_ollama {
                ollama::check_count(&prompt, &reply)?;
            }
            if let (ApiMode::AnthropicMessages, Some((quota, _)), Some(tokens)) =
                (endpoint.mode, &mut quota, reply.tokens)
            {
                allow_for_cache_reads(quota, tokens);
            }
            // Other servers state a cost too, in units of their own.
            reply.cost = reply.cost.filter(|_| self.provider() == "openrouter");
            Ok(reply)
        });
        let result = result.map_err(|mut fault| {
            fault.message = clip(&self.scrub(fault.message, key), MESSAGE_CHARS).into_owned();
            fault
        });
        (Attempt { result, quota, lesson: None }, error)
    }

    /// A lesson counts only if it would have changed the request that was refused.
    pub(super) fn lesson(
        &self,
        prompt: Prompt<'_>,
        sent: &Lessons,
        error: &ErrorResponse,
    ) -> Option<Lesson> {
        let endpoint = self.endpoint()?;
        let encode = |lessons: &Lessons| {
            let adapted = lessons.adapt(prompt, self.config.tool_calling);
            let (url, body) = endpoint.encode(adapted.prompt(prompt), lessons.dialect);
            (url, body.to_vec())
        };
        let refused = LazyCell::new(|| encode(sent));
        sent.suggested_by(error.message(), &prompt).into_iter().find(|lesson| {
            let mut better = sent.clone();
            better.learn(lesson);
            encode(&better) != *refused
        })
    }

    /// Providers quote the keys that they refuse.
    pub(super) fn scrub(&self, mut text: String, key: Option<&Key>) -> String {
        let secrets = self.secrets().chain(key.into_iter().flat_map(Key::secrets));
        let mut secrets: Vec<_> = secrets.map(Secret::expose).collect();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        for secret in secrets.into_iter().filter(|secret| secret.len() >= SHORTEST_SECRET) {
            // JSON may escape a slash.
            text = text.replace(secret, "[key]").replace(&secret.replace('/', "\\/"), "[key]");
        }
        text
    }

    pub(super) fn endpoint(&self) -> Option<&Endpoint> {
        match &self.transport {
            Transport::Http(endpoint) => Some(endpoint),
            Transport::InProcess(_) => None,
        }
    }
}

fn timed_out(limit: Duration) -> Result<Reply, Fault> {
    Err(Fault::new(FaultClass::Transient, format!("timed out after {limit:?} (`timeout`)"))
        .billed())
}

/// Some servers answer what they do not support with a 403 or a 500.
pub(super) fn may_teach(error: &ErrorResponse, fault: &Fault) -> bool {
    use FaultClass::{Rejected, StaleReasoning, Transient, Unauthorized};
    matches!(fault.class, Rejected | StaleReasoning | Transient | Unauthorized)
        && !wire::is_safety_stop(error)
}

/// Anthropic's limits leave out what is read from the cache, and the limiter counts whole prompts.
fn allow_for_cache_reads(quota: &mut Quota, tokens: Tokens) {
    if let Some(left) = &mut quota.tokens {
        let counted = tokens.total().saturating_sub(tokens.cached).max(1);
        left.count = left.count.saturating_mul(tokens.total()) / counted;
    }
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
