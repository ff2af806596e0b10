//! The replies that a model may write: prose, an answer that fits a schema, or one call to a real
//! tool with arguments that fit its schema.

use candle_core::{Error, Result};
use llguidance::{
    Matcher, ParserFactory,
    api::TopLevelGrammar,
    toktrie::{InferenceCapabilities, TokEnv},
};
use serde_json::{Value, json};

use super::chat::{BEFORE_ARGUMENTS, BEFORE_NAME, CALL_END, CALL_TAG};
use crate::{
    types::{ToolChoice, ToolSpec},
    wire::without_extras,
};

const ANY_TEXT: &str = "/(?s:.*)/";

/// What one reply may be.
#[derive(Clone)]
pub struct Form {
    pub tools: Vec<ToolSpec>,
    pub choice: ToolChoice,
    pub answer_schema: Option<Value>,
}

impl Form {
    pub fn allows_calls(&self) -> bool {
        !self.tools.is_empty() && self.choice != ToolChoice::None
    }
}

pub struct Grammars(ParserFactory);

impl Grammars {
    pub fn new(vocabulary: &TokEnv) -> Result<Self> {
        let factory = ParserFactory::new(vocabulary, InferenceCapabilities::default(), &[]);
        let mut factory = factory.map_err(Error::msg)?;
        factory.quiet();
        Ok(Self(factory))
    }

    pub fn matcher(&self, form: &Form) -> Result<Matcher> {
        let answer = match &form.answer_schema {
            Some(schema) => self.json(schema, &json!({})),
            None if form.allows_calls() || form.tools.is_empty() => ANY_TEXT.into(),
            // A model that sees tools tries to call them, and would settle for a misspelt tag.
            None => "/[^<\\s](?s:.*)/".into(),
        };
        if !form.allows_calls() {
            return self.compile(format!("start: {answer}"));
        }
        let start = match (form.choice, &form.answer_schema) {
            (ToolChoice::Expected, _) => format!("start: {} call", json!(CALL_TAG)),
            (_, Some(_)) => format!("start: answer | {} call", json!(CALL_TAG)),
            (_, None) => {
                format!("start: answer | lead call\nlead[lazy]: {ANY_TEXT} {}", json!(CALL_TAG))
            }
        };
        self.compile(format!("{start}\nanswer: {answer}\n{}", self.call_rules(&form.tools)))
    }

    fn call_rules(&self, tools: &[ToolSpec]) -> String {
        let calls = tools.iter().map(|tool| {
            let opening = json!(format!("{BEFORE_NAME}{}{BEFORE_ARGUMENTS}", tool.name));
            let arguments = self.json(&tool.parameters, &json!({"type": "object"}));
            format!("{opening} {arguments} {}", json!(CALL_END))
        });
        format!("call: {}", calls.collect::<Vec<_>>().join(" | "))
    }

    /// The rule for JSON that fits `schema`, or `fallback` if no grammar can express that. The
    /// agent validates every call and answer anyway.
    fn json(&self, schema: &Value, fallback: &Value) -> String {
        // A small model invents fields wherever it may.
        [without_extras(schema), schema.clone()]
            .into_iter()
            .map(json_rule)
            .find(|rule| self.compile(format!("start: {rule}")).is_ok())
            .unwrap_or_else(|| json_rule(fallback.clone()))
    }

    fn compile(&self, grammar: String) -> Result<Matcher> {
        let parser =
            self.0.create_parser(TopLevelGrammar::from_lark(grammar)).map_err(Error::msg)?;
        Ok(Matcher::new(Ok(parser)))
    }
}

fn json_rule(schema: Value) -> String {
    let mut schema = if schema.is_object() { schema } else { json!({}) };
    // With the spacing fixed, the model cannot get lost in white space.
    schema["x-guidance"] = json!({
        "item_separator": ", ",
        "key_separator": ": ",
        "whitespace_flexible": false,
        "coerce_one_of": true,
        "lenient": true,
    });
    format!("%json {schema}")
}

#[cfg(test)]
mod tests;
