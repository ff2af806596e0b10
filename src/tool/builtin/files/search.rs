//! `list_files` and `search_files`. They follow no link, and skip what Git ignores.

use std::path::Path;

use ignore::{DirEntry, WalkBuilder};
use regex::Regex;
use serde::Deserialize;

use super::{PAGE_CHARS, SafePath, read_regular};
use crate::{
    text::{self, Prefer},
    tool::Failure,
    types::CallResult,
};

const MAX_LISTED: usize = 100_000;
/// For a step, which gets all the lines at once.
const MAX_WHOLE_BYTES: usize = 16 << 20;
/// How much of a line is shown on either side of where it matches.
const CONTEXT_BYTES: usize = 200;

#[derive(Clone, Copy, Deserialize)]
pub struct Start {
    offset: Option<usize>,
}

#[derive(Deserialize)]
pub struct Query {
    pattern: String,
    #[serde(flatten)]
    start: Start,
}

/// Shallow entries come first, so that the first page of a large tree shows its shape.
pub fn list(target: &SafePath, start: Start, is_paged: bool) -> Result<CallResult, Failure> {
    let below = |entry: &DirEntry| entry.depth() > 0 || !is_folder(entry);
    let mut entries: Vec<_> = walk(target)?.filter(below).take(MAX_LISTED).collect();
    entries.sort_by_key(DirEntry::depth);
    let lines = entries.iter().map(|entry| {
        format!("{}{}", relative(target, entry).display(), if is_folder(entry) { "/" } else { "" })
    });
    if is_paged { Ok(start.page(lines, "[No files.]")) } else { start.whole(lines) }
}

pub fn search(target: &SafePath, query: Query, is_paged: bool) -> Result<CallResult, Failure> {
    // A model often means `foo(` literally.
    let pattern = Regex::new(&query.pattern)
        .or_else(|_| Regex::new(&regex::escape(&query.pattern)))
        .map_err(|why| Failure::refused(format!("the pattern cannot be used: {why}")))?;
    let files = walk(target)?.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
    let lines = files.flat_map(|entry| matches(target, relative(target, &entry), &pattern));
    if is_paged { Ok(query.start.page(lines, "[No matches.]")) } else { query.start.whole(lines) }
}

impl Start {
    fn skipped(self) -> usize {
        self.offset.unwrap_or(1).saturating_sub(1)
    }

    fn whole(self, lines: impl Iterator<Item = String>) -> Result<CallResult, Failure> {
        let (mut all, mut bytes) = (Vec::new(), 0);
        for line in lines.skip(self.skipped()) {
            bytes += line.len() + 1;
            if bytes > MAX_WHOLE_BYTES {
                let limit = MAX_WHOLE_BYTES >> 20;
                return Err(Failure::refused(format!(
                    "the result is larger than {limit} MiB; narrow it down"
                )));
            }
            all.push(line);
        }
        Ok(CallResult::ok(all.join("\n")))
    }

    fn page(self, lines: impl Iterator<Item = String>, if_empty: &str) -> CallResult {
        let (mut page, mut used) = (Vec::new(), 0);
        for (line, number) in lines.zip(1_usize..).skip(self.skipped()) {
            used += line.chars().count() + 1;
            if used > PAGE_CHARS {
                page.push(format!(
                    "[There is more. Narrow it down, or go on with offset={number}.]"
                ));
                break;
            }
            page.push(line);
        }
        if page.is_empty() { CallResult::ok(if_empty) } else { CallResult::ok(page.join("\n")) }
    }
}

fn walk(target: &SafePath) -> Result<impl Iterator<Item = DirEntry>, Failure> {
    target.root.metadata(&target.relative).map_err(|why| target.cannot("open", why))?;
    let home = target.workspace.home.clone();
    // A copy has no repository, and the rules of one around the home are not its own.
    let is_original = target.workspace.copy().is_none();
    let walk = WalkBuilder::new(&target.absolute)
        .require_git(is_original)
        .parents(is_original)
        .hidden(false)
        .sort_by_file_name(Ord::cmp)
        .filter_entry(move |entry| entry.file_name() != ".git" && entry.path() != home)
        .build();
    Ok(walk.flatten())
}

fn matches(target: &SafePath, path: &Path, pattern: &Regex) -> Vec<String> {
    let content = read_regular(&target.root, path).unwrap_or_default();
    let text = text::decode(&content, Prefer::Western).map(|it| it.text).unwrap_or_default();
    let show = |(line, number): (&str, usize)| {
        let at = pattern.find(line)?.start();
        let from = line.floor_char_boundary(at.saturating_sub(CONTEXT_BYTES));
        let to = line.ceil_char_boundary(at + CONTEXT_BYTES);
        Some(format!("{}:{number}: {}", path.display(), &line[from..to]))
    };
    text.lines().zip(1..).filter_map(show).collect()
}

fn relative<'a>(target: &SafePath, entry: &'a DirEntry) -> &'a Path {
    entry.path().strip_prefix(&target.workspace.workdir).unwrap_or(entry.path())
}

fn is_folder(entry: &DirEntry) -> bool {
    entry.file_type().is_some_and(|kind| kind.is_dir())
}
