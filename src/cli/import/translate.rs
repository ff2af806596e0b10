//! The whole workflow: one agent that does a task, and a helper if the source delegates.

use indexmap::IndexSet;
use serde_json::{Map, Value, json};

use super::{
    keys::Variables,
    models::{Model, Models},
    servers::{Servers, servers},
    source::Setting,
};

/// A file that sets none of these is some other kind of file.
pub const TELLING_KEYS: [&str; 7] = [
    "model",
    "fallback_providers",
    "max_turns",
    "agent",
    "compression",
    "delegation",
    "mcp_servers",
];
const FILE_TOOLS: [&str; 5] = ["read_file", "list_files", "search_files", "write_file", "patch"];
const SUMMARISER: &str = "summariser";
const HELPER: &str = "helper";

pub fn workflow(root: &Setting<'_>, variables: &Variables) -> Value {
    let within = |block: &str, key: &str| root.get(block)?.get(key);
    let count = |block, key| within(block, key)?.count();
    let models = models(root, variables);
    let Servers { definitions: servers, tools: remote } =
        root.get("mcp_servers").map(|block| servers(&block, variables)).unwrap_or_default();
    let tools: Vec<_> = built_in_tools(root).into_iter().map(String::from).chain(remote).collect();
    let named = |name: &'static str| models.contains_key(name).then_some(name);
    let mut context = compression(root, &models);
    context.extend(named(SUMMARISER).map(|name| ("model".into(), name.into())));

    let delegation = root.get("delegation");
    let depth = delegation.as_ref().map(|_| count("delegation", "max_spawn_depth").unwrap_or(1));
    let helper = delegation.map(|_| {
        without_gaps(json!({
            "description": "Does one self-contained task, and reports on it.",
            "model": named(HELPER),
            "tools": tools.iter().filter(|tool| *tool != "clarify").collect::<Vec<_>>(),
            "delegates": (depth > Some(1)).then_some([HELPER]),
            "max_iterations": count("delegation", "max_iterations"),
            "context": context,
        }))
    });
    let assistant = without_gaps(json!({
        "instructions": within("agent", "system_prompt").and_then(|it| it.text()).map(literal),
        "tools": tools,
        "delegates": helper.as_ref().map(|_| [HELPER]),
        "memory": within("memory", "memory_enabled").and_then(|it| it.flag()).filter(|on| *on),
        "context": context,
    }));
    let turns = within("agent", "max_turns").or_else(|| root.get("max_turns"));
    let budget = json!({"iterations": turns.and_then(|it| it.count()), "depth": depth});
    let mut agents = json!({"assistant": assistant});
    if let Some(helper) = helper {
        agents[HELPER] = helper.into();
    }
    Value::Object(without_gaps(json!({
        "inputs": {"task": "string"},
        "budget": without_gaps(budget),
        "models": models,
        "mcp_servers": servers,
        "agents": agents,
        "steps": {"answer": {"agent": "assistant", "prompt": "{{ inputs.task }}"}},
    })))
}

/// The entries of the map `value` that say something.
pub fn without_gaps(value: Value) -> Map<String, Value> {
    let Value::Object(mut map) = value else { return Map::new() };
    map.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
    map
}

fn models(root: &Setting<'_>, variables: &Variables) -> Map<String, Value> {
    let reader = Models { root, variables };
    let main = reader.main();
    let mut others: Vec<(String, Model)> = Vec::new();
    let entries = root.any(&["fallback_providers", "fallback_model"]);
    for entry in entries.iter().flat_map(Setting::one_or_many) {
        let name = format!("fallback_{}", others.len() + 1);
        let model = match main {
            Some(_) => reader.fallback(&entry, &name),
            None => entry.leave("there is no main model to fall back from"),
        };
        others.extend(model.map(|model| (name, model)));
    }
    let fallback: Vec<_> = others.iter().map(|(name, _)| name.clone()).collect();
    let summaries = root.get("auxiliary").and_then(|block| block.get("compression"));
    let sides = [
        (SUMMARISER, [summaries, root.get("compression")]),
        (HELPER, [root.get("delegation"), None]),
    ];
    for (name, blocks) in sides {
        let model = blocks.iter().flatten().find_map(|it| reader.side(it, main.as_ref(), name));
        others.extend(model.map(|model| (name.into(), model)));
    }
    let main = main.map(|mut main| {
        main.extend((!fallback.is_empty()).then(|| ("fallback".into(), fallback.into())));
        ("default".into(), main)
    });
    main.into_iter().chain(others).map(|(name, model)| (name, model.into())).collect()
}

fn compression(root: &Setting<'_>, models: &Map<String, Value>) -> Map<String, Value> {
    let setting = |key| root.get("compression")?.get(key);
    if let Some(enabled) = setting("enabled").filter(|it| it.flag() == Some(false)) {
        enabled.leave::<()>("a history that outgrows its window is always compressed");
    }
    let threshold = setting("threshold").and_then(|it| it.fraction());
    let window = models.get("default").and_then(|model| model["context_window"].as_f64());
    let keep_tokens = setting("target_ratio").and_then(|ratio| match window.zip(threshold) {
        Some((window, threshold)) => Some((window * threshold * ratio.fraction()?).round() as u64),
        None => ratio.leave("set the agent's `context.keep_tokens` instead"),
    });
    if let Some(messages) = setting("protect_last_n") {
        messages.leave::<()>("the newest turns are kept by `context.keep_tokens`, not by number");
    }
    without_gaps(json!({"threshold": threshold, "keep_tokens": keep_tokens}))
}

/// Only the sets that the file lists: a default of Hermes Agent's grants nothing here.
fn built_in_tools(root: &Setting<'_>) -> IndexSet<&'static str> {
    let sets = root.get("platform_toolsets").and_then(|platforms| platforms.get("cli"));
    let sets = sets.or_else(|| root.get("toolsets"));
    let tools = |set: Setting<'_>| match set.text()? {
        "file" => Some(FILE_TOOLS.to_vec()),
        "terminal" => Some(vec!["terminal"]),
        "clarify" => Some(vec!["clarify"]),
        "hermes-cli" | "all" => {
            set.leave::<()>("of this set, the agent gets the file tools, `terminal` and `clarify`");
            Some([&FILE_TOOLS[..], &["terminal", "clarify"]].concat())
        }
        _ => set.leave("no built-in tools stand for this set"),
    };
    sets.iter().flat_map(Setting::one_or_many).filter_map(tools).flatten().collect()
}

/// A template that renders as `text`.
fn literal(text: &str) -> String {
    if ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening)) {
        text.replace('{', "{{ '{' }}")
    } else {
        text.into()
    }
}
