//! What a run is doing, as plain lines on standard error.

use std::time::{Duration, SystemTime};

use indicatif::{ProgressBar, ProgressStyle};

use super::{print, questions::deadline};
use crate::types::{Event, EventKind, PendingKind, Status};

const SHOWN_CHARS: usize = 100;
const VERBOSE_CHARS: usize = 500;

/// Shows a run's events. A run that waits for a person and goes on begins and ends again.
pub trait Watcher {
    fn begin(&mut self);
    fn show(&mut self, event: &Event);
    fn is_verbose(&self) -> bool {
        false
    }
    /// Called several times a second, whether or not anything happens.
    fn tick(&mut self) {}
    fn end(&mut self);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// Only warnings.
    Quiet,
    Normal,
    /// Prompts, replies, results and charges too.
    Verbose,
}

pub struct Progress {
    detail: Detail,
    /// Older events are from before a resume, and were shown then.
    since: SystemTime,
    preparation: Option<(String, ProgressBar)>,
    /// The path, with a closing slash, and the text of the newest error of a call or a step.
    last_error: Option<(String, String)>,
}

impl Progress {
    pub fn new(detail: Detail) -> Self {
        Self { detail, since: SystemTime::now(), preparation: None, last_error: None }
    }

    pub fn is_new(&self, event: &Event) -> bool {
        event.time() >= self.since
    }

    /// Whether `event` is the failure of a step by the error that was last shown from within it.
    fn repeats_last_error(&mut self, event: &Event) -> bool {
        let (error, is_of_a_step) = match event.kind() {
            EventKind::ToolEnded { result, is_error: true, .. } => {
                (result.trim_start_matches("ERROR: "), false)
            }
            EventKind::StepEnded { status: Status::Failed, error: Some(error), .. } => {
                (error.as_str(), true)
            }
            _ => return false,
        };
        let path = format!("{}/", event.path());
        let last = self.last_error.replace((path.clone(), error.into()));
        is_of_a_step
            && last.is_some_and(|(place, text)| place.starts_with(&path) && error.contains(&text))
    }

    /// Announces a model's download even under `--quiet`, since it may be gigabytes.
    fn prepare(&mut self, what: &str, done: u64, total: u64) {
        if self.preparation.as_ref().is_none_or(|(current, _)| current != what) {
            self.end();
            print::note(what);
            let style = ProgressStyle::with_template(
                "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left",
            );
            let bar = ProgressBar::new(total)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
            self.preparation = Some((what.into(), bar.with_position(done)));
        }
        if let Some((_, bar)) = &self.preparation {
            let tenth = |bytes: u64| bytes.saturating_mul(10) / total.max(1);
            if bar.is_hidden()
                && self.detail != Detail::Quiet
                && tenth(done) > tenth(bar.position())
            {
                print::note(format!("  {}%", tenth(done) * 10));
            }
            bar.set_position(done);
        }
    }
}

impl Watcher for Progress {
    fn is_verbose(&self) -> bool {
        self.detail == Detail::Verbose
    }

    fn begin(&mut self) {
        // Events are timed to the millisecond.
        self.since = SystemTime::now() - Duration::from_millis(1);
    }

    fn show(&mut self, event: &Event) {
        if let EventKind::Preparing { what, done, total } = event.kind() {
            return self.prepare(what, *done, *total);
        }
        let line = match (self.detail, event.kind()) {
            (Detail::Verbose, kind) => verbose_line(kind).or_else(|| line(kind)),
            (Detail::Normal, kind) | (Detail::Quiet, kind @ EventKind::Warning { .. }) => {
                line(kind)
            }
            (Detail::Quiet, _) => None,
        };
        if let Some(line) = line.filter(|_| self.is_new(event)) {
            self.end();
            let line = if self.repeats_last_error(event) { "failed".into() } else { line };
            let place = if event.path().is_empty() {
                String::new()
            } else {
                format!("[{}] ", event.path())
            };
            print::note(format!("{place}{line}"));
        }
    }

    fn end(&mut self) {
        if let Some((_, bar)) = self.preparation.take() {
            bar.finish_and_clear();
        }
    }
}

fn line(kind: &EventKind) -> Option<String> {
    let brief = |text: &str| print::brief(text, SHOWN_CHARS);
    Some(match kind {
        EventKind::StepStarted { items: Some(items) } => {
            format!("started, with {}", print::count(*items as u64, "item"))
        }
        EventKind::StepStarted { items: None } => "started".into(),
        EventKind::StepEnded { status: Status::Failed, error: Some(error), .. } => {
            format!("failed: {}", brief(error))
        }
        EventKind::StepEnded { reused: true, .. } => "reused".into(),
        EventKind::NotReused { reason } => format!("runs afresh: {}", brief(reason)),
        EventKind::StepEnded { status, .. } => status.to_string(),
        EventKind::ToolCalled { tool, arguments, .. } => {
            format!("calls {} {}", brief(tool), brief(&arguments.to_string()))
        }
        EventKind::ToolEnded { tool, result, is_error: true, .. } => {
            format!("{}: {}", brief(tool), brief(result))
        }
        EventKind::RequestFailed { model, error } => {
            format!("a request to {model} failed: {}", brief(error))
        }
        EventKind::Merged { files } => {
            format!("merged {}", print::count(files.len() as u64, "file"))
        }
        EventKind::Compressed { .. } => "compressed its history".into(),
        EventKind::Told { text } => format!("is told: {}", brief(text)),
        EventKind::HandedOff { agent, .. } => format!("hands off to {}", brief(agent)),
        EventKind::Asked { pending } => match pending.kind() {
            PendingKind::Timer => format!("waits{}", deadline(pending)),
            PendingKind::Signal => format!("waits for the signal {}", brief(pending.summary())),
            kind => format!("waits for a person ({kind} {})", pending.id()),
        },
        EventKind::Warning { message } => format!("warning: {message}"),
        _ => return None,
    })
}

fn verbose_line(kind: &EventKind) -> Option<String> {
    let brief = |text: &str| print::brief(text, VERBOSE_CHARS);
    Some(match kind {
        EventKind::Prompted { text } => format!("is told: {}", brief(text)),
        EventKind::Replied { text, reasoning, .. } => {
            let parts = [("thinks", reasoning), ("says", text)];
            let said = parts.into_iter().filter(|(_, words)| !words.trim().is_empty());
            let said = said.map(|(verb, words)| format!("{verb}: {}", brief(words)));
            said.reduce(|thought, words| format!("{thought} | {words}"))?
        }
        EventKind::ToolCalled { tool, arguments, .. } => {
            format!("calls {} {}", brief(tool), brief(&arguments.to_string()))
        }
        EventKind::ToolProgress { tool, text, .. }
        | EventKind::ToolEnded { tool, result: text, .. } => {
            format!("{}: {}", brief(tool), brief(text))
        }
        EventKind::Spent { model, usage } if model.starts_with("tool ") => {
            format!("{model}: {}", usage.cost().unwrap_or_default())
        }
        EventKind::Spent { model, usage } => format!("{model}: tokens {}", print::tokens(*usage)),
        EventKind::StateWritten { key, version, .. } => {
            format!("state {key:?} is at version {version}")
        }
        _ => return None,
    })
}
