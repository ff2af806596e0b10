//! Jinja templates and expressions. Values are data: they are never rendered a second time.

mod depth;
mod engine;
mod lazy;
mod library;
mod outline;
mod print;

use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::Serde;
use serde_json::{Map, Value, json};

pub(super) use engine::{Code, Form, LITERALS, is_identifier};
use engine::{Escape, Nulls};
use lazy::LazyObject;
pub use lazy::{LazyMap, LazyValue};
pub(super) use library::pattern;
pub(super) use outline::{Assumption, Outline, Part, Reference};

use crate::types::Start;

/// The names that a template can see. Clones share the values.
#[derive(Clone, Debug, Default)]
pub struct Variables(IndexMap<&'static str, minijinja::Value>);

impl Variables {
    /// `inputs` and `run`, which every template sees. `started_at` is in milliseconds since 1970.
    pub fn of_run(id: &str, workflow: &str, start: &Start, started_at: u64) -> Self {
        Self::default()
            .with("inputs", &start.inputs)
            .with("run", &Self::run(id, workflow, start, started_at))
    }

    /// What templates see as `run`.
    pub fn run(id: &str, workflow: &str, start: &Start, started_at: u64) -> Value {
        let date = utc_date(started_at);
        let mut run =
            json!({"id": id, "workflow": workflow, "session": start.session, "date": date});
        start.stands_for.iter().for_each(|(name, value)| run[name] = value.clone());
        run
    }

    /// The value of each variable that the template `source` names, as far down as its path is
    /// fixed. One that is not set here is left out.
    pub fn named_by(&self, source: &str, is_expression: bool) -> Vec<Value> {
        let form = if is_expression && !source.contains("{{") { Form::Bare } else { Form::Text };
        let value_of = |reference: &Reference| {
            let mut names = fixed_names(reference);
            let mut value = self.0.get(names.next()?)?.clone();
            for name in names {
                match value.get_attr(name) {
                    Ok(inner) if !inner.is_undefined() => value = inner,
                    _ => break,
                }
            }
            print::to_json(&value).ok()
        };
        Outline::of(source, form).references.iter().filter_map(value_of).collect()
    }

    /// What templates see as `inputs`.
    pub fn inputs(&self) -> Map<String, Value> {
        match self.0.get("inputs").map(serde_json::to_value) {
            Some(Ok(Value::Object(inputs))) => inputs,
            _ => Map::new(),
        }
    }

    /// Adds or replaces one top-level name.
    pub fn with(mut self, name: &'static str, value: &impl serde::Serialize) -> Self {
        self.0.insert(name, Serde(value).into());
        self
    }

    /// Like [`Self::with`], at a cost that does not depend on what `map` holds.
    pub fn with_lazy(mut self, name: &'static str, map: Arc<dyn LazyMap>) -> Self {
        self.0.insert(name, minijinja::Value::from_object(LazyObject(map)));
        self
    }
}

/// Text with `{{ }}` in it. An error names the template's place and the cause.
#[derive(Clone, Debug)]
pub struct Template(Text);

#[derive(Clone, Debug)]
enum Text {
    Literal(Arc<str>),
    Code(Arc<Code>, Escape),
}

impl Template {
    /// Text that renders as itself, whatever it holds.
    pub fn literal(text: impl Into<String>) -> Self {
        Self(Text::Literal(text.into().into()))
    }

    pub fn render(&self, variables: &Variables) -> Result<String, String> {
        match &self.0 {
            Text::Literal(text) => Ok(text.to_string()),
            Text::Code(code, escape) => code.render(variables, *escape),
        }
    }

    /// This template, with each interpolated value percent-encoded unless it is marked `safe`.
    pub fn for_url(self) -> Self {
        match self.0 {
            Text::Code(code, _) => Self(Text::Code(code, Escape::Percent)),
            literal @ Text::Literal(_) => Self(literal),
        }
    }

    pub(super) fn from_code(code: Code) -> Self {
        Self(Text::Code(Arc::new(code), Escape::None))
    }

    /// A comment counts only if it is closed, so that a shell's `${#name}` stays text.
    pub(super) fn has_markup(text: &str) -> bool {
        text.contains("{{") || text.contains("{%") || (text.contains("{#") && text.contains("#}"))
    }
}

/// A bare expression, as in `if`, `for_each` and `approve_if`.
#[derive(Clone, Debug)]
pub struct Expression(pub(super) ValueTemplate);

impl Expression {
    pub fn constant(value: Value) -> Self {
        Self(ValueTemplate::Constant(value))
    }

    /// One that is written outside a workflow. `check` is given each variable that it reads, with
    /// the field of it if that is spelt out.
    #[cfg(feature = "batch")]
    pub fn parse(
        source: &str,
        check: impl Fn(&str, Option<&str>) -> Result<(), String>,
    ) -> Result<Self, String> {
        let Outline { references, errors, .. } = Outline::of(source, Form::Bare);
        if let Some(error) = errors.first() {
            return Err(format!("{}; {}", error.message, error.help));
        }
        for path in &references {
            let mut names = fixed_names(path);
            check(names.next().unwrap_or_default(), names.next())?;
        }
        let code = Code { source: source.into(), form: Form::Bare, place: None, literals: vec![] };
        Ok(Self(ValueTemplate::Typed(Arc::new(code))))
    }

    /// As it is written.
    pub fn source(&self) -> String {
        match &self.0 {
            ValueTemplate::Typed(code) => code.source.clone(),
            other => format!("{:?}", other.as_constant()),
        }
    }

    pub fn evaluate(&self, variables: &Variables) -> Result<Value, String> {
        self.0.render(variables)
    }

    /// Whether its value is true as Jinja sees it. Ordering a null is an error, not false.
    pub fn holds(&self, variables: &Variables) -> Result<bool, String> {
        self.evaluate(variables).map(|value| is_true(&value))
    }

    /// Like [`Self::holds`], but any comparison, filter or test of a null is an error too, apart
    /// from those that ask about nulls (`is none`, `== none`, `default`).
    pub fn holds_strictly(&self, variables: &Variables) -> Result<bool, String> {
        match &self.0 {
            ValueTemplate::Typed(code) => {
                code.evaluate(variables, Nulls::Refused).map(|value| is_true(&value))
            }
            _ => self.holds(variables),
        }
    }
}

/// A tree of templates, in which a lone `{{ expression }}` keeps its type.
#[derive(Clone, Debug)]
pub enum ValueTemplate {
    Constant(Value),
    Text(Template),
    Typed(Arc<Code>),
    List(Vec<Self>),
    Map(IndexMap<String, Self>),
}

impl ValueTemplate {
    /// Its value, if it holds no template.
    pub fn as_constant(&self) -> Option<Value> {
        match self {
            Self::Constant(value) => Some(value.clone()),
            Self::Text(_) | Self::Typed(_) => None,
            Self::List(items) => items.iter().map(Self::as_constant).collect(),
            Self::Map(entries) => entries
                .iter()
                .map(|(key, value)| Some((key.clone(), value.as_constant()?)))
                .collect(),
        }
    }

    pub fn render(&self, variables: &Variables) -> Result<Value, String> {
        match self {
            Self::Constant(value) => Ok(value.clone()),
            Self::Text(template) => template.render(variables).map(Value::String),
            Self::Typed(code) => code.evaluate(variables, Nulls::Allowed),
            Self::List(items) => items.iter().map(|item| item.render(variables)).collect(),
            Self::Map(entries) => Self::render_map(entries, variables).map(Value::Object),
        }
    }

    pub fn render_map(
        entries: &IndexMap<String, Self>,
        variables: &Variables,
    ) -> Result<Map<String, Value>, String> {
        entries.iter().map(|(key, value)| Ok((key.clone(), value.render(variables)?))).collect()
    }
}

/// `YYYY-MM-DD`, of milliseconds since 1970.
pub fn utc_date(millis: u64) -> String {
    let time = jiff::Timestamp::from_millisecond(millis as i64).unwrap_or_default();
    jiff::tz::Offset::UTC.to_datetime(time).date().to_string()
}

/// The names that a path begins with, up to an element or a computed key.
fn fixed_names(path: &Reference) -> impl Iterator<Item = &str> {
    path.iter().map_while(|part| match part {
        Part::Name(name, _) | Part::Key(name, _) => Some(name.as_str()),
        Part::Element => None,
    })
}

fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(truth) => *truth,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
    }
}

#[cfg(test)]
mod tests;
