//! The `steps` block.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::{
    agents, fields,
    templates::{Mention, Templates},
    tools::EFFECTS,
};
use crate::workflow::{
    Action, Check, Definition, Judge, PromptStep, RunStep, Shape, Step, Template, ValueTemplate,
    grammar,
    yaml::{Cursor, Section},
};

const DEFAULT_CONCURRENCY: usize = 8;
const DEFAULT_RETRIES: u32 = 2;
const DEFAULT_QUESTION: &str = "Does this answer do its task correctly and completely?";
const ACTIONS: [&str; 4] = ["prompt", "run", "approve", "uses"];

/// A step whose templates have not been checked yet.
pub struct Draft<'a> {
    pub at: Cursor<'a>,
    /// `None` if its action is wrong.
    pub step: Option<Step>,
    pub needs: Vec<usize>,
    pub has_for_each: bool,
    /// What `if` names.
    pub condition: Vec<Mention>,
    /// What `for_each` names.
    pub list: Vec<Mention>,
    /// What its action names.
    pub body: Vec<Mention>,
}

pub struct StepReader<'a> {
    pub steps: &'a IndexSet<&'a str>,
    pub agents: &'a IndexSet<&'a str>,
    /// Loads the workflow that a `uses` names.
    pub include: &'a mut dyn FnMut(Cursor<'_>) -> Option<Arc<Definition>>,
}

impl StepReader<'_> {
    pub fn step<'c>(&mut self, at: Cursor<'c>) -> Draft<'c> {
        let section = at.section(grammar::STEP);
        let [conditions, lists, body] = [(); 3].map(|()| Templates::default());
        let needs = section.read_or_default("needs", |at| self.needs(at));
        let condition = section.read("if", |at| conditions.condition(at));
        let for_each = section.read("for_each", |at| match at.node.to_json() {
            Value::String(_) | Value::Array(_) => lists.expression(at),
            _ => at.expected("a list, or an expression for one", "to count, write `range(3)`"),
        });
        let concurrency = section.read("concurrency", |at| at.count(1));
        let timeout = section.read("timeout", Cursor::duration);
        let continue_on_error = section.read("continue_on_error", Cursor::boolean);
        let step = self.action(&section, &body).map(|action| Step {
            name: at.name().into(),
            action,
            needs: needs.clone(),
            names: Vec::new(),
            condition,
            for_each,
            concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            timeout,
            continue_on_error: continue_on_error.unwrap_or(false),
        });
        let mut list = lists.into_mentions();
        if section.get("for_each").is_some_and(Cursor::is_list) {
            list.iter_mut().for_each(|element| element.whole = None);
        }
        let has_for_each = section.has("for_each");
        let (condition, body) = (conditions.into_mentions(), body.into_mentions());
        Draft { at, step, needs, has_for_each, condition, list, body }
    }

    fn needs(&self, at: Cursor<'_>) -> Vec<usize> {
        let position = |at: Cursor<'_>| {
            let name = at.text()?;
            self.steps.get_index_of(name).or_else(|| {
                at.unknown("step", name, self.steps.iter().copied());
                None
            })
        };
        at.one_or_many().filter_map(position).collect::<IndexSet<_>>().into_iter().collect()
    }

    fn action(&mut self, step: &Section<'_>, templates: &Templates) -> Option<Action> {
        let Some((action, at)) = step.one_of(&ACTIONS) else {
            return step.lacks("an action", "give it a `prompt`, `run`, `approve` or `uses`");
        };
        for (owners, keys) in [
            (&["prompt"][..], &["agent", "check", "attach"][..]),
            (&["run"], &["stdin", "env", "effect"]),
            (&["prompt", "run"], &["output"]),
            (&["uses"], &["with"]),
        ] {
            if !owners.iter().any(|owner| step.has(owner)) {
                step.forbid(keys, &format!("`{}`", owners.join("` or `")));
            }
        }
        match action {
            "prompt" => self.prompt(at, step, templates).map(Action::Prompt),
            "run" => run(at, step, templates).map(Action::Run),
            "approve" => templates.text(at).map(Action::Approve),
            _ => self.uses(at, step, templates),
        }
    }

    fn prompt(
        &self,
        at: Cursor<'_>,
        step: &Section<'_>,
        templates: &Templates,
    ) -> Option<PromptStep> {
        if at.node.text().is_some_and(|prompt| prompt.trim().is_empty()) {
            at.complain("the prompt is empty", "say what the model should do");
        }
        let each = |key| step.get(key).into_iter().flat_map(Cursor::one_or_many);
        Some(PromptStep {
            agent: step.read("agent", |at| agents::name(at, self.agents)),
            output: step.read("output", fields::shape),
            checks: each("check").filter_map(|at| self.check(at, templates)).collect(),
            attach: each("attach").filter_map(|at| attachment(at, templates)).collect(),
            prompt: templates.text(at)?,
        })
    }

    fn check(&self, at: Cursor<'_>, templates: &Templates) -> Option<Check> {
        if !at.is_map() {
            return at.expected("a map", "write `{run: COMMAND}` or `{agent: NAME, prompt: TEXT}`");
        }
        let check = at.section(grammar::CHECK);
        let retries = check.read("retries", |at| at.count(0)).unwrap_or(DEFAULT_RETRIES);
        let judge = if let Some(command) = check.get("run") {
            check.forbid(&["agent", "prompt"], "a check that has no `run`");
            Judge::Command(templates.command(command)?)
        } else if check.has("agent") || check.has("prompt") {
            let prompt = check.read("prompt", |at| templates.text(at));
            Judge::Agent {
                agent: check.read("agent", |at| agents::name(at, self.agents)),
                prompt: prompt.unwrap_or_else(|| Template::literal(DEFAULT_QUESTION)),
            }
        } else {
            return check
                .lacks("a `run`, or an `agent` and a `prompt`", "say who checks the answer");
        };
        Some(Check { judge, retries })
    }

    fn uses(
        &mut self,
        at: Cursor<'_>,
        step: &Section<'_>,
        templates: &Templates,
    ) -> Option<Action> {
        let given: Vec<_> = step.read_or_default("with", |at| at.entries().collect());
        let with: IndexMap<_, _> =
            given.iter().map(|input| (input.name().to_owned(), templates.value(*input))).collect();
        let workflow = (self.include)(at)?;
        let declared = || workflow.inputs.fields().map(|field| field.name);
        for input in &given {
            match workflow.inputs.fields().find(|field| field.name == input.name()) {
                None => input.key().unknown("input", input.name(), declared()),
                Some(field) => check_constant(*input, field.schema, with.get(field.name)),
            }
        }
        for field in workflow.inputs.fields().filter(|field| field.required) {
            if !with.contains_key(field.name) {
                let message = format!("this workflow needs the input `{}`", field.name);
                at.complain(message, format!("add `{}` under `with`", field.name));
            }
        }
        Some(Action::Uses { workflow, with })
    }
}

fn run(at: Cursor<'_>, step: &Section<'_>, templates: &Templates) -> Option<RunStep> {
    Some(RunStep {
        stdin: step.read("stdin", |at| templates.text(at)),
        env: step.read("env", |at| templates.env(at)),
        output: step.read("output", fields::shape),
        effect: step.read("effect", |at| at.choice(EFFECTS)).unwrap_or_default(),
        command: templates.command(at)?,
    })
}

fn attachment(at: Cursor<'_>, templates: &Templates) -> Option<ValueTemplate> {
    let path = at.text()?;
    Some(match templates.value(at) {
        ValueTemplate::Constant(_) => ValueTemplate::Constant(path.into()),
        template => template,
    })
}

fn check_constant(at: Cursor<'_>, schema: &Value, given: Option<&ValueTemplate>) {
    if let Some(ValueTemplate::Constant(value)) = given
        && !value.is_null()
        && let Ok(shape) = Shape::declared(schema.clone())
        && let Err(why) = shape.conform(value.clone())
    {
        at.complain(
            format!("the input `{}` is wrong: {why}", at.name()),
            "give it the declared type",
        );
    }
}
