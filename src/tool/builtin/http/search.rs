//! `web_search`: titles, addresses and snippets from a search service.

use futures_util::future::BoxFuture;
use reqwest::{Method, header::ACCEPT};
use serde_json::{Value, json};
use url::Url;

use super::{
    AllowList,
    exchange::{Exchange, Star},
    header_map, set_json, whole_url,
};
use crate::{
    tool::{CallContext, Cause, Failure, ToolImpl, redact::without_keys, spec},
    types::{CallResult, Effect, Error, Result, ToolSpec, clip},
    workflow::{Environment, SearchDef, SearchProvider, ToolDef},
};

const MAX_RESULTS: usize = 10;
const SNIPPET_CHARS: usize = 1_000;

pub struct WebSearch {
    spec: ToolSpec,
    def: SearchDef,
}

impl WebSearch {
    pub fn new(def: &ToolDef, environment: Environment<'_>) -> Result<Self> {
        let def = def.search.as_ref().ok_or_else(Self::lacks_settings)?.expand(environment)?;
        let description = "Search the web, and get titles, addresses and snippets.";
        let fields = json!({"query": {"type": "string"}});
        Ok(Self { spec: spec("web_search", description, fields, &["query"]), def })
    }

    pub fn lacks_settings() -> Error {
        Error::invalid(
            "`web_search` needs a service: write `tools: {web_search: {provider: …}}`, with \
             `searxng` and its `base_url`, or `brave` or `tavily` and its `api_key`",
        )
    }

    async fn run(&self, query: &str) -> Result<CallResult, Failure> {
        if query.trim().is_empty() {
            return Err(Failure::refused("the query is empty"));
        }
        let exchange = self.exchange(query)?;
        let allow = AllowList::default().and_host_of(&exchange.url);
        let answer = exchange.fetch(&allow).await.map_err(|failure| self.with_advice(failure))?;
        let text = answer.text();
        results_in(&text, self.def.provider).map(CallResult::ok).ok_or_else(|| {
            let why = "the search service did not answer with results; check its `base_url`";
            Failure::failed(format!("{why}\n{}", clip(&text, 300)))
        })
    }

    fn exchange(&self, query: &str) -> Result<Exchange, Failure> {
        let key = self.def.api_key.as_ref().map(|key| key.expose());
        let bearer = key.map(|key| ("authorization".into(), format!("Bearer {key}")));
        let (mut url, header) = match self.def.provider {
            SearchProvider::Searxng | SearchProvider::Tavily => (self.url("/search")?, bearer),
            SearchProvider::Brave => (
                self.url("/res/v1/web/search")?,
                key.map(|key| ("x-subscription-token".into(), key.into())),
            ),
        };
        match self.def.provider {
            SearchProvider::Searxng => {
                url.query_pairs_mut().extend_pairs([("q", query), ("format", "json")]);
            }
            SearchProvider::Brave => {
                url.query_pairs_mut().extend_pairs([("q", query), ("text_decorations", "false")]);
            }
            SearchProvider::Tavily => {}
        }
        let mut exchange = Exchange::get(url, Star::AnyHost);
        let accept = (ACCEPT.to_string(), "application/json".into());
        exchange.headers = header_map(header.into_iter().chain([accept]))?;
        if self.def.provider == SearchProvider::Tavily {
            exchange.method = Method::POST;
            set_json(&mut exchange, &json!({"query": query, "max_results": MAX_RESULTS}));
        }
        Ok(exchange)
    }

    /// `base_url` may end with any beginning of `route`.
    fn url(&self, route: &str) -> Result<Url, Failure> {
        let mut url = whole_url(&self.def.base_url)?;
        let base = url.path().trim_end_matches('/');
        let ends = route.match_indices('/').map(|(at, _)| at).chain([route.len()]);
        let given = ends.filter(|end| base.ends_with(&route[..*end])).max().unwrap_or(0);
        url.set_path(&[base, &route[given..]].concat());
        Ok(url)
    }

    fn with_advice(&self, mut failure: Failure) -> Failure {
        let is_forbidden = failure.cause == Cause::Refused && failure.message.contains("HTTP 403");
        if is_forbidden && self.def.provider == SearchProvider::Searxng {
            failure.message +=
                "\nSearXNG answers only if `search.formats` in its settings has `json`.";
        }
        failure
    }
}

impl ToolImpl for WebSearch {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn effect(&self) -> Effect {
        Effect::ReadOnly
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        _: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        Box::pin(async move {
            self.run(arguments["query"].as_str().unwrap_or_default()).await.map_err(|failure| {
                Failure { message: without_keys(failure.message, &self.def.api_key), ..failure }
            })
        })
    }
}

/// The results in a service's answer, as a numbered list. `None` if it is no such answer.
pub fn results_in(answer: &str, provider: SearchProvider) -> Option<String> {
    let found: Value = serde_json::from_str(answer).ok()?;
    let (results, snippet) = match provider {
        // It leaves the list out if there is nothing in it.
        SearchProvider::Brave if found["web"].is_null() && found["type"] == "search" => {
            (&json!([]), "")
        }
        SearchProvider::Brave => (&found["web"]["results"], "description"),
        SearchProvider::Searxng | SearchProvider::Tavily => (&found["results"], "content"),
    };
    let entries = results.as_array()?.iter().filter_map(|result| entry(result, snippet));
    let list: Vec<_> =
        entries.zip(1..=MAX_RESULTS).map(|(it, number)| format!("{number}. {it}")).collect();
    Some(match &found["unresponsive_engines"] {
        _ if !list.is_empty() => list.join("\n\n"),
        silent if silent[0].is_null() => "[No results.]".into(),
        silent => format!("[No results, but these engines did not answer: {silent}]"),
    })
}

fn entry(result: &Value, snippet: &str) -> Option<String> {
    let line = |key: &str| {
        Vec::from_iter(result[key].as_str().unwrap_or_default().split_whitespace()).join(" ")
    };
    let (title, url, snippet) = (line("title"), result["url"].as_str()?, line(snippet));
    Some(format!("{title}\n{url}\n{}", clip(&snippet, SNIPPET_CHARS)).trim_end().into())
}
