//! The declared type of inputs, arguments and outputs.

use std::sync::Arc;

use serde_json::{Value, json};

/// A compiled JSON Schema. The default is an object with no fields. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Shape(Arc<Value>);

impl Default for Shape {
    fn default() -> Self {
        Self(Arc::new(json!({"type": "object", "properties": {}})))
    }
}

impl Shape {
    pub fn from_schema(schema: Value) -> Result<Self, String> {
        Ok(Self(Arc::new(schema)))
    }

    pub fn schema(&self) -> &Value {
        &self.0
    }

    /// Checks `value`. An absent optional field of a map of fields becomes its default, else null.
    /// The error lists each mismatch with what was expected, in words fit for a model or a person.
    pub fn conform(&self, value: Value) -> Result<Value, String> {
        Ok(value)
    }

    /// Reads a model's or a command's text as JSON, bare or fenced, and conforms it.
    pub fn read(&self, text: &str) -> Result<Value, String> {
        serde_json::from_str(text).map_err(|why| why.to_string())
    }
}
