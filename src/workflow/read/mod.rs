//! Reads one document into a [`Definition`], noting every mistake on the way.
//!
//! A definition that comes with mistakes is incomplete, and must not leave this module's callers.

mod agents;
mod fields;
mod link;
mod models;
mod scope;
mod steps;
mod templates;
mod tools;
pub mod variables;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::{IndexMap, IndexSet};
pub use models::{Demand, Models};
use serde_json::{Map, Value};
use templates::{Mention, Templates};

use super::{
    Definition, grammar,
    template::is_identifier,
    yaml::{Cursor, Section},
};
use crate::types::Limits;

/// What reading one file needs from outside it.
pub struct Surroundings<'a> {
    /// The workflow's name unless it gives its own.
    pub name: &'a str,
    pub extra_tools: &'a [String],
    /// Models to take in place of the file's own.
    pub models: Option<Models>,
    /// Makes a path absolute; `None` if it should be there and is not.
    pub locate: &'a dyn Fn(&Path) -> Option<PathBuf>,
    /// Loads the workflow that a `uses` names.
    pub include: &'a mut dyn FnMut(Cursor<'_>) -> Option<Loaded>,
}

pub type Loaded = (Arc<Definition>, Demand);

/// An agent or a tool, and the names in it that are checked later.
struct Read<T> {
    value: T,
    mentions: Vec<Mention>,
    models: models::Names,
}

pub fn workflow(at: Cursor<'_>, outside: Surroundings<'_>) -> (Definition, Demand) {
    let file = at.section(grammar::WORKFLOW);
    let mut definition = header(&file, outside.name);
    let [servers, tools, agents, steps] = ["mcp_servers", "tools", "agents", "steps"]
        .map(|key| file.read_or_default(key, |at| at.declarations().collect::<Vec<_>>()));
    if steps.is_empty() && agents.is_empty() && file.get("steps").is_none_or(Cursor::is_map) {
        file.lacks::<()>("`steps`", "add a step, or start from `petasos init`");
    }
    steps.iter().copied().for_each(check_identifier);

    let supplied = tools::Supplied { by_rust: outside.extra_tools, servers: names(&servers) };
    let tools = by_name(&tools, |at| Some(tools::tool(at, &supplied)));
    let agent_names = &names(&agents);
    let roster = agents::Roster {
        agents: agent_names,
        tools: &tools,
        supplied: &supplied,
        locate: outside.locate,
    };
    let agents = by_name(&agents, |at| Some(agents::agent(at, &roster)));

    let mut demand = Demand::default();
    let include = &mut |at: Cursor<'_>| {
        (outside.include)(at).inspect(|(_, more)| demand.absorb(more)).map(|(workflow, _)| workflow)
    };
    let mut reader = steps::StepReader { steps: &names(&steps), agents: agent_names, include };
    let drafts = steps.iter().map(|at| reader.step(*at)).collect();
    let output = Templates::default();
    definition.output = file.get("output").map(|at| output.value(at));

    let mistakes = at.mistakes;
    let linker = link::Linker {
        definition: &definition,
        agents: &agents,
        tools: &tools,
        supplied: &supplied,
        mistakes,
    };
    let (steps, used) = linker.link(drafts, &output.into_mentions());
    demand.used.extend(used);
    definition.steps = steps;
    definition.agents = values(agents, &mut demand);
    definition.tools = values(tools, &mut demand);
    definition.mcp_servers = by_name(&servers, tools::server);
    let models = outside.models.unwrap_or_else(|| file.read_or_default("models", Models::read));
    let demand = models.answer(demand);
    definition.models = models.definitions;
    (definition, demand)
}

/// The parts that refer to nothing else.
fn header(file: &Section<'_>, stem: &str) -> Definition {
    let inputs = file.get("inputs").filter(|at| at.is_map());
    inputs.into_iter().flat_map(Cursor::declarations).for_each(check_identifier);
    Definition {
        name: file.read("name", Cursor::string).unwrap_or_else(|| stem.into()),
        description: file.read("description", Cursor::string),
        inputs: file.read("inputs", fields::fields).unwrap_or_default(),
        budget: file.read_or_default("budget", budget),
        state: file.read_or_default("state", json_map),
        on_failure: file.get("on_failure").map(|at| at.node.to_json()),
        ..Definition::default()
    }
}

fn budget(at: Cursor<'_>) -> Limits {
    let budget = at.section(grammar::BUDGET);
    Limits {
        iterations: budget.read("iterations", |at| at.count(1)),
        tokens: budget.read("tokens", |at| at.count(1)),
        cost: budget.read("cost_usd", models::dollars),
        time: budget.read("time", Cursor::duration),
        depth: budget.read("depth", |at| at.count(0)),
        warn: budget.read("warn", Cursor::boolean),
    }
}

fn check_identifier(entry: Cursor<'_>) {
    let name = entry.name();
    if !is_identifier(name) {
        let meant = name.replace(|c: char| !c.is_alphanumeric(), "_");
        let help = if is_identifier(&meant) {
            format!("did you mean `{meant}`?")
        } else {
            "use letters, digits and `_`, and begin with a letter".into()
        };
        entry
            .key()
            .complain(format!("`{name}` is not an identifier, so no template could name it"), help);
    }
}

fn json_map(at: Cursor<'_>) -> Map<String, Value> {
    at.entries().map(|entry| (entry.name().into(), entry.node.to_json())).collect()
}

fn names<'a>(entries: &[Cursor<'a>]) -> IndexSet<&'a str> {
    entries.iter().map(|entry| entry.name()).collect()
}

fn by_name<T>(
    entries: &[Cursor<'_>],
    read: impl Fn(Cursor<'_>) -> Option<T>,
) -> IndexMap<String, T> {
    entries.iter().filter_map(|entry| Some((entry.name().into(), read(*entry)?))).collect()
}

fn values<T>(read: IndexMap<String, Read<T>>, demand: &mut Demand) -> IndexMap<String, T> {
    let value = |(name, read): (String, Read<T>)| {
        demand.named.extend(read.models);
        (name, read.value)
    };
    read.into_iter().map(value).collect()
}
