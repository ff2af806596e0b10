//! `http_request`, tools declared with `http`, and the web tools.

mod allow;
mod exchange;
mod fetch;
mod public;
mod search;

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use reqwest::{
    Method,
    header::{
        CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING,
    },
};
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use crate::{
    tool::{CallContext, Failure, ToolImpl, parse, spec},
    types::{CallResult, Effect, Result, ToolSpec},
    workflow::{HttpBody, HttpDef, ToolDef},
};
use allow::AllowList;
use exchange::{Exchange, Repeat, Star};

#[cfg(feature = "mcp")]
pub use exchange::{client, retry_after, root_cause};
pub use fetch::WebFetch;
pub use public::public_client;
pub use search::WebSearch;
#[cfg(any(test, fuzzing))]
pub use search::results_in;

/// Lets the model make any request to the hosts that the workflow allows.
pub struct HttpRequest {
    spec: ToolSpec,
    rules: Rules,
}

/// One request that the workflow wrote, with the model's values filled in.
pub struct HttpTool {
    spec: ToolSpec,
    def: HttpDef,
    rules: Rules,
}

struct Rules {
    allow: AllowList,
    effect: Option<Effect>,
    is_once: bool,
}

#[derive(Deserialize)]
struct Arguments {
    url: String,
    method: Option<String>,
    headers: Option<IndexMap<String, String>>,
    body: Option<Value>,
}

impl HttpRequest {
    pub fn new(def: &ToolDef) -> Result<Self> {
        let rules = Rules::new(def)?;
        let description = format!("Make an HTTP request and get its body. {}", rules.allow);
        let fields = json!({
            "url": {"type": "string"},
            "method": {"type": "string", "description": "GET by default."},
            "headers": {"type": "object", "additionalProperties": {"type": "string"}},
            "body": {
                "anyOf": [{"type": "string"}, {"type": "object"}, {"type": "array", "items": {}}],
                "description": "Text is sent as it is, anything else as JSON.",
            },
        });
        Ok(Self { spec: spec("http_request", &description, fields, &["url"]), rules })
    }

    fn exchange(&self, arguments: &Value) -> Result<Exchange, Failure> {
        let Arguments { url, method, headers, body } = parse(arguments)?;
        let mut exchange = self.rules.exchange(method.as_deref().unwrap_or("GET"), &url)?;
        exchange.headers = header_map(headers.into_iter().flatten())?;
        // Another `Host` would reach another site behind the same address, and a wrong length would
        // cut the body short or leave the server waiting.
        for ours in [HOST, CONTENT_LENGTH, TRANSFER_ENCODING] {
            exchange.headers.remove(ours);
        }
        match body {
            Some(Value::String(text)) => exchange.body = Some(text.into()),
            Some(json) => set_json(&mut exchange, &json),
            None => {}
        }
        Ok(exchange)
    }
}

impl ToolImpl for HttpRequest {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        _: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        Box::pin(async move { self.exchange(arguments)?.send(&self.rules.allow).await })
    }
}

impl HttpTool {
    pub fn new(spec: ToolSpec, http: HttpDef, def: &ToolDef) -> Result<Self> {
        Ok(Self { spec, def: http, rules: Rules::new(def)? })
    }

    fn exchange(&self, arguments: &Value, context: &CallContext) -> Result<Exchange, Failure> {
        let variables = &context.variables.clone().with("args", arguments);
        let HttpDef { method, url, headers, body } = &self.def;
        let url = url.render(variables).map_err(Failure::refused)?;
        if climbs(&url) {
            return Err(Failure::refused("`.` and `..` cannot be parts of the URL's path"));
        }
        let mut exchange = self.rules.exchange(method, &url)?;
        let headers =
            headers.iter().map(|(name, value)| Ok((name.clone(), value.render(variables)?)));
        let headers: Result<Vec<_>, String> = headers.collect();
        exchange.headers = header_map(headers.map_err(Failure::refused)?)?;
        if let (false, Ok(key)) = (exchange.method.is_safe(), context.idempotency_key.parse()) {
            exchange.headers.entry("idempotency-key").or_insert(key);
        }
        match body {
            Some(HttpBody::Text(text)) => {
                exchange.body = Some(text.render(variables).map_err(Failure::refused)?.into());
            }
            Some(HttpBody::Json(json)) => {
                set_json(&mut exchange, &json.render(variables).map_err(Failure::refused)?);
            }
            None => {}
        }
        Ok(exchange)
    }
}

impl ToolImpl for HttpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        Box::pin(async move {
            let exchange = self.exchange(arguments, context)?;
            let allow = self.rules.allow.clone().and_host_of(&exchange.url);
            exchange.send(&allow).await
        })
    }
}

impl Rules {
    fn new(def: &ToolDef) -> Result<Self> {
        let allow = AllowList::parse(&def.allow)?;
        Ok(Self { allow, effect: def.effect, is_once: def.once.is_some() })
    }

    fn exchange(&self, method: &str, url: &str) -> Result<Exchange, Failure> {
        let method = Method::from_bytes(method.to_ascii_uppercase().as_bytes())
            .map_err(|_| Failure::refused("the method is not a valid HTTP method"))?;
        let is_safe = !self.is_once && self.effect.map_or(method.is_safe(), Effect::is_repeatable);
        let repeat = if is_safe { Repeat::Safe } else { Repeat::Unsafe };
        Ok(Exchange { method, repeat, ..Exchange::get(whole_url(url)?, Star::AnyHost) })
    }
}

fn whole_url(url: &str) -> Result<Url, Failure> {
    Url::parse(url).map_err(|why| {
        Failure::refused(format!("the URL is not valid ({why}); give a whole http or https URL"))
    })
}

/// A value never appears in the error: it may be a key.
pub fn header_map(
    headers: impl IntoIterator<Item = (String, String)>,
) -> Result<HeaderMap, Failure> {
    let header = |(name, value): (String, String)| -> Result<_, Failure> {
        let bad =
            || Failure::refused(format!("the header {name:?} holds a character that HTTP forbids"));
        let mut value = HeaderValue::from_bytes(value.as_bytes()).map_err(|_| bad())?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(&name).map_err(|_| bad())?, value))
    };
    let mut map = HeaderMap::new();
    for pair in headers.into_iter().map(header) {
        let (name, value) = pair?;
        map.try_append(name, value).map_err(Failure::refused)?;
    }
    Ok(map)
}

fn set_json(exchange: &mut Exchange, json: &Value) {
    exchange.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    exchange.body = Some(json.to_string().into());
}

/// Percent-encoding does not stop `..` from leading to another path of the same host.
fn climbs(url: &str) -> bool {
    let path = url.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
    path.replace("%2e", ".").split('/').any(|segment| matches!(segment, "." | ".."))
}
