//! Mistakes in a file, shown as a compiler shows them. An excerpt never shows a key.

use std::{
    cell::RefCell,
    ops::Range,
    sync::{Arc, OnceLock},
};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use indexmap::IndexSet;

use super::mask::masked;
use crate::types::{Error, Result};

const MOST_SHOWN: usize = 100;
/// Past this many, more would only cost time.
const MOST_KEPT: usize = 1_000;

/// A file's text, and what to call it.
#[derive(Default)]
pub struct Source {
    label: String,
    text: String,
    line_starts: OnceLock<Vec<usize>>,
}

/// A place in a file.
#[derive(Clone, Debug)]
pub struct Site {
    source: Arc<Source>,
    span: Range<usize>,
}

#[derive(Debug)]
pub struct Mistake {
    site: Site,
    message: String,
    help: String,
}

/// Every mistake found so far, in any number of files.
#[derive(Debug, Default)]
pub struct Mistakes(RefCell<Vec<Mistake>>);

impl Source {
    pub fn new(label: &str, text: String) -> Self {
        Self { label: label.into(), text, line_starts: OnceLock::new() }
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The number, from 1, of the line that holds the byte at `offset`.
    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts().partition_point(|start| *start <= offset)
    }

    /// Where the line starts, and its text.
    pub fn line(&self, number: usize) -> (usize, &str) {
        let start = self.line_starts().get(number.saturating_sub(1)).copied().unwrap_or(0);
        (start, self.text[start..].lines().next().unwrap_or_default())
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            [0].into_iter().chain(self.text.match_indices('\n').map(|(at, _)| at + 1)).collect()
        })
    }
}

// The text may hold a key.
impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.label.fmt(f)
    }
}

impl Site {
    pub fn new(source: &Arc<Source>, span: Range<usize>) -> Self {
        Self { source: source.clone(), span }
    }

    pub fn mistake(&self, message: impl Into<String>, help: impl Into<String>) -> Mistake {
        Mistake { site: self.clone(), message: message.into(), help: help.into() }
    }

    /// `FILE:LINE`
    pub fn place(&self) -> String {
        format!("{}:{}", self.source.label, self.source.line_of(self.span.start))
    }

    /// Where `text[part]` was written, if `text` is this scalar's value. Escapes and folding move
    /// offsets, so it looks for the same occurrence of the same words.
    pub fn narrowed(&self, text: &str, part: &Range<usize>) -> Self {
        let find = || {
            let words = text.get(part.clone())?.lines().next().filter(|words| !words.is_empty())?;
            let earlier = text.get(..part.start)?.matches(words).count();
            let (at, _) =
                self.source.text.get(self.span.clone())?.match_indices(words).nth(earlier)?;
            Some(self.span.start + at..self.span.start + at + words.len())
        };
        Self::new(&self.source, find().unwrap_or_else(|| self.span.clone()))
    }
}

impl Mistake {
    fn render(&self) -> String {
        let Site { source, span } = &self.site;
        let number = source.line_of(span.start.min(source.text.trim_end().len()));
        let (start, line) = source.line(number);
        let line = masked(&source.text[..start], line);
        let within = |offset: usize| line.floor_char_boundary(offset.saturating_sub(start));
        let marked = within(span.start)..within(span.end.max(span.start));
        let excerpt = Snippet::source(line.as_str())
            .path(source.label())
            .line_start(number)
            .annotation(AnnotationKind::Primary.span(marked));
        let report = Level::ERROR.primary_title(&self.message).element(excerpt);
        Renderer::plain().render(&[report.element(Level::HELP.message(&self.help))])
    }
}

impl Mistakes {
    pub fn add(&self, mistake: Mistake) {
        if !self.is_full() {
            self.0.borrow_mut().push(mistake);
        }
    }

    /// Whether more would be dropped, so that there is no point in looking for suggestions.
    pub fn is_full(&self) -> bool {
        self.0.borrow().len() >= MOST_KEPT
    }

    /// `value` if nothing is wrong, else one error that lists the mistakes by file and line.
    pub fn finish<T>(self, value: Option<T>) -> Result<T> {
        let mut mistakes = self.0.into_inner();
        if let (Some(value), true) = (value, mistakes.is_empty()) {
            return Ok(value);
        }
        let files: IndexSet<_> =
            mistakes.iter().map(|each| each.site.source.label.clone()).collect();
        let order = |each: &Mistake| {
            (
                files.get_index_of(&each.site.source.label),
                each.site.span.start,
                each.message.clone(),
            )
        };
        mistakes.sort_by_cached_key(order);
        mistakes.dedup_by_key(|each| order(each));
        let mut shown: Vec<_> = mistakes.iter().take(MOST_SHOWN).map(Mistake::render).collect();
        if mistakes.len() > MOST_SHOWN {
            shown.push(format!("Only the first {MOST_SHOWN} mistakes are shown."));
        }
        // Whoever prints an error says "error: " first.
        Err(Error::invalid(shown.join("\n\n").trim_start_matches("error: ")))
    }
}
