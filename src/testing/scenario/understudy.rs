//! A workflow without the parts that a scenario stands in for, so that it needs none of their keys,
//! variables or servers. Its rules stay: types, approvals, `once` keys, guards and the budget.

use std::sync::Arc;

use indexmap::IndexSet;
use serde_json::json;

use super::{ANY, Scenario, has_real, names, stubs::Stage};
use crate::{
    model::Model,
    types::ModelConfig,
    workflow::{Action, CommandLine, Deferred, Definition, Expression, Shape, ToolAction, ToolDef},
};

impl Scenario {
    pub(super) fn understudy(&self, original: &Definition) -> Arc<Definition> {
        let mut definition = original.clone();
        if self.replies.is_some() {
            for agent in definition.agents.values_mut() {
                (agent.model, agent.context_model) = (None, None);
            }
            definition.tools.values_mut().for_each(|tool| tool.summarize = None);
        }
        for (_, tool) in definition.tools.iter_mut().filter(|it| !self.may_be_real(it.0)) {
            (tool.action, tool.env) = (tool.action.as_ref().map(|_| never_run()), None);
        }
        for server in original.mcp_servers.keys() {
            self.replace_server(server, &mut definition);
        }
        for step in &mut definition.steps {
            match &mut step.action {
                Action::Run(run) if !has_real(self.commands.values()) => run.env = None,
                Action::Uses { workflow, .. } => *workflow = self.understudy(workflow),
                _ => {}
            }
        }
        Arc::new(definition)
    }

    fn may_be_real(&self, tool: &str) -> bool {
        has_real(self.tools.get(tool).into_iter().chain(self.tools.get(ANY)))
    }

    /// Unless one of its tools is real, a server becomes the tools of it that anything names.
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
                args: Shape::from_schema(json!({"type": "object"})).unwrap_or_default(),
                approve_if: own.approve_if.or(general.approve_if.clone()).or(Some(usual)),
                once: own.once.or(general.once.clone()),
                ..own
            };
            definition.tools.entry(name).or_insert(def);
        }
    }

    fn named_tools(&self) -> impl Iterator<Item = String> {
        let replies = self.replies.iter().flat_map(|scripts| scripts.values()).flatten();
        let called = replies.flat_map(|reply| &reply.calls).map(|call| &call.tool);
        let offered = self.expect.conversations.values().flat_map(|told| &told.tools);
        let judged = self.expect.calls.iter().map(|calls| &calls.tool);
        let named = self.tools.keys().chain(called).chain(judged);
        named.chain(offered.flat_map(|(_, tools)| tools)).cloned()
    }
}

/// The one model of a scripted run. It has the default model's price and sizes, if the workflow
/// gives them.
pub fn scripted_model(stage: &Arc<Stage>) -> Model {
    let default = stage.scenario.definition.models.get("default").and_then(Deferred::preview);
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
    Model::from_config(config, Vec::new()).backed_by(stage.clone())
}

fn never_run() -> ToolAction {
    ToolAction::Run(CommandLine::Shell("exit 1".into()))
}
