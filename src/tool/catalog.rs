//! An agent's tools by name, and which of them a conversation is offered.
//!
//! Of a large set only the most relevant are offered. The rest are reached through `tool_search`
//! and `use_tool`, so that the list never changes during a conversation.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{
    CallContext, Equipped, Failure, Tool,
    rank::{Index, best_first},
    spec,
};
use crate::{
    types::{CallResult, Effect, Result, ToolSpec, clip},
    workflow::{
        ToolDef,
        suggest::{excerpt, listed, nearest},
    },
};

const MOST_OFFERED_WHOLE: usize = 15;
const MOST_RELEVANT: usize = 10;
const MOST_FOUND: usize = 5;
const USE_TOOL: &str = "use_tool";

pub struct Catalog {
    tools: IndexMap<String, Arc<Equipped>>,
    /// Offered whatever the task.
    fixed: Vec<ToolSpec>,
    search: Option<Arc<ToolSearch>>,
}

struct ToolSearch {
    spec: ToolSpec,
    tools: Vec<ToolSpec>,
    index: Index,
}

impl Catalog {
    pub fn new(
        listed: Vec<Arc<Equipped>>,
        mut given: Vec<Arc<Equipped>>,
        pager: Option<Arc<Equipped>>,
    ) -> Result<Self> {
        let by_name = |tool: Arc<Equipped>| (tool.name().to_owned(), tool);
        let mut tools: IndexMap<_, _> = listed.into_iter().map(by_name).collect();
        let mut fixed: Vec<_> = tools.values().map(|tool| tool.spec().clone()).collect();
        let mut search = None;
        if tools.len() > MOST_OFFERED_WHOLE {
            let tool = Arc::new(ToolSearch::new(std::mem::take(&mut fixed)));
            given.push(Arc::new(Equipped::new(tool.clone(), &ToolDef::default())?));
            search = Some(tool);
        }
        if tools.values().chain(&given).any(|tool| tool.may_be_shortened()) {
            given.extend(pager);
        }
        for tool in given {
            if !tools.contains_key(tool.name()) {
                fixed.push(tool.spec().clone());
                tools.insert(tool.name().into(), tool);
            }
        }
        if search.is_some() && !tools.contains_key(USE_TOOL) {
            let fields = json!({"name": {"type": "string"}, "arguments": {"type": "object"}});
            let description = "Call a tool that tool_search found, with its own arguments.";
            fixed.push(spec(USE_TOOL, description, fields, &["name", "arguments"]));
        }
        Ok(Self { tools, fixed, search })
    }

    pub fn offer(&self, task: &str) -> Vec<ToolSpec> {
        let relevant = self.search.iter().flat_map(|search| search.most_relevant(task));
        relevant.chain(&self.fixed).cloned().collect()
    }

    pub fn resolve(&self, name: &str, arguments: Value) -> Result<(Arc<Equipped>, Value), String> {
        if let Some(tool) = self.tools.get(name) {
            return Ok((tool.clone(), tool.conform(arguments)?));
        }
        if name != USE_TOOL || self.search.is_none() {
            return Err(self.unknown(name));
        }
        let inner = arguments["name"].as_str().ok_or("`use_tool` needs the `name` of a tool")?;
        let tool = self.tools.get(inner).ok_or_else(|| self.unknown(inner))?;
        let arguments = match &arguments["arguments"] {
            Value::Null => json!({}),
            Value::String(json) => serde_json::from_str(json)
                .map_err(|why| format!("the `arguments` for `{inner}` are not JSON: {why}"))?,
            arguments => arguments.clone(),
        };
        Ok((tool.clone(), tool.conform(arguments)?))
    }

    fn unknown(&self, name: &str) -> String {
        let known = || self.tools.keys().map(String::as_str);
        let guess = nearest(name, known()).map(|meant| format!(" Did you mean `{meant}`?"));
        let choices = match listed(known()) {
            none if none.is_empty() => "You have no tools; answer in words".into(),
            names => format!("The tools are {names}"),
        };
        format!("unknown tool `{}`.{} {choices}.", excerpt(name), guess.unwrap_or_default())
    }
}

impl ToolSearch {
    fn new(tools: Vec<ToolSpec>) -> Self {
        let description = format!(
            "Search all {} of your tools by keywords; only a few of them are listed here. Call what \
             you find with use_tool.",
            tools.len()
        );
        let fields = json!({"query": {"type": "string"}});
        let words = |tool: &ToolSpec| {
            let fields = tool.parameters["properties"].as_object().into_iter().flatten();
            let fields: Vec<_> = fields.map(|(name, _)| name.as_str()).collect();
            // The name counts twice.
            format!("{0} {0} {1} {2}", tool.name, tool.description, fields.join(" "))
        };
        let index = Index::new(tools.iter().map(words));
        Self { spec: spec("tool_search", &description, fields, &["query"]), tools, index }
    }

    /// In the order in which the agent lists them, so that like tasks share a cached prefix.
    fn most_relevant(&self, task: &str) -> impl Iterator<Item = &ToolSpec> + use<'_> {
        let mut positions = best_first(&self.index.scores(task));
        positions.truncate(MOST_RELEVANT);
        positions.sort_unstable();
        positions.into_iter().map(|position| &self.tools[position])
    }

    fn find(&self, query: &str) -> String {
        let found = self.index.matches(query).into_iter().take(MOST_FOUND);
        let found: Vec<_> = found.map(|position| &self.tools[position]).collect();
        if found.is_empty() {
            let names: Vec<_> = self.tools.iter().map(|tool| tool.name.as_str()).collect();
            return format!(
                "No tool matches. Search for one of: {}",
                clip(&names.join(", "), 4_000)
            );
        }
        json!(found).to_string()
    }
}

impl Tool for ToolSearch {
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
        let query = arguments["query"].as_str().unwrap_or_default();
        Box::pin(async move { Ok(CallResult::ok(self.find(query))) })
    }
}
