//! What a step would do, reduced to digests. It covers meaning, and not layout or comments.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{member::Member, prompt::attachments};
use crate::{
    types::{Fingerprint, Scope, digest},
    workflow::{
        Action, CommandLine, Definition, Judge, MemoryScope, PromptStep, RunStep, Schema, Template,
        ToolStep, ValueTemplate, Variables, WaitStep,
    },
};

/// Keys that change how a model or a tool is reached or paid for, and not what it gives.
const OPERATIONAL: [&str; 5] = ["api_key", "api_key_command", "price", "rate_limit", "fallback"];
const OPERATIONAL_FOR_MODELS: [&str; 4] = ["headers", "retries", "timeout", "idle_timeout"];

/// The entries of a file that a step can reach, with what their templates name.
struct Dependencies<'a> {
    /// The step's own file, and then those that use it.
    files: Vec<&'a Definition>,
    variables: &'a Variables,
    seen: BTreeSet<&'a str>,
    agents: Vec<Value>,
    tools: Vec<Value>,
    models: Vec<Value>,
}

/// Of the action of `member`. It fails where the action's templates would.
pub fn fingerprint(scope: &Scope, member: &Member) -> Result<Fingerprint, String> {
    let (step, variables, instance) = (member.step(), &member.variables, &member.instance);
    let mut dependencies = Dependencies {
        files: instance.path.iter().rev().chain([&instance.root]).map(|it| &**it).collect(),
        variables,
        seen: BTreeSet::new(),
        agents: Vec::new(),
        tools: Vec::new(),
        models: Vec::new(),
    };
    let wait = |kind: &str, it: &WaitStep| -> Result<_, String> {
        let default = it.default.as_ref().map(|it| it.render(variables).unwrap_or_default());
        Ok((json!([kind, schema(&it.output), default]), it.subject.render(variables)?.into()))
    };
    let (definition, rendered): (Value, Value) = match &step.action {
        Action::Prompt(it) => dependencies.prompt(it)?,
        Action::Run(it) => (json!(["run", schema(&it.output)]), command(it, variables)?),
        Action::Tool(it) => {
            dependencies.tool(&it.tool);
            (json!(["tool", it.tool, schema(&it.output)]), arguments(it, variables)?)
        }
        Action::Approve(question) => ("approve".into(), question.render(variables)?.into()),
        Action::Ask(it) => wait("ask", it)?,
        Action::WaitFor(it) => wait("wait_for", it)?,
        Action::Wait(duration) => ("wait".into(), json!(duration.render(variables)?)),
        Action::Value(value) => ("value".into(), value.render(variables)?),
        Action::Fail(message) => ("fail".into(), message.render(variables)?.into()),
        Action::Group(_) | Action::Uses { .. } => return Err("it has no action".into()),
    };
    let is_number = |name: &&str| name.bytes().all(|it| it.is_ascii_digit());
    let names: Vec<_> = scope.as_str().split('/').filter(|it| !is_number(it)).collect();
    Ok(Fingerprint {
        place: names.join("/"),
        definition: digest_of(definition),
        agents: digest_of(dependencies.agents.into()),
        tools: digest_of(dependencies.tools.into()),
        models: digest_of(dependencies.models.into()),
        rendered: digest([rendered.to_string()]),
    })
}

impl<'a> Dependencies<'a> {
    /// Its definition, and what it renders to.
    fn prompt(&mut self, step: &'a PromptStep) -> Result<(Value, Value), String> {
        self.agent(step.agent.as_deref(), step.model.as_deref());
        let mut checks = Vec::new();
        for check in &step.checks {
            checks.push(match &check.judge {
                Judge::Command(line) => json!([check.retries, words(line, self.variables).ok()]),
                Judge::Agent { agent, prompt } => {
                    self.agent(agent.as_deref(), None);
                    json!([check.retries, agent, prompt.render(self.variables).ok()])
                }
            });
        }
        let rendered =
            json!([step.prompt.render(self.variables)?, attachments(step, self.variables)?]);
        Ok((json!(["prompt", step.agent, schema(&step.output), checks]), rendered))
    }

    /// With the agents that it can delegate or hand off to.
    fn agent(&mut self, name: Option<&'a str>, model: Option<&str>) {
        let file = self.files[0];
        let agent = name.and_then(|name| file.agents.get(name));
        self.model(model.or(agent.and_then(|it| it.model.as_deref())).unwrap_or("default"));
        let Some((name, agent)) = name.zip(agent).filter(|(name, _)| self.seen.insert(name)) else {
            return;
        };
        let render = |template: &Template| template.render(self.variables).ok();
        let memory = agent.memory.as_ref().map(|scope| match scope {
            MemoryScope::Agent => None,
            MemoryScope::Named(name) => render(name),
        });
        let written = without(file.entry("agents", name), &["instructions", "model"]);
        self.agents.push(json!([name, written, agent.instructions.as_ref().map(render), memory]));
        agent.context_model.iter().for_each(|model| self.model(model));
        agent.tools.iter().for_each(|tool| self.tool(tool));
        for other in agent.delegates.iter().chain(&agent.handoffs) {
            self.agent(Some(other), None);
        }
    }

    fn model(&mut self, name: &str) {
        let entry = self.files.iter().find_map(|file| file.entry("models", name));
        let ignored = [&OPERATIONAL[..], &OPERATIONAL_FOR_MODELS].concat();
        self.models.push(entry.map_or_else(|| name.into(), |it| without(Some(it), &ignored)));
    }

    /// `name` is as an agent lists it.
    fn tool(&mut self, name: &str) {
        let file = self.files[0];
        let server = name.split_once('.').map(|(server, _)| server);
        let concerns = |tuned: &&String| {
            let is_of_server = server.is_some() && tuned.split_once('.').map(|it| it.0) == server;
            *tuned == name || (is_of_server && (tuned.ends_with(".*") || name.ends_with(".*")))
        };
        let mut names: Vec<_> = file.tools.keys().filter(concerns).collect();
        names.sort();
        for name in names {
            let mut written = without(file.entry("tools", name), &OPERATIONAL);
            written.sort_all_objects();
            let mut named = Vec::new();
            for (key, value) in written.as_object().into_iter().flatten() {
                self.named_in(value, key.ends_with("_if"), &mut named);
            }
            self.tools.push(json!([name, written, named]));
        }
        self.tools.extend(server.and_then(|server| file.entry("mcp_servers", server)).cloned());
    }

    /// A tool's templates need a call's arguments, so the variables that they name stand for them.
    fn named_in(&self, written: &Value, is_expression: bool, found: &mut Vec<Value>) {
        match written {
            Value::String(text) => found.extend(self.variables.named_by(text, is_expression)),
            Value::Array(all) => all.iter().for_each(|it| self.named_in(it, false, found)),
            Value::Object(all) => all.values().for_each(|it| self.named_in(it, false, found)),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

/// Stands for the arguments of a `run` step's call.
pub fn command(step: &RunStep, variables: &Variables) -> Result<Value, String> {
    let stdin = step.stdin.as_ref().map(|text| text.render(variables)).transpose()?;
    // A variable of the process counts by its name: its value may be a key.
    let env = step.env.as_ref().map(|env| {
        let known = env.expand(&|name| Some(format!("${name}"))).unwrap_or_default();
        Value::from_iter(known.iter().map(|(name, it)| (name.clone(), it.render(variables).ok())))
    });
    Ok(digest_of(json!([words(&step.command, variables)?, stdin, env])).into())
}

pub fn arguments(step: &ToolStep, variables: &Variables) -> Result<Value, String> {
    ValueTemplate::render_map(&step.with, variables).map(Value::Object)
}

fn words(line: &CommandLine, variables: &Variables) -> Result<Value, String> {
    match line {
        CommandLine::Shell(line) => Ok(line.as_str().into()),
        CommandLine::Argv(words) => words.iter().map(|word| word.render(variables)).collect(),
    }
}

fn schema(output: &Option<Schema>) -> Option<&Value> {
    output.as_ref().map(Schema::schema)
}

fn without(entry: Option<&Value>, keys: &[&str]) -> Value {
    let mut entry = entry.cloned().unwrap_or_default();
    if let Some(fields) = entry.as_object_mut() {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
    entry
}

fn digest_of(mut value: Value) -> String {
    value.sort_all_objects();
    digest([value.to_string()])
}
