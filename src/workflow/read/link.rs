//! The checks that need the whole file: what templates name, and the order of the steps.

use indexmap::{IndexMap, IndexSet};
use petgraph::{algo::kosaraju_scc, graph::NodeIndex};
use serde_json::{Map, Value, json};

use super::{
    Read,
    models::{self, Names},
    scope::{Scope, UNKNOWN, names_an_item, steps_named},
    steps::Draft,
    templates::Mention,
    tools::{self, Supplied},
};
use crate::workflow::{
    Action, AgentDef, Definition, Judge, Shape, Step, ToolDef, ValueTemplate, schedule::graph_of,
    shape::expectation, yaml::Mistakes,
};

pub struct Linker<'a> {
    pub definition: &'a Definition,
    pub agents: &'a IndexMap<String, Read<AgentDef>>,
    pub tools: &'a IndexMap<String, Read<ToolDef>>,
    pub supplied: &'a Supplied<'a>,
    pub mistakes: &'a Mistakes,
}

/// The agents and tools that a conversation can reach, by delegation too.
#[derive(Default)]
struct Reach<'a> {
    agents: IndexSet<&'a str>,
    tools: IndexSet<&'a str>,
}

impl Linker<'_> {
    /// The finished steps, and the models that a run can reach.
    pub fn link(&self, drafts: Vec<Draft<'_>>, output: &[Mention]) -> (Vec<Step>, Names) {
        let records: IndexMap<_, _> =
            drafts.iter().map(|draft| (draft.at.name(), record(draft))).collect();
        let fixed_keys = self.fixed_state_keys(&drafts);
        let inputs = self.definition.inputs.schema();
        let for_agents = Scope { inputs, steps: None, state: None, item: None, args: None };
        let scope = Scope { steps: Some(&records), state: Some(&fixed_keys), ..for_agents };
        self.agents.values().for_each(|agent| for_agents.check(&agent.mentions, self.mistakes));
        for (name, tool) in self.tools {
            let args = tools::arguments(name, &tool.value, self.supplied);
            Scope { args: Some(&args), item: Some(UNKNOWN), ..scope }
                .check(&tool.mentions, self.mistakes);
        }
        scope.check(output, self.mistakes);

        let names: Vec<_> = drafts.iter().map(|draft| self.check_step(draft, scope)).collect();
        self.check_cycles(&drafts, &names);
        let used = self.models_in_use(&drafts);
        let steps = drafts.into_iter().zip(names);
        (steps.filter_map(|(draft, names)| Some(Step { names, ..draft.step? })).collect(), used)
    }

    /// Returns the steps that its templates name, those of its agents' tools included.
    fn check_step(&self, draft: &Draft<'_>, scope: Scope<'_>) -> Vec<usize> {
        scope.check(&draft.condition, self.mistakes);
        scope.check(&draft.list, self.mistakes);
        let item = draft.has_for_each.then(|| self.item_type(draft, scope));
        Scope { item, ..scope }.check(&draft.body, self.mistakes);

        let mut mentions = vec![&draft.condition, &draft.list, &draft.body];
        for (name, tool) in self
            .reach(speakers(draft).flatten())
            .tools
            .iter()
            .flat_map(|name| self.tools.get_key_value(*name))
        {
            if !draft.has_for_each && names_an_item(&tool.mentions) {
                let message =
                    format!("this step has no `for_each`, but its tool `{name}` names an item");
                draft.at.key().complain(message, "pass the value to the tool in its `args`");
            }
            mentions.push(&tool.mentions);
        }
        let named = mentions.into_iter().flat_map(|mentions| steps_named(mentions));
        let positions = named.filter_map(|name| scope.steps?.get_index_of(name));
        positions.collect::<IndexSet<_>>().into_iter().collect()
    }

    fn item_type<'s>(&self, draft: &Draft<'_>, scope: Scope<'s>) -> &'s Value {
        let Some(Mention { whole: Some(path), site, .. }) = draft.list.first() else {
            return UNKNOWN;
        };
        let list = scope.type_of(path);
        if list["type"].as_str().is_some_and(|kind| kind != "array") {
            self.mistakes.add(site.mistake(
                format!("`for_each` needs a list, but this is {}", expectation(list)),
                "declare it as a list, such as `[string]`, or split text with `| lines`",
            ));
        }
        &list["items"]
    }

    fn check_cycles(&self, drafts: &[Draft<'_>], names: &[Vec<usize>]) {
        let graph = graph_of(
            drafts.iter().zip(names).map(|(draft, names)| draft.needs.iter().chain(names)),
        );
        for component in kosaraju_scc(&graph) {
            let members: IndexSet<_> = component.into_iter().collect();
            let need = |step| {
                graph
                    .neighbors_directed(step, petgraph::Incoming)
                    .find(|need| members.contains(need))
            };
            let mut walked: IndexSet<NodeIndex> = IndexSet::new();
            let mut next = members.iter().min().copied();
            while let Some(step) = next.filter(|step| walked.insert(*step)) {
                next = need(step);
            }
            let Some((start, again)) = next.and_then(|again| walked.get_full(&again)) else {
                continue;
            };
            let round = walked.iter().skip(start).chain([again]);
            let round: Vec<_> = round.map(|step| drafts[step.index()].at.name()).collect();
            drafts[again.index()].at.key().complain(
                format!("steps form a cycle, each needing the next: {}", round.join(" -> ")),
                "a step needs what its `needs` and its templates name; to rework an answer, use `check`",
            );
        }
    }

    fn models_in_use(&self, drafts: &[Draft<'_>]) -> Names {
        let reach = match drafts {
            [] => self.reach(self.agents.keys().map(String::as_str)),
            _ => self.reach(drafts.iter().flat_map(speakers).flatten()),
        };
        let agents = reach.agents.iter().filter_map(|name| Some(&self.agents.get(*name)?.models));
        let tools = reach.tools.iter().filter_map(|name| Some(&self.tools.get(*name)?.models));
        let without_agent =
            drafts.iter().find(|draft| speakers(draft).any(|agent| agent.is_none()));
        let default = without_agent.map(|draft| (models::DEFAULT.to_owned(), draft.at.site()));
        agents.chain(tools).flat_map(Names::clone).chain(default).collect()
    }

    fn reach<'r>(&'r self, first: impl Iterator<Item = &'r str>) -> Reach<'r> {
        let mut reach = Reach { agents: first.collect(), ..Reach::default() };
        let mut at = 0;
        while let Some(name) = reach.agents.get_index(at) {
            if let Some(Read { value: agent, .. }) = self.agents.get(*name) {
                reach.agents.extend(agent.delegates.iter().map(String::as_str));
                for tool in &agent.tools {
                    reach.tools.extend(self.settings_for(tool));
                }
            }
            at += 1;
        }
        reach
    }

    /// The entries under `tools` that may apply to a tool that an agent lists.
    fn settings_for<'r>(&'r self, listed: &'r str) -> Vec<&'r str> {
        let Some((server, _)) = listed.split_once('.') else { return vec![listed] };
        let applies = |name: &&str| {
            name.split_once('.').is_some_and(|(own, tool)| {
                own == server && (tool == "*" || listed.ends_with('*') || *name == listed)
            })
        };
        self.tools.keys().map(String::as_str).filter(applies).collect()
    }

    fn fixed_state_keys(&self, drafts: &[Draft<'_>]) -> Vec<&str> {
        let writes = |agent: &Read<AgentDef>| {
            agent.value.tools.iter().any(|tool| tool == "state_put")
                || !agent.value.skills.is_empty()
        };
        let includes = |draft: &Draft<'_>| draft.at.node.get("uses").is_some();
        if self.agents.values().any(writes)
            || drafts.iter().any(includes)
            || !self.supplied.by_rust.is_empty()
        {
            return Vec::new();
        }
        self.definition.state.keys().map(String::as_str).collect()
    }
}

/// Who answers and judges in a step; `None` is the default model.
fn speakers<'d>(draft: &'d Draft<'_>) -> impl Iterator<Item = Option<&'d str>> {
    let prompt = match &draft.step {
        Some(Step { action: Action::Prompt(prompt), .. }) => Some(prompt),
        _ => None,
    };
    prompt.into_iter().flat_map(|prompt| {
        let judges = prompt.checks.iter().filter_map(|check| match &check.judge {
            Judge::Agent { agent, .. } => Some(agent.as_deref()),
            Judge::Command(_) => None,
        });
        judges.chain([prompt.agent.as_deref()])
    })
}

/// The type of `steps.NAME`.
fn record(draft: &Draft<'_>) -> Value {
    let text = json!({"type": "string"});
    let declared = |output: &Option<Shape>| output.as_ref().map_or(&text, Shape::schema).clone();
    let output = match draft.step.as_ref().map(|step| &step.action) {
        Some(Action::Prompt(prompt)) => declared(&prompt.output),
        Some(Action::Run(run)) => declared(&run.output),
        Some(Action::Approve(_)) => json!({"type": "boolean"}),
        Some(Action::Uses { workflow, .. }) => {
            workflow.output.as_ref().map_or(Value::Null, type_of)
        }
        None => Value::Null,
    };
    let output =
        if draft.has_for_each { json!({"type": "array", "items": output}) } else { output };
    json!({"type": "object", "properties": {"output": output, "status": text, "error": text}})
}

fn type_of(template: &ValueTemplate) -> Value {
    match template {
        ValueTemplate::Map(entries) => {
            let fields: Map<_, _> =
                entries.iter().map(|(name, value)| (name.clone(), type_of(value))).collect();
            json!({"type": "object", "properties": fields})
        }
        ValueTemplate::Text(_) => json!({"type": "string"}),
        _ => Value::Null,
    }
}
