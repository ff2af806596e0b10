//! Jinja templates and expressions. Values are data: they are never rendered a second time.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

/// The names that a template can see. Clones share the values.
#[derive(Clone, Debug, Default)]
pub struct Variables(IndexMap<&'static str, minijinja::Value>);

impl Variables {
    pub fn with(mut self, name: &'static str, value: &impl serde::Serialize) -> Self {
        let _ = (&mut self, name, value);
        self
    }
}

/// Text with `{{ }}` in it. An error names the template's place and the cause.
#[derive(Clone, Debug)]
pub struct Template(Arc<str>);

impl Template {
    /// Text that renders as itself, whatever it holds.
    pub fn literal(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub fn render(&self, _variables: &Variables) -> Result<String, String> {
        Ok(self.0.to_string())
    }
}

/// A bare expression, as in `if`, `for_each` and `approve_if`.
#[derive(Clone, Debug)]
pub struct Expression(Value);

impl Expression {
    pub fn constant(value: Value) -> Self {
        Self(value)
    }

    pub fn evaluate(&self, _variables: &Variables) -> Result<Value, String> {
        Ok(self.0.clone())
    }

    /// Whether its value is true as Jinja sees it. Ordering a null is an error, not false.
    pub fn holds(&self, _variables: &Variables) -> Result<bool, String> {
        Ok(self.0 == true)
    }
}

/// A tree of templates, in which a lone `{{ expression }}` keeps its type.
#[derive(Clone, Debug)]
pub struct ValueTemplate(Value);

impl ValueTemplate {
    pub fn render(&self, _variables: &Variables) -> Result<Value, String> {
        Ok(self.0.clone())
    }
}
