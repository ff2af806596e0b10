//! A workflow without the parts that a scenario stands in for, so that it needs none of their keys,
//! variables or servers. Its rules stay: types, approvals, `once` keys, guards and the budget.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexSet;
use serde_json::json;

use super::{ANY, Scenario, has_real, names, stubs::Playback};
use crate::{
    model::Model,
    types::ModelConfig,
    workflow::{
        Action, CommandLine, Deferred, Definition, Expression, Schema, SearchDef, SearchProvider,
        Steps, ToolAction, ToolDef,
    },
};

impl Scenario {
    pub(super) fn stub_workflow(&self, original: &Definition) -> Arc<Definition> {
        self.stub_file(original, &mut HashMap::new())
    }

    /// A file that several steps use stays one definition, whose tools they share.
    fn stub_file(
        &self,
        original: &Definition,
        done: &mut HashMap<*const Definition, Arc<Definition>>,
    ) -> Arc<Definition> {
        if let Some(stubbed) = done.get(&std::ptr::from_ref(original)) {
            return stubbed.clone();
        }
        let mut definition = Definition { notify: Vec::new(), ..original.clone() };
        if self.replies.is_some() {
            for agent in definition.agents.values_mut() {
                (agent.model, agent.context_model) = (None, None);
            }
            definition.tools.values_mut().for_each(|tool| tool.summarize = None);
        }
        for (_, tool) in definition.tools.iter_mut().filter(|it| !self.may_be_real(it.0)) {
            (tool.action, tool.env) = (tool.action.as_ref().map(|_| never_run()), None);
            tool.search = tool.search.as_ref().map(|_| never_searched());
        }
        // Stubs touch no file, so a copy would only take time.
        if !has_real(self.tools.values().chain(self.commands.values())) {
            definition.agents.values_mut().for_each(|agent| agent.settings.isolate = false);
        }
        for server in original.mcp_servers.keys() {
            self.replace_server(server, &mut definition);
        }
        for_each_action(&mut definition.steps, &mut |action| match action {
            Action::Prompt(prompt) if self.replies.is_some() => prompt.model = None,
            Action::Run(run) if !has_real(self.commands.values()) => run.env = None,
            Action::Uses { workflow, .. } => *workflow = self.stub_file(workflow, done),
            _ => {}
        });
        done.entry(original).or_insert(Arc::new(definition)).clone()
    }

    fn may_be_real(&self, tool: &str) -> bool {
        has_real(self.tools.get(tool).into_iter().chain(self.tools.get(ANY)))
    }

    /// Replaces an MCP server with a stub for each of its tools that is named, unless one is real.
    fn replace_server(&self, server: &str, definition: &mut Definition) {
        let (listed, prefix) = (format!("{server}."), names::tool(&format!("{server}.")));
        let own = self.tools.keys().filter(|name| name.starts_with(&prefix));
        if self.may_be_real(ANY) || own.into_iter().any(|name| self.may_be_real(name)) {
            return;
        }
        let mut all = IndexSet::new();
        for agent in definition.agents.values_mut() {
            let expand = |name: String| match name.strip_prefix(&listed) {
                Some(ANY) => self.named_tools().filter(|it| it.starts_with(&prefix)).collect(),
                Some(_) => vec![names::tool(&name)],
                None => vec![name],
            };
            agent.tools = std::mem::take(&mut agent.tools).into_iter().flat_map(expand).collect();
            all.extend(agent.tools.iter().filter(|name| name.starts_with(&prefix)).cloned());
        }
        for_each_action(&mut definition.steps, &mut |action| {
            if let Action::Tool(call) = action
                && call.tool.starts_with(&listed)
            {
                call.tool = names::tool(&call.tool);
                all.insert(call.tool.clone());
            }
        });
        let block = definition.mcp_servers.get(server).and_then(Deferred::preview);
        let trusts_hints = block.is_some_and(|block| block.trust_hints);
        let general = definition.tools.get(&format!("{listed}{ANY}")).cloned().unwrap_or_default();
        for name in all {
            let own = definition.tools.iter().find(|(key, _)| names::tool(key) == name);
            let own = own.map_or(&general, |(_, def)| def).clone();
            // Only the server knows which tools it calls read-only.
            let asks = !trusts_hints || self.decisions.contains_key(&name);
            let usual = Expression::constant(asks.into());
            let def = ToolDef {
                action: Some(never_run()),
                args: Schema::from_schema(json!({"type": "object"})).unwrap_or_default(),
                approve_if: own.approve_if.or(general.approve_if.clone()).or(Some(usual)),
                deny_if: own.deny_if.or(general.deny_if.clone()),
                once: own.once.or(general.once.clone()),
                price: own.price.or(general.price),
                ..own
            };
            definition.tools.entry(name).or_insert(def);
        }
    }

    fn named_tools(&self) -> impl Iterator<Item = String> {
        let replies = self.replies.iter().flat_map(|scripts| scripts.values()).flatten();
        let called = replies.flat_map(|reply| &reply.calls).map(|call| &call.tool);
        let offered =
            self.expect.conversations.values().flat_map(|expected_prompt| &expected_prompt.tools);
        let judged = self.expect.calls.iter().map(|calls| &calls.tool);
        let named = self.tools.keys().chain(called).chain(judged);
        named.chain(offered.flat_map(|(_, tools)| tools)).cloned()
    }
}

/// The one model of a scripted run. It has the default model's price and sizes, if the workflow
/// gives them.
pub fn scripted_model(playback: &Arc<Playback>) -> Model {
    let default = playback.scenario.definition.models.get("default").and_then(Deferred::preview);
    let ModelConfig { price, context_window, max_tokens, retries, .. } =
        default.map(|model| model.config).unwrap_or_default();
    let config = ModelConfig {
        model: Some("scripted".into()),
        price: Some(price.unwrap_or_default()),
        context_window,
        max_tokens,
        retries,
        ..ModelConfig::default()
    };
    Model::from_config(config, Vec::new()).backed_by(playback.clone())
}

fn for_each_action(steps: &mut Steps, change: &mut impl FnMut(&mut Action)) {
    for step in Arc::make_mut(steps) {
        match &mut step.action {
            Action::Group(inner) => for_each_action(inner, change),
            action => change(action),
        }
    }
}

fn never_run() -> ToolAction {
    ToolAction::Run(CommandLine::Shell("exit 1".into()))
}

/// Settings that need no variable. A stub answers in the service's place.
fn never_searched() -> Deferred<SearchDef> {
    let (provider, base_url) = (SearchProvider::Searxng, "http://stub.invalid".into());
    Deferred::ready(SearchDef { provider, base_url, api_key: None })
}
