//! The `steps` block, and the keys that any step takes.

use std::sync::Arc;

use serde_json::Value;

use super::{
    agents::KnownNames,
    check_identifier,
    models::Names,
    templates::{TemplateRefs, Templates},
};
use crate::workflow::{
    Definition, Needs, Repeat, Step, Template, grammar,
    yaml::{Cursor, Section},
};

const DEFAULT_CONCURRENCY: usize = 8;

/// A step whose needs and templates have not been checked yet.
pub struct PartialStep<'a> {
    pub at: Cursor<'a>,
    /// `None` if its action is wrong. A group's has no steps yet.
    pub step: Option<Step>,
    /// A group's steps.
    pub inner: Vec<Self>,
    pub needs: Vec<Cursor<'a>>,
    pub has_for_each: bool,
    pub has_repeat: bool,
    /// What `if` names.
    pub condition: Vec<TemplateRefs>,
    /// What `for_each` names.
    pub list: Vec<TemplateRefs>,
    /// What `max` names.
    pub before_rounds: Vec<TemplateRefs>,
    /// What `until` and `every` name.
    pub after_round: Vec<TemplateRefs>,
    /// What its action names.
    pub body: Vec<TemplateRefs>,
}

pub struct StepReader<'a> {
    pub known_names: &'a KnownNames<'a>,
    /// Loads the workflow that a `uses` names.
    pub load_used: &'a mut dyn FnMut(Cursor<'_>) -> Option<Arc<Definition>>,
    /// The models that steps name.
    pub models: Names,
}

impl StepReader<'_> {
    pub fn steps<'c>(&mut self, entries: Vec<Cursor<'c>>) -> Vec<PartialStep<'c>> {
        entries.into_iter().map(|at| self.step(at)).collect()
    }

    fn step<'c>(&mut self, at: Cursor<'c>) -> PartialStep<'c> {
        check_identifier(at);
        // A tool declares `args`, so its step is easily given that key too.
        let is_a_call = at.node.get("tool").is_some();
        let mix_ups: &[(&str, &str)] = if is_a_call { &[("args", "with")] } else { &[] };
        let section = at.section_with_mix_ups(grammar::STEP, mix_ups);
        let [conditions, lists, before_rounds, after_round, body] =
            [(); 5].map(|()| Templates::default());
        let condition = section.read("if", |at| conditions.condition(at));
        let for_each = section.read("for_each", |at| match at.node.to_json() {
            Value::String(_) | Value::Array(_) => lists.expression(at),
            _ => at.expected("a list, or an expression for one", "to count, write `range(3)`"),
        });
        let concurrency = section.read("concurrency", |at| at.count(1));
        let repeat = section.read("repeat", |at| repeat(at, &before_rounds, &after_round));
        let timeout = section.read("timeout", Cursor::duration);
        let continue_on_error = section.read("continue_on_error", Cursor::boolean);
        let step = self.action(&section, &body).map(|action| Step {
            name: at.name().into(),
            action,
            needs: Needs::default(),
            names: Needs::default(),
            condition,
            for_each,
            concurrency: concurrency.unwrap_or(DEFAULT_CONCURRENCY),
            repeat,
            timeout,
            continue_on_error: continue_on_error.unwrap_or(false),
        });
        let mut list = lists.into_refs();
        if section.get("for_each").is_some_and(Cursor::is_list) {
            list.iter_mut().for_each(|element| element.whole = None);
        }
        PartialStep {
            at,
            step,
            inner: self.group(&section),
            needs: section.read_or_default("needs", |at| at.one_or_many().collect()),
            has_for_each: section.has("for_each"),
            has_repeat: section.has("repeat"),
            condition: conditions.into_refs(),
            list,
            before_rounds: before_rounds.into_refs(),
            after_round: after_round.into_refs(),
            body: body.into_refs(),
        }
    }

    fn group<'c>(&mut self, step: &Section<'c>) -> Vec<PartialStep<'c>> {
        let Some(at) = step.get("steps") else { return Vec::new() };
        let entries: Vec<_> = at.declarations().collect();
        if entries.is_empty() && at.is_map() {
            at.key().complain("this group has no steps", "give it one");
        }
        self.steps(entries)
    }
}

impl<'a> PartialStep<'a> {
    /// These steps and those of their groups.
    pub fn all_in(steps: &[Self]) -> Vec<&Self> {
        steps.iter().flat_map(|it| std::iter::once(it).chain(Self::all_in(&it.inner))).collect()
    }
}

fn repeat(at: Cursor<'_>, before: &Templates, after: &Templates) -> Option<Repeat> {
    if !at.is_map() {
        return at.expected("a map", "write `{max: 5}`, or `{max: 5, until: EXPRESSION}`");
    }
    let repeat = at.section(grammar::REPEAT);
    if !repeat.has("until") {
        repeat.forbid(&["else"], "`until`");
    }
    let until = repeat.read("until", |at| after.condition(at));
    let every = repeat.read("every", |at| after.duration(at));
    let keeps_last = repeat.read("else", |at| at.choice(&[("fail", false), ("keep", true)]));
    let max =
        repeat.get("max").or_else(|| repeat.lacks("`max`", "say how many rounds are too many"))?;
    if !max.node.text().is_some_and(Template::has_markup) {
        max.count::<u32>(1)?;
    }
    Some(Repeat { max: before.value(max), until, every, keeps_last: keeps_last.unwrap_or(false) })
}
