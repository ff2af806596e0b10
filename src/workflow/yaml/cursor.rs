//! Reads typed values from a document. A read that yields `None` or nothing has added a diagnostic.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use regex::Regex;
use serde_json::Value;

use super::{Diagnostics, Kind, Node, Source, Span, Style, node::typed};
use crate::workflow::{
    parse_duration,
    suggest::{advice, excerpt, listed, nearest},
    template::pattern,
};

/// One value in a document.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    pub node: &'a Node,
    /// The nearest key above it.
    key: Option<&'a Node>,
    pub source: &'a Arc<Source>,
    pub diagnostics: &'a Diagnostics,
}

/// A map whose keys have been checked. A key with no value counts as absent.
pub struct Section<'a> {
    pub at: Cursor<'a>,
    entries: Vec<(&'a str, Cursor<'a>)>,
}

impl<'a> Cursor<'a> {
    pub fn new(node: &'a Node, source: &'a Arc<Source>, diagnostics: &'a Diagnostics) -> Self {
        Self { node, key: None, source, diagnostics }
    }

    /// Another value under the same key.
    pub fn at(self, node: &'a Node) -> Self {
        Self { node, ..self }
    }

    /// The key above this value, to point a diagnostic at it.
    pub fn key(self) -> Self {
        self.at(self.key.unwrap_or(self.node))
    }

    pub fn name(self) -> &'a str {
        self.key.and_then(Node::text).unwrap_or_default()
    }

    pub fn span(self) -> Span {
        let node = if self.node.span.is_empty() { self.key().node } else { self.node };
        Span::new(self.source, node.span.clone())
    }

    pub fn complain(self, message: impl Into<String>, help: impl Into<String>) {
        self.diagnostics.add(self.span().diagnostic(message, help));
    }

    pub fn warn(self, message: impl Into<String>, help: impl Into<String>) {
        self.diagnostics.warn(|| Some(self.span().diagnostic(message, help)));
    }

    /// Notes that `name`, written here, is no `what`.
    pub fn unknown<'k>(self, what: &str, name: &str, known: impl IntoIterator<Item = &'k str>) {
        if !self.diagnostics.is_full() {
            self.complain(format!("there is no {what} `{}`", excerpt(name)), advice(name, known));
        }
    }

    /// Notes that this value is not `what`.
    pub fn expected<T>(self, what: &str, help: &str) -> Option<T> {
        let found = match &self.node.kind {
            Kind::Unknown => return None,
            Kind::Null => "empty".into(),
            Kind::Scalar(_, Style::Expanded) => "what its variable holds".into(),
            // A misplaced value may be an API key, so only a single word is quoted.
            Kind::Scalar(text, _) if text.len() > 12 => "this text".into(),
            Kind::Scalar(text, Style::Quoted) => format!("the text {text:?}"),
            Kind::Scalar(text, Style::Plain) => format!("`{text}`"),
            Kind::List(_) => "a list".into(),
            Kind::Map(_) => "a map".into(),
        };
        let subject = self.key.map_or("the file".into(), |_| format!("`{}`", excerpt(self.name())));
        self.complain(format!("{subject} must be {what}, not {found}"), help);
        None
    }

    pub fn is_map(self) -> bool {
        matches!(self.node.kind, Kind::Map(_))
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.kind, Kind::List(_))
    }

    pub fn is_null(self) -> bool {
        matches!(self.node.kind, Kind::Null)
    }

    /// Any scalar, as it was written.
    pub fn text(self) -> Option<&'a str> {
        let help =
            "put text in quotes if it holds `: `, begins with a bracket, or is `null` or `~`";
        self.node.text().or_else(|| self.expected("text", help))
    }

    pub fn string(self) -> Option<String> {
        self.text().map(Into::into)
    }

    pub fn strings(self) -> Vec<String> {
        self.one_or_many().filter_map(Self::string).collect()
    }

    pub fn boolean(self) -> Option<bool> {
        let value = self.typed().and_then(|value| value.as_bool());
        value.or_else(|| {
            self.expected("a boolean", "write `true` or `false`; `yes` and `no` are text")
        })
    }

    /// A whole number of at least `least`.
    pub fn count<T: TryFrom<u64>>(self, least: u64) -> Option<T> {
        let whole = |value: Value| {
            let float = value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
            value.as_u64().or(float.map(|number| number as u64))
        };
        let count = self.typed().and_then(whole).filter(|count| *count >= least);
        count.and_then(|count| count.try_into().ok()).or_else(|| {
            let what = format!("a whole number from {least} up");
            self.expected(&what, "write digits alone, with no quotes or separators")
        })
    }

    pub fn number(self, range: RangeInclusive<f64>) -> Option<f64> {
        let number = self.typed().and_then(|value| value.as_f64());
        number.filter(|number| range.contains(number)).or_else(|| {
            let what = match range.into_inner() {
                (least, f64::INFINITY) => format!("a number from {least} up"),
                (least, most) => format!("a number from {least} to {most}"),
            };
            self.expected(&what, "write it like `0.5`, with no quotes or unit")
        })
    }

    pub fn duration(self) -> Option<Duration> {
        let duration = self.node.text().and_then(parse_duration).filter(|time| !time.is_zero());
        let help = "write `500ms`, `30s`, `5m`, `2h`, or a number of seconds";
        duration.or_else(|| self.expected("a duration above zero", help))
    }

    pub fn pattern(self) -> Option<Regex> {
        let help = "put it in single quotes, with a backslash before a literal `(` or `[`";
        pattern(self.text()?).map_err(|why| self.complain(why, help)).ok()
    }

    /// The value that goes with the word written here.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Option<T> {
        let word = self.node.text().unwrap_or_default();
        let words = || choices.iter().map(|(word, _)| *word);
        let chosen = choices.iter().find(|(choice, _)| *choice == word).map(|(_, value)| *value);
        chosen.or_else(|| {
            self.expected(&format!("one of {}", listed(words())), &advice(word, words()))
        })
    }

    /// The items of a list; anything else is a list of one.
    pub fn one_or_many(self) -> impl Iterator<Item = Self> {
        let items = match &self.node.kind {
            Kind::List(items) => items,
            _ => std::slice::from_ref(self.node),
        };
        items.iter().map(move |item| self.at(item))
    }

    /// The values of a map, whose keys are their [`Self::name`]s.
    pub fn entries(self) -> impl Iterator<Item = Self> {
        let entries = match &self.node.kind {
            Kind::Map(entries) => &entries[..],
            Kind::Null => &[],
            _ => self
                .expected("a map", "write `key: value` on each line, indented")
                .unwrap_or(&[][..]),
        };
        entries.iter().map(move |(key, node)| Self { node, key: Some(key), ..self })
    }

    /// The entries of a map, less those whose key begins with `x-`.
    pub fn declarations(self) -> impl Iterator<Item = Self> {
        self.entries().filter(|entry| !entry.name().starts_with("x-"))
    }

    /// A map that may have only these keys. A misspelt key is a mistake, and is then read as the
    /// key that was meant, so that it causes no second one.
    pub fn section(self, keys: &'a [impl AsRef<str>]) -> Section<'a> {
        self.section_with_mix_ups(keys, &[])
    }

    /// Like [`Self::section`]. The first key of each pair counts as a misspelling of the second.
    pub fn section_with_mix_ups(
        self,
        keys: &'a [impl AsRef<str>],
        mix_ups: &[(&str, &str)],
    ) -> Section<'a> {
        let known = || keys.iter().map(AsRef::as_ref);
        let mut entries = Vec::new();
        for entry in self.declarations() {
            let mut name = known().find(|key| *key == entry.name());
            if name.is_none() {
                let message = format!("unknown key `{}`", excerpt(entry.name()));
                let mix_up = mix_ups.iter().find(|(wrong, _)| *wrong == entry.name());
                let word = mix_up.map_or(entry.name(), |(_, meant)| *meant);
                entry.key().complain(message, advice(word, known()));
                name = nearest(word, known()).filter(|key| self.node.get(key).is_none());
            }
            entries.extend(name.filter(|_| !entry.is_null()).map(|name| (name, entry)));
        }
        Section { at: self, entries }
    }

    fn typed(self) -> Option<Value> {
        match &self.node.kind {
            Kind::Scalar(text, Style::Plain | Style::Expanded) => typed(text.trim()),
            _ => None,
        }
    }
}

impl<'a> Section<'a> {
    pub fn get(&self, key: &str) -> Option<Cursor<'a>> {
        self.entries.iter().find(|(name, _)| *name == key).map(|(_, value)| *value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// The value of `key`, as `read` takes it.
    pub fn read<T>(&self, key: &str, read: impl FnOnce(Cursor<'a>) -> Option<T>) -> Option<T> {
        self.get(key).and_then(read)
    }

    /// The value of `key`, or an empty one.
    pub fn read_or_default<T: Default>(&self, key: &str, read: impl FnOnce(Cursor<'a>) -> T) -> T {
        self.get(key).map(read).unwrap_or_default()
    }

    /// The value of a key that must be there.
    pub fn require(&self, key: &str) -> Option<Cursor<'a>> {
        self.get(key).or_else(|| self.lacks(&format!("`{key}`"), "add it"))
    }

    /// The one of `keys` that is there.
    pub fn one_of<'k>(&self, keys: &[&'k str]) -> Option<(&'k str, Cursor<'a>)> {
        let mut present = keys.iter().filter_map(|key| Some((*key, self.get(key)?)));
        let first = present.next()?;
        for (other, at) in present {
            let help = format!("keep one of {}", listed(keys.iter().copied()));
            at.key().complain(format!("`{other}` cannot go with `{}`", first.0), help);
        }
        Some(first)
    }

    /// Notes that this section lacks `what`, unless it is already known to be no map.
    pub fn lacks<T>(&self, what: &str, help: &str) -> Option<T> {
        if self.at.is_map() || self.at.is_null() {
            let subject =
                self.at.key.map_or("the file".into(), |_| format!("`{}`", self.at.name()));
            self.at.key().complain(format!("{subject} needs {what}"), help);
        }
        None
    }

    /// Notes each of `keys` that is there, because it belongs only with `owner`.
    pub fn forbid(&self, keys: &[&str], owner: &str) {
        for at in keys.iter().filter_map(|key| self.get(key)) {
            at.key().complain(format!("`{}` goes only with {owner}", at.name()), "remove it");
        }
    }
}
