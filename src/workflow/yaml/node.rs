//! The tree of a YAML document. Clones share their children, so an alias costs nothing.

use std::{ops::Range, sync::Arc};

use serde_json::{Number, Value};

use super::Source;

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// In bytes. An alias has the span of its anchor's value.
    pub span: Range<usize>,
    pub kind: Kind,
}

#[derive(Clone, Debug, Default)]
pub enum Kind {
    #[default]
    Null,
    Scalar(Arc<str>, Style),
    List(Arc<[Node]>),
    /// Keys are scalars, and none repeats.
    Map(Arc<[(Node, Node)]>),
    /// A value that depends on a variable which has not been looked up.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// It may be a number or a boolean.
    Plain,
    Quoted,
    /// It came from a variable: text, unless a number or a boolean is asked for.
    Expanded,
}

impl Node {
    pub fn with_kind(&self, kind: Kind) -> Self {
        Self { span: self.span.clone(), kind }
    }

    /// A scalar as it was written, be it a number.
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = match &self.kind {
            Kind::Map(entries) => &entries[..],
            _ => &[],
        };
        entries.iter().map(|(key, value)| (key.text().unwrap_or_default(), value))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().find(|(name, _)| *name == key).map(|(_, value)| value)
    }

    /// This map with each value replaced, or dropped for `None`. Anything else stays as it is.
    pub fn map_entries(&self, mut change: impl FnMut(&str, &Self) -> Option<Self>) -> Self {
        let Kind::Map(entries) = &self.kind else { return self.clone() };
        let changed = entries.iter().filter_map(|(key, value)| {
            Some((key.clone(), change(key.text().unwrap_or_default(), value)?))
        });
        self.with_kind(Kind::Map(changed.collect()))
    }

    /// This tree with each scalar value replaced, or dropped for `None`.
    pub fn map_scalars(
        &self,
        change: &mut impl FnMut(&Self, &str) -> Option<Self>,
    ) -> Option<Self> {
        match &self.kind {
            Kind::Scalar(text, _) => change(self, text),
            Kind::List(items) => {
                let changed = items.iter().filter_map(|item| item.map_scalars(change));
                Some(self.with_kind(Kind::List(changed.collect())))
            }
            Kind::Map(_) => Some(self.map_entries(|_, value| value.map_scalars(change))),
            Kind::Null | Kind::Unknown => Some(self.clone()),
        }
    }

    pub fn to_json(&self) -> Value {
        match &self.kind {
            Kind::Null | Kind::Unknown => Value::Null,
            Kind::Scalar(text, Style::Plain) => typed(text).unwrap_or_else(|| (**text).into()),
            Kind::Scalar(text, _) => (**text).into(),
            Kind::List(items) => items.iter().map(Self::to_json).collect(),
            Kind::Map(_) => self.entries().map(|(key, value)| (key, value.to_json())).collect(),
        }
    }

    /// YAML that parses to this tree, without comments or anchors. Values keep the line numbers
    /// that they have in `source` wherever their order allows.
    pub fn to_yaml(&self, source: &Source) -> String {
        let mut writer = Writer { source, text: String::new(), line: 1 };
        writer.node(self);
        writer.text
    }
}

/// The boolean or number that plain `text` is in YAML 1.2's core schema.
pub fn typed(text: &str) -> Option<Value> {
    let in_radix = |prefix, radix| u64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
    match text {
        "true" | "True" | "TRUE" => Some(true.into()),
        "false" | "False" | "FALSE" => Some(false.into()),
        _ => (text.parse::<i64>().ok().map(Value::from))
            .or_else(|| text.parse::<u64>().ok().map(Value::from))
            .or_else(|| in_radix("0x", 16).or_else(|| in_radix("0o", 8)).map(Value::from))
            .or_else(|| Number::from_f64(text.parse().ok()?).map(Value::Number)),
    }
}

struct Writer<'a> {
    source: &'a Source,
    text: String,
    line: usize,
}

impl Writer<'_> {
    fn node(&mut self, node: &Node) {
        for _ in self.line..self.source.line_of(node.span.start) {
            self.text.push_str("\n ");
            self.line += 1;
        }
        match &node.kind {
            Kind::Null | Kind::Unknown => self.text.push_str("null"),
            Kind::Scalar(text, Style::Plain) if typed(text).is_some() => self.text.push_str(text),
            Kind::Scalar(text, _) => self.quoted(text),
            Kind::List(items) => {
                self.text.push('[');
                for item in items.iter() {
                    self.node(item);
                    self.text.push_str(", ");
                }
                self.text.push(']');
            }
            Kind::Map(entries) => {
                self.text.push('{');
                for (key, value) in entries.iter() {
                    self.node(key);
                    self.text.push_str(": ");
                    self.node(value);
                    self.text.push_str(", ");
                }
                self.text.push('}');
            }
        }
    }

    fn quoted(&mut self, text: &str) {
        self.text.push('"');
        for c in text.chars() {
            match c {
                '"' | '\\' => self.text.extend(['\\', c]),
                '\n' => self.text.push_str("\\n"),
                _ if c.is_control() || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}') => {
                    self.text.push_str(&format!("\\u{:04x}", u32::from(c)));
                }
                _ => self.text.push(c),
            }
        }
        self.text.push('"');
    }
}
