//! Checks the names in a template against the declared types of what it can see.
//!
//! A type is a JSON Schema, and null is a type about which nothing is known.

use std::{ops::Range, sync::LazyLock};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};

use super::{steps::PartialStep, templates::TemplateRefs, types};
use crate::workflow::{
    Needs,
    schema::expectation,
    suggest::{advice, excerpt, guess},
    template::{Assumption, Part, Reference},
    yaml::Diagnostics,
};

pub const UNKNOWN: &Value = &Value::Null;

/// Keywords by which a schema may allow fields that its `properties` does not list.
const OPENERS: [&str; 7] =
    ["patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref", "dependentSchemas"];

static RUN: LazyLock<Value> = LazyLock::new(|| {
    let text = json!({"type": "string"});
    json!({"properties": {"id": text, "workflow": text, "session": text, "date": text}})
});

static NOTIFIED_RUN: LazyLock<Value> = LazyLock::new(|| {
    let mut run = RUN.clone();
    for name in ["status", "summary", "pending_id"] {
        run["properties"][name] = json!({"type": "string"});
    }
    run["properties"]["output"] = json!({});
    run
});

/// Where a template is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TemplateSite {
    /// In a step, an agent, a tool or a budget.
    Work,
    Cron,
    Webhook,
    Notification,
    NotifyingTool,
}

/// What a template can see. `None` is out of its reach.
#[derive(Clone, Copy)]
pub struct Visible<'a> {
    pub inputs: &'a Value,
    pub steps: Option<&'a StepTypes<'a>>,
    /// The keys of the state if nothing can add one, else none.
    pub state: Option<&'a [&'a str]>,
    /// With `index`.
    pub item: Option<&'a Value>,
    /// With `round`.
    pub previous: Option<&'a Value>,
    /// That of the round which has just ended.
    pub output: Option<&'a Value>,
    pub args: Option<&'a Value>,
    pub site: TemplateSite,
}

/// The steps of a workflow or a group, and those around them.
pub struct StepTypes<'a> {
    /// The type of each `steps.NAME`.
    own: IndexMap<&'a str, Value>,
    /// For each step inside one of these, the name of that group.
    inner: IndexMap<&'a str, &'a str>,
    around: Option<&'a Self>,
}

impl<'a> StepTypes<'a> {
    pub fn of(steps: &'a [PartialStep<'_>], around: Option<&'a Self>) -> Self {
        let inner = steps.iter().flat_map(|group| {
            PartialStep::all_in(&group.inner).into_iter().map(|it| (it.at.name(), group.at.name()))
        });
        let own = steps.iter().map(|it| (it.at.name(), types::of_step(it))).collect();
        Self { own, inner: inner.collect(), around }
    }

    /// `top` and the steps of its groups, whose names may repeat and so have no one type.
    pub fn with_inner_steps(top: &'a Self) -> Self {
        let own = top.inner.keys().map(|name| (*name, Value::Null)).collect();
        Self { own, inner: IndexMap::new(), around: Some(top) }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.levels().find_map(|level| level.own.get(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.levels().flat_map(|level| level.own.keys().copied())
    }

    /// The group in sight that has a step of this name inside it.
    pub fn group_of(&self, name: &str) -> Option<&str> {
        self.levels().find_map(|level| level.inner.get(name).copied())
    }

    pub fn hides(&self, name: &str) -> bool {
        self.around.is_some_and(|around| around.get(name).is_some())
    }

    /// Those of `names` that are in sight, each once.
    pub fn needs<'n>(&self, names: impl Iterator<Item = &'n str>) -> Needs {
        let mut needs = Needs::default();
        for name in names.collect::<IndexSet<_>>() {
            match self.own.get_index_of(name) {
                Some(position) => needs.beside.push(position),
                None => needs.around.extend(self.hides(name).then(|| name.into())),
            }
        }
        needs
    }

    fn levels(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |level| level.around)
    }
}

struct UnknownName {
    at: Range<usize>,
    message: String,
    help: String,
}

impl<'a> Visible<'a> {
    /// Only `inputs` and `run`.
    pub fn inputs(inputs: &'a Value) -> Self {
        Self {
            inputs,
            steps: None,
            state: None,
            item: None,
            previous: None,
            output: None,
            args: None,
            site: TemplateSite::Work,
        }
    }

    pub fn check(self, refs: &[TemplateRefs], diagnostics: &Diagnostics) {
        for TemplateRefs { span, text, references, assumptions, .. } in refs {
            let diagnostic = |UnknownName { at, message, help }: UnknownName| {
                span.narrowed(text, &at).diagnostic(message, help)
            };
            for path in references.iter().take_while(|_| !diagnostics.is_full()) {
                if let Err(unknown) = self.resolve(path) {
                    diagnostics.add(diagnostic(unknown));
                }
            }
            for assumption in assumptions {
                match assumption {
                    // Only a warning, since a value keeps the fields that its type does not declare.
                    Assumption::Exists(path) => {
                        diagnostics.warn(|| self.resolve(path).err().map(diagnostic));
                    }
                    Assumption::CanBe(path, texts) => {
                        let schema = self.type_of(path);
                        for (text, at) in texts {
                            diagnostics.warn(|| outside_enum(schema, text, at).map(diagnostic));
                        }
                    }
                }
            }
        }
    }

    pub fn type_of(self, path: &Reference) -> &'a Value {
        self.resolve(path).unwrap_or(UNKNOWN)
    }

    fn resolve(self, path: &Reference) -> Result<&'a Value, UnknownName> {
        let [Part::Name(root, at), rest @ ..] = path.as_slice() else { return Ok(UNKNOWN) };
        match (root.as_str(), self) {
            ("inputs", _) if !self.is_of_a_trigger() => descend(self.inputs, root.clone(), rest),
            ("steps", Self { steps: Some(steps), .. }) => step(steps, self.output, at, rest),
            ("state", Self { state: Some(keys), .. }) => state(keys, rest),
            ("item", Self { item: Some(item), .. }) => descend(item, root.clone(), rest),
            ("index", Self { item: Some(_), .. }) => Ok(UNKNOWN),
            ("previous", Self { previous: Some(it), .. })
            | ("output", Self { output: Some(it), .. }) => descend(it, root.clone(), rest),
            ("round", Self { previous: Some(_), .. }) => Ok(UNKNOWN),
            ("body" | "headers", Self { site: TemplateSite::Webhook, .. }) => Ok(UNKNOWN),
            ("run", Self { site: TemplateSite::Notification, .. }) => {
                descend(&NOTIFIED_RUN, root.clone(), rest)
            }
            ("run", _) => descend(&RUN, root.clone(), rest),
            ("args", Self { args: Some(args), .. }) => descend(args, root.clone(), rest),
            _ => Err(unknown_name(at, format!("`{root}` is not defined here"), self.advice(root))),
        }
    }

    fn is_of_a_trigger(self) -> bool {
        matches!(self.site, TemplateSite::Cron | TemplateSite::Webhook)
    }

    fn advice(self, name: &str) -> String {
        let declares = |schema: &Value| schema["properties"].get(name).is_some();
        let visible = [
            Some("inputs"),
            self.steps.and(Some("steps")),
            self.state.and(Some("state")),
            self.item.and(Some("item")),
            self.item.and(Some("index")),
            self.previous.and(Some("round")),
            self.previous.and(Some("previous")),
            self.output.and(Some("output")),
            self.args.and(Some("args")),
            Some("run"),
        ];
        match name {
            _ if self.site == TemplateSite::Cron => "a `cron` sees only `run`".into(),
            _ if self.site == TemplateSite::Webhook => advice(name, ["body", "headers", "run"]),
            "steps" | "state" | "item" | "index" | "round" | "previous" | "output"
                if self.site != TemplateSite::Work =>
            {
                "a notification is no step, and sees `inputs` and `run`; its `with` has `run.output`".into()
            }
            "item" | "index" => "only the action of a step with `for_each` sees it".into(),
            "round" | "previous" => "only the action of a step with `repeat` sees it".into(),
            "output" if self.steps.is_some() => {
                "only `until` and `every` see it; write `steps.NAME.output`".into()
            }
            "args" => "only a tool's templates see it".into(),
            "steps" | "state" => {
                "an agent's templates see only `inputs` and `run`; put it in the prompt".into()
            }
            "yes" | "no" | "on" | "off" => "write `true` or `false`".into(),
            "null" | "nil" => "did you mean `none`?".into(),
            _ if self.args.is_some_and(declares) => format!("did you mean `args.{name}`?"),
            _ if declares(self.inputs) => format!("did you mean `inputs.{name}`?"),
            _ if self.steps.is_some_and(|steps| steps.get(name).is_some()) => {
                format!("did you mean `steps.{name}.output`?")
            }
            _ => advice(name, visible.into_iter().flatten()),
        }
    }
}

/// The names that follow `steps.` in `refs`.
pub fn steps_named(refs: &[TemplateRefs]) -> impl Iterator<Item = &str> {
    refs.iter().flat_map(|template_refs| &template_refs.references).filter_map(|path| {
        match &path[..] {
            [Part::Name(root, _), Part::Name(step, _), ..] if root == "steps" => {
                Some(step.as_str())
            }
            _ => None,
        }
    })
}

pub fn names_any_of(refs: &[TemplateRefs], variables: [&str; 2]) -> bool {
    let mut roots = refs
        .iter()
        .flat_map(|template_refs| &template_refs.references)
        .flat_map(|path| path.first());
    roots.any(|root| matches!(root, Part::Name(name, _) if variables.contains(&name.as_str())))
}

fn unknown_name(
    at: &Range<usize>,
    message: impl Into<String>,
    help: impl Into<String>,
) -> UnknownName {
    UnknownName { at: at.clone(), message: message.into(), help: help.into() }
}

fn outside_enum(schema: &Value, text: &str, at: &Range<usize>) -> Option<UnknownName> {
    let options =
        schema["enum"].as_array().filter(|all| all.iter().all(|option| option != text))?;
    let help = guess(text, options.iter().filter_map(Value::as_str))
        .unwrap_or_else(|| format!("it is {}", expectation(schema)));
    let message = format!("the value that is compared with `{}` can never be that", excerpt(text));
    Some(unknown_name(at, message, help))
}

/// `output` is that of the round which has just ended, where it is in sight.
fn step<'a>(
    steps: &'a StepTypes<'_>,
    output: Option<&Value>,
    at: &Range<usize>,
    path: &[Part],
) -> Result<&'a Value, UnknownName> {
    let [Part::Name(name, at), rest @ ..] = path else {
        let help = "write `steps.NAME.output`; the names decide the order in which steps run";
        return Err(unknown_name(at, "`steps` must be followed by `.NAME`", help));
    };
    match (steps.get(name), steps.group_of(name)) {
        (Some(record), _) => descend(record, format!("steps.{name}"), rest),
        (None, Some(group)) => Err(unknown_name(
            at,
            format!("the step `{name}` is inside the group `{group}`"),
            match output.filter(|it| it["properties"].get(name).is_some()) {
                Some(_) => format!("write `output.{name}` for what it gave in this round"),
                None => format!("read it through `steps.{group}.output`"),
            },
        )),
        (None, None) => {
            Err(unknown_name(at, format!("there is no step `{name}`"), advice(name, steps.names())))
        }
    }
}

/// A key that resembles no declared one is allowed: a workflow that uses this one may declare it.
fn state(keys: &[&str], path: &[Part]) -> Result<&'static Value, UnknownName> {
    if let Some(Part::Name(name, at) | Part::Key(name, at)) = path.first()
        && !keys.contains(&name.as_str())
        && let Some(help) = guess(name, keys.iter().copied())
    {
        return Err(unknown_name(at, format!("`state` has no `{name}`"), help));
    }
    Ok(UNKNOWN)
}

fn descend<'a>(
    mut schema: &'a Value,
    mut shown: String,
    path: &[Part],
) -> Result<&'a Value, UnknownName> {
    for part in path {
        match part {
            Part::Element => {
                schema = &schema["items"];
                shown.push_str("[0]");
            }
            Part::Name(name, at) | Part::Key(name, at) => {
                schema = field(schema, name)
                    .map_err(|help| unknown_name(at, format!("`{shown}` has no `{name}`"), help))?;
                shown = format!("{shown}.{name}");
            }
        }
    }
    Ok(schema)
}

/// The type of a field, or advice on what to write instead.
fn field<'a>(schema: &'a Value, name: &str) -> Result<&'a Value, String> {
    let is_open = OPENERS.iter().any(|keyword| schema.get(keyword).is_some())
        || schema.get("additionalProperties").is_some_and(|others| others != false);
    match (schema["properties"].as_object(), schema["type"].as_str()) {
        (Some(fields), _) => match fields.get(name) {
            Some(field) => Ok(field),
            None if is_open => Ok(UNKNOWN),
            None => Err(advice(name, fields.keys().map(String::as_str))),
        },
        (None, None | Some("object")) => Ok(UNKNOWN),
        (None, Some("array")) => {
            Err(format!("it is a list: take `[0].{name}`, or `| map(attribute='{name}')`"))
        }
        (None, Some("string")) => {
            Err("it is text; a step's answer has fields only if its `output` declares them".into())
        }
        (None, Some(_)) => Err(format!("it is {}", expectation(schema))),
    }
}
