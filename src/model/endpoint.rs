//! A model's server: where a request goes and what it carries.

use std::{borrow::Cow, sync::OnceLock, time::SystemTime};

use bytes::Bytes;
use reqwest::{
    Method,
    header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue},
};
use serde_json::{Map, Value};
use url::Url;

use super::{
    buffer::Buffer,
    keys::{Key, is_secret_name},
    ollama,
    proxy::proxy_for,
};
use crate::{
    types::{ApiMode, ModelConfig, Prompt, Secret},
    wire::{self, Dialect, Fault, FaultClass, Protocol, Quirk, Request, Signable},
};

/// How every JSON Web Token begins.
const JWT_PREFIX: &str = "eyJ";

pub struct Endpoint {
    pub name: String,
    pub mode: ApiMode,
    /// The URL without its password, query or final slash, fit to show.
    pub address: String,
    pub dialect: Dialect,
    pub is_ollama: bool,
    /// It has no proxy, and no password in its URL.
    pub is_direct: bool,
    /// Keys in the URL and in the user's headers.
    pub secrets: Vec<Secret>,
    /// For its own mode, and for Responses.
    issuers: [String; 2],
    url: Url,
    /// Where the first request went, to spare parsing the path again.
    first_url: OnceLock<(Dialect, Url)>,
    region: Option<String>,
    is_azure: bool,
    headers: HeaderMap,
    reasoning_effort: Option<String>,
    extra_body: Map<String, Value>,
}

impl Endpoint {
    pub fn new(
        config: &ModelConfig,
        url: Url,
        name: String,
        mode: ApiMode,
        region: Option<String>,
        headers: HeaderMap,
    ) -> Self {
        let host = url.host_str().unwrap_or_default();
        let address = url.origin().ascii_serialization() + url.path().trim_end_matches('/');
        let provider = config.provider.as_deref();
        // A proxy in front of OpenRouter passes its habits on.
        let origin = if provider == Some("openrouter") { "openrouter.ai" } else { host };
        let mut dialect = Dialect::of(origin, &name);
        if mode == ApiMode::BedrockConverse {
            dialect = dialect.with(Quirk::CallsNeedTools);
        }
        if config.extra_body.get("stream") == Some(&Value::Bool(false)) {
            dialect = dialect.with(Quirk::NoStream);
        }
        let server = address.trim_end_matches("/v1");
        Self {
            issuers: [mode, ApiMode::CodexResponses]
                .map(|it| format!("{} {server} {name}", it.name())),
            is_ollama: provider == Some("ollama") || url.port() == Some(ollama::PORT),
            secrets: secrets_in(config, &url),
            is_azure: provider == Some("azure") || host.ends_with(".azure.com"),
            is_direct: proxy_for(&url).is_none() && !url.authority().contains('@'),
            reasoning_effort: config.reasoning_effort.clone(),
            extra_body: config.extra_body.clone(),
            name,
            mode,
            address,
            dialect,
            url,
            first_url: OnceLock::new(),
            region,
            headers,
        }
    }

    pub fn protocol(&self, dialect: Dialect) -> &'static dyn Protocol {
        wire::protocol(self.mode_in(dialect))
    }

    /// Tags reasoning, so that it is replayed only to the server that issued it.
    pub fn issuer(&self, dialect: Dialect) -> &str {
        &self.issuers[usize::from(self.has_moved(dialect))]
    }

    pub fn host(&self) -> Option<&str> {
        self.url.host_str()
    }

    /// Words that name the proxy on the way, if there is one.
    pub fn route(&self) -> String {
        proxy_for(&self.url).map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default()
    }

    pub fn url_in(&self, dialect: Dialect) -> Url {
        let mut url = self.url.clone();
        let base = self.url.path().trim_end_matches('/');
        url.set_path(&self.protocol(dialect).path(base, &self.name, dialect));
        url
    }

    fn has_moved(&self, dialect: Dialect) -> bool {
        self.mode == ApiMode::ChatCompletions && dialect.has(Quirk::ResponsesOnly)
    }

    /// The mode that a request is written in.
    pub fn mode_in(&self, dialect: Dialect) -> ApiMode {
        if self.has_moved(dialect) { ApiMode::CodexResponses } else { self.mode }
    }

    pub fn base_url(&self) -> &Url {
        &self.url
    }

    /// Whether both send the same headers to the same URL.
    pub fn is_reached_like(&self, other: &Self) -> bool {
        self.url == other.url && self.headers == other.headers
    }

    /// The URL and the body of a request.
    pub fn encode(&self, prompt: Prompt<'_>, dialect: Dialect) -> (Cow<'_, Url>, Buffer) {
        let url = match self.first_url.get_or_init(|| (dialect, self.url_in(dialect))) {
            (first, url) if *first == dialect => Cow::Borrowed(url),
            _ => Cow::Owned(self.url_in(dialect)),
        };
        let request = Request {
            prompt,
            model: &self.name,
            issuer: self.issuer(dialect),
            dialect,
            reasoning_effort: self.reasoning_effort.as_deref(),
            extra_body: &self.extra_body,
        };
        let mut body = Buffer::take();
        request.encode(self.protocol(dialect), &mut body);
        (url, body)
    }

    pub fn request(
        &self,
        client: &reqwest::Client,
        (url, body): (Cow<'_, Url>, Buffer),
        key: Option<&Key>,
    ) -> Result<reqwest::RequestBuilder, Fault> {
        let headers = self.headers(&url, &body, key)?;
        let request = client.request(Method::POST, url.into_owned());
        Ok(request.headers(headers).body(Bytes::from_owner(body)))
    }

    pub fn headers(&self, url: &Url, body: &[u8], key: Option<&Key>) -> Result<HeaderMap, Fault> {
        let mut headers = HeaderMap::with_capacity(8);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in wire::protocol(self.mode).headers() {
            headers.insert(HeaderName::from_static(name), HeaderValue::from_static(value));
        }
        for (name, value) in
            key.map(|key| self.authorize(key, url, body)).transpose()?.unwrap_or_default()
        {
            let mut value = HeaderValue::try_from(value).map_err(|_| {
                Fault::new(FaultClass::Unauthorized, "the key cannot be sent in a header")
            })?;
            value.set_sensitive(true);
            headers.insert(HeaderName::from_static(name), value);
        }
        for (name, value) in &self.headers {
            headers.insert(name, value.clone());
        }
        Ok(headers)
    }

    fn authorize(
        &self,
        key: &Key,
        url: &Url,
        body: &[u8],
    ) -> Result<Vec<(&'static str, String)>, Fault> {
        let bearer = |key: &Secret| ("authorization", format!("Bearer {}", key.expose()));
        Ok(match key {
            Key::Api(key) if self.mode == ApiMode::AnthropicMessages => {
                vec![("x-api-key", key.expose().into())]
            }
            // Azure's older routes take a key only in `api-key`, and a token only as a bearer.
            Key::Api(key) if self.is_azure && !key.expose().starts_with(JWT_PREFIX) => {
                vec![("api-key", key.expose().into()), bearer(key)]
            }
            Key::Api(key) | Key::Bearer(key) => vec![bearer(key)],
            Key::Aws(credentials) => {
                let region = self.region.as_deref().ok_or_else(|| {
                    Fault::new(FaultClass::Unauthorized, "signing needs a region: set AWS_REGION")
                })?;
                credentials.sign(&Signable { url, region, body, time: SystemTime::now() })
            }
        })
    }
}

fn secrets_in(config: &ModelConfig, url: &Url) -> Vec<Secret> {
    let headers = config.headers.iter().filter(|(name, _)| is_secret_name(name));
    let headers = headers.map(|(name, value)| without_scheme(name, value.expose().trim()));
    let query = url.query_pairs().filter(|(name, _)| is_secret_name(name));
    let query = query.map(|(_, value)| Secret::new(value));
    headers
        .chain(url.password())
        .filter(|it| !it.is_empty())
        .map(Secret::new)
        .chain(query)
        .collect()
}

/// A server quotes the key that it refuses, and not the `Bearer` or `Api-Key` before it.
fn without_scheme<'a>(header: &str, value: &'a str) -> &'a str {
    let names_a_scheme = header.to_ascii_lowercase().ends_with("authorization");
    let key = value.split_once(' ').filter(|(scheme, _)| names_a_scheme || *scheme == "Bearer");
    key.map_or(value, |(_, key)| key.trim_start())
}
