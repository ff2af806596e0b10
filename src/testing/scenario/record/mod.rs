//! Turns a finished run into a scenario: its replies, results and decisions as the script, and all
//! that its agents were told as what is expected.

mod commands;
mod replies;

use std::path::{Component, Path, PathBuf};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::{VERSION, expect::Beginning, names};
use crate::{
    api::{Outcome, Runtime},
    journal::RunState,
    types::{
        Decision, Entry, Error, Origin, Pending, PendingKind, Record, Result, RunId, Scope, Start,
        Status,
    },
    workflow::{
        Definition, Step, utc_date,
        yaml::{Diagnostics, Document, check_size},
    },
};

/// The text of a file of one scenario, to be kept in `folder`, which is canonical.
pub async fn record(runtime: &Runtime, run: &str, folder: &Path) -> Result<String> {
    let outcome = runtime.outcome(run).await?;
    let entries = runtime.engine().entries(&RunId::parse(run)?).await?;
    let (state, status) = (RunState::of(&entries), outcome.status());
    if !status.is_finished() || status == Status::Cancelled {
        return Err(Error::invalid(format!(
            "run {run} is {status}. Only a completed, failed or exhausted run can be recorded"
        )));
    }
    let no_file = || Error::invalid(format!("run {run} came from no workflow file to test"));
    let start = state.start.as_deref().ok_or_else(no_file)?;
    let Origin::Workflow(digest) = &start.origin else { return Err(no_file()) };
    let definition = runtime.engine().stored_workflow(digest).await?.restore(&[])?;
    let cap = state.limits.iterations.filter(|it| Some(*it) != definition.budget.iterations);
    let scenario = Recording::new(&definition, &entries).scenario(start, cap, &outcome);
    let text = written(&json!({
        "version": VERSION,
        "workflow": relative(folder, definition.path.as_ref().ok_or_else(no_file)?),
        "workdir": relative(folder, &start.workdir),
        "scenarios": {format!("as in run {run}"): scenario},
    }));
    let too_large = |_| Error::invalid(format!("run {run} is too large for a scenario of 1 MiB"));
    check_size(run, text.len()).map(|()| text).map_err(too_large)
}

struct Recording<'a> {
    definition: &'a Definition,
    entries: &'a [Entry],
    /// The steps and items with a `timeout` that failed, and their errors.
    timed_failures: Vec<(&'a Scope, &'a str)>,
}

impl<'a> Recording<'a> {
    fn new(definition: &'a Definition, entries: &'a [Entry]) -> Self {
        let timed_failure = |(scope, record): (&'a Scope, &'a Record)| {
            let Record::StepEnded(ending) = record else { return None };
            let step = names::step_at(definition, scope.as_str())?;
            let is_timed = step.timeout.is_some() && acts_at(step, scope);
            Some((scope, ending.error.as_deref()?))
                .filter(|_| is_timed && ending.status == Status::Failed)
        };
        let timed_failures = records_in(entries).filter_map(timed_failure).collect();
        Self { definition, entries, timed_failures }
    }

    /// The error of the `timeout` that cut off the work at `scope`, given that it never ended. A
    /// replay does not wait so long: that work fails at once.
    fn time_out(&self, scope: &Scope) -> Option<&'a str> {
        self.timed_failures.iter().find(|(step, _)| step.contains(scope)).map(|(_, why)| *why)
    }

    fn scenario(&self, start: &Start, max_iterations: Option<u64>, outcome: &Outcome) -> Value {
        let steps = outcome.steps().map(|(name, step)| (name, json!(step.status())));
        let conversations = Beginning::all_in(self.entries);
        let conversations =
            conversations.iter().map(|(path, it)| (path.as_str(), self.expected_prompt(it)));
        let output = outcome.output();
        let mut expect = without_blanks(json!({
            "conversations": Value::from_iter(conversations),
            "steps": Value::from_iter(steps),
            "iterations": outcome.usage().iterations(),
            "status": outcome.status(),
        }));
        expect["output"] =
            if output.is_object() { json!({"equals": output}) } else { json!(output) };
        without_blanks(json!({
            "inputs": start.inputs,
            "run": self.names_the_run().then(|| without_blanks(json!({
                "id": outcome.run_id(),
                "session": start.session,
                "date": utc_date(self.entries.first().map_or(0, |entry| entry.at)),
            }))),
            "agent": start.turn.as_ref().map(|turn| &turn.agent),
            "prompt": start.turn.as_ref().map(|turn| turn.prompt.plain()),
            "max_iterations": max_iterations,
            "replies": self.replies(),
            "tools": self.step_tools(),
            "commands": self.commands(),
            "decisions": self.decisions(),
            "expect": expect,
        }))
    }

    fn names_the_run(&self) -> bool {
        let mut texts =
            self.definition.with_used().into_iter().map(|file| file.content().to_string());
        texts.any(|text| {
            ["run.id", "run.session", "run.date"].iter().any(|name| text.contains(name))
        })
    }

    fn expected_prompt(&self, beginning: &Beginning) -> Value {
        let (system, tools) = (beginning.start.system.plain(), beginning.tools());
        // Memories end the system prompt, and a scenario's store has none.
        let instructions = match tools.iter().any(|tool| tool == "memory") {
            true => system.split_once("\n\n").map_or(Value::Null, |it| json!({"contains": it.0})),
            false => json!(system),
        };
        let declared =
            beginning.start.tools.iter().filter(|it| declares(self.definition, &it.name));
        let descriptions = declared.map(|tool| (tool.name.as_str(), json!(tool.description)));
        let mut expected_prompt = without_blanks(json!({
            "instructions": instructions,
            "prompt": beginning.prompt,
            "descriptions": Value::from_iter(descriptions),
        }));
        expected_prompt["tools"] = json!(tools);
        expected_prompt
    }

    /// An unknown outcome that a person resolved is recorded as the call's result instead.
    fn decisions(&self) -> Value {
        let mut asked = IndexMap::new();
        let mut decided: IndexMap<String, Vec<(&Pending, &Decision)>> = IndexMap::new();
        for (scope, record) in self.records() {
            match record {
                Record::Asked(pending) if pending.kind() == PendingKind::Timer => {}
                Record::Asked(pending) => _ = asked.insert(pending.id(), (scope, pending)),
                Record::Decided { decision: Decision::Done(_) | Decision::NotDone, .. } => {}
                Record::Decided { id, decision } => {
                    let Some((asker, pending)) = asked.get(id.as_str()) else { continue };
                    let key = names::of_decision(self.definition, asker, pending);
                    decided.entry(key).or_default().push((pending, decision));
                }
                _ => {}
            }
        }
        let choices = |(key, all): (&String, &Vec<(&Pending, &Decision)>)| {
            let choice = |(pending, decision): &(&Pending, &Decision)| {
                let mut choice = match decision {
                    Decision::Reject(why) => json!({"reject": why}),
                    Decision::TimedOut => json!({"timeout": true}),
                    Decision::Answer(data) if pending.kind() == PendingKind::Signal => {
                        json!({"signal": data.parse::<Value>().unwrap_or_default()})
                    }
                    Decision::Answer(answer) => json!({"answer": answer}),
                    _ => json!({"approve": true}),
                };
                // A stub has no command or request, which is what follows a call's first line.
                let call = pending.call().and_then(|_| pending.summary().lines().next());
                choice["when"] = json!(call.unwrap_or(pending.summary()));
                choice
            };
            (key.clone(), Value::from_iter(all.iter().map(choice)))
        };
        decided.iter().map(choices).collect()
    }

    fn records(&self) -> impl Iterator<Item = (&Scope, &Record)> {
        records_in(self.entries)
    }
}

fn records_in(entries: &[Entry]) -> impl Iterator<Item = (&Scope, &Record)> {
    entries.iter().flat_map(|entry| entry.records.iter().map(|it| (&entry.scope, it)))
}

/// Whether the step's action runs at `scope` itself, and not in items or rounds below it.
fn acts_at(step: &Step, scope: &Scope) -> bool {
    let numbers = scope.as_str().rsplit('/').take_while(|name| name.parse::<usize>().is_ok());
    numbers.count() == usize::from(step.for_each.is_some()) + usize::from(step.repeat.is_some())
}

/// Whether this is a tool that the workflow, or one that it uses, defines.
fn declares(definition: &Definition, tool: &str) -> bool {
    let files = definition.with_used();
    files.iter().any(|file| file.tools.get(tool).is_some_and(|it| it.action.is_some()))
}

fn without_blanks(value: Value) -> Value {
    let Value::Object(mut fields) = value else { return value };
    fields.retain(|_, it| !it.is_null() && it.as_object().is_none_or(|map| !Map::is_empty(map)));
    fields.into()
}

/// YAML, unless that would not read back the same. JSON always does.
fn written(file: &Value) -> String {
    let reads_back = |text: &String| {
        Document::parse("", text, &Diagnostics::default())
            .is_some_and(|it| it.root.to_json() == *file)
    };
    serde_saphyr::to_string(file).ok().filter(reads_back).unwrap_or_else(|| format!("{file:#}\n"))
}

/// Both paths are absolute.
fn relative(from: &Path, to: &Path) -> String {
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    if shared == 0 {
        return to.display().to_string();
    }
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    let path: PathBuf = up.chain(to.components().skip(shared)).collect();
    let parts: Vec<_> = path.iter().map(|part| part.to_string_lossy()).collect();
    if parts.is_empty() { ".".into() } else { parts.join("/") }
}
