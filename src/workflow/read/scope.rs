//! Checks the names in a template against the declared types of what it can see.
//!
//! A type is a JSON Schema, and null is a type about which nothing is known.

use std::ops::Range;

use indexmap::IndexMap;
use serde_json::Value;

use super::templates::Mention;
use crate::workflow::{
    shape::expectation,
    suggest::{advice, guess},
    template::{Part, Reference},
    yaml::Mistakes,
};

pub const UNKNOWN: &Value = &Value::Null;

/// Keywords by which a schema may allow fields that its `properties` does not list.
const OPENERS: [&str; 7] =
    ["patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref", "dependentSchemas"];

/// What a template can see. `None` is out of its reach.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub inputs: &'a Value,
    /// For each step, the type of `steps.NAME`.
    pub steps: Option<&'a IndexMap<&'a str, Value>>,
    /// The keys of the state if nothing can add one, else none.
    pub state: Option<&'a [&'a str]>,
    pub item: Option<&'a Value>,
    pub args: Option<&'a Value>,
}

struct Misnomer {
    at: Range<usize>,
    message: String,
    help: String,
}

impl<'a> Scope<'a> {
    pub fn check(self, mentions: &[Mention], mistakes: &Mistakes) {
        for mention in mentions {
            for path in mention.references.iter().take_while(|_| !mistakes.is_full()) {
                if let Err(Misnomer { at, message, help }) = self.resolve(path) {
                    mistakes.add(mention.site.narrowed(&mention.text, &at).mistake(message, help));
                }
            }
        }
    }

    pub fn type_of(self, path: &Reference) -> &'a Value {
        self.resolve(path).unwrap_or(UNKNOWN)
    }

    fn resolve(self, path: &Reference) -> Result<&'a Value, Misnomer> {
        let [Part::Name(root, at), rest @ ..] = path.as_slice() else { return Ok(UNKNOWN) };
        match (root.as_str(), self) {
            ("inputs", _) => descend(self.inputs, root.clone(), rest),
            ("steps", Self { steps: Some(steps), .. }) => step(steps, at, rest),
            ("state", Self { state: Some(keys), .. }) => state(keys, rest),
            ("item", Self { item: Some(item), .. }) => descend(item, root.clone(), rest),
            ("index", Self { item: Some(_), .. }) => Ok(UNKNOWN),
            ("args", Self { args: Some(args), .. }) => descend(args, root.clone(), rest),
            _ => Err(misnomer(at, format!("`{root}` is not defined here"), self.advice(root))),
        }
    }

    fn advice(self, name: &str) -> String {
        let declares = |schema: &Value| schema["properties"].get(name).is_some();
        let visible = [
            Some("inputs"),
            self.steps.and(Some("steps")),
            self.state.and(Some("state")),
            self.item.and(Some("item")),
            self.item.and(Some("index")),
            self.args.and(Some("args")),
        ];
        match name {
            "item" | "index" => "only the action of a step with `for_each` sees it".into(),
            "args" => "only a tool's templates see it".into(),
            "steps" | "state" => {
                "an agent's templates see only `inputs`; put it in the prompt".into()
            }
            "yes" | "no" | "on" | "off" => "write `true` or `false`".into(),
            "null" | "nil" => "did you mean `none`?".into(),
            _ if self.args.is_some_and(declares) => format!("did you mean `args.{name}`?"),
            _ if declares(self.inputs) => format!("did you mean `inputs.{name}`?"),
            _ if self.steps.is_some_and(|steps| steps.contains_key(name)) => {
                format!("did you mean `steps.{name}.output`?")
            }
            _ => advice(name, visible.into_iter().flatten()),
        }
    }
}

/// The names that follow `steps.` in `mentions`.
pub fn steps_named(mentions: &[Mention]) -> impl Iterator<Item = &str> {
    mentions.iter().flat_map(|mention| &mention.references).filter_map(|path| match &path[..] {
        [Part::Name(root, _), Part::Name(step, _), ..] if root == "steps" => Some(step.as_str()),
        _ => None,
    })
}

/// Whether `mentions` need to be inside a `for_each`.
pub fn names_an_item(mentions: &[Mention]) -> bool {
    let mut roots =
        mentions.iter().flat_map(|mention| &mention.references).flat_map(|path| path.first());
    roots.any(|root| matches!(root, Part::Name(name, _) if name == "item" || name == "index"))
}

fn misnomer(at: &Range<usize>, message: impl Into<String>, help: impl Into<String>) -> Misnomer {
    Misnomer { at: at.clone(), message: message.into(), help: help.into() }
}

fn step<'a>(
    steps: &'a IndexMap<&str, Value>,
    at: &Range<usize>,
    path: &[Part],
) -> Result<&'a Value, Misnomer> {
    let [Part::Name(name, at), rest @ ..] = path else {
        let help = "write `steps.NAME.output`; the names decide the order in which steps run";
        return Err(misnomer(at, "`steps` must be followed by `.NAME`", help));
    };
    match steps.get(name.as_str()) {
        Some(record) => descend(record, format!("steps.{name}"), rest),
        None => Err(misnomer(
            at,
            format!("there is no step `{name}`"),
            advice(name, steps.keys().copied()),
        )),
    }
}

/// A key that resembles none of these may come from a workflow that uses this one.
fn state(keys: &[&str], path: &[Part]) -> Result<&'static Value, Misnomer> {
    if let Some(Part::Name(name, at) | Part::Key(name, at)) = path.first()
        && !keys.contains(&name.as_str())
        && let Some(help) = guess(name, keys.iter().copied())
    {
        return Err(misnomer(at, format!("`state` has no `{name}`"), help));
    }
    Ok(UNKNOWN)
}

fn descend<'a>(
    mut schema: &'a Value,
    mut shown: String,
    path: &[Part],
) -> Result<&'a Value, Misnomer> {
    for part in path {
        match part {
            Part::Element => {
                schema = &schema["items"];
                shown.push_str("[0]");
            }
            Part::Name(name, at) | Part::Key(name, at) => {
                schema = field(schema, name)
                    .map_err(|help| misnomer(at, format!("`{shown}` has no `{name}`"), help))?;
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
