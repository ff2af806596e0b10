//! What a run's events say of each step and agent now. It keeps no more text than fits on a line.
//!
//! Times are milliseconds that the run has worked, so the nights between its resumes do not count.

use std::{collections::HashMap, time::SystemTime};

use indexmap::IndexMap;
use serde_json::Value;

use crate::{
    cli::print,
    types::{Event, EventKind, Limits, Money, Scope, Status, Usage},
};

const KEPT_CHARS: usize = 200;

#[derive(Default)]
pub struct Board {
    /// The first is the run itself.
    pub nodes: Vec<Node>,
    pub limits: Limits,
    pub items: u64,
    /// How the run stopped, unless it has been resumed since.
    pub stopped: Option<Status>,
    /// What the embedded model is doing, with the bytes done and in all.
    pub preparation: Option<(String, u64, u64)>,
    positions: HashMap<String, usize>,
    worked: u64,
    /// These two are by the wall clock.
    working_since: u64,
    newest: u64,
}

/// A step, an item or a subagent. A step and its own agent are one node.
#[derive(Default)]
pub struct Node {
    /// Empty for an agent that is no step's own.
    pub name: String,
    pub agent: Option<String>,
    pub phase: Phase,
    pub began: u64,
    /// When it entered its phase.
    pub since: u64,
    /// With that of the nodes below it.
    pub usage: Usage,
    pub items: Option<usize>,
    /// The calls that have not ended, as they are shown.
    pub calls: IndexMap<u32, String>,
    /// What it waits for a person to decide, by id.
    pub questions: IndexMap<String, String>,
    /// Its newest words, result or error.
    pub remark: String,
    pub children: Vec<usize>,
    parent: Option<usize>,
    /// The remark is a reply that is arriving, and is not escaped yet.
    pub is_speaking: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    /// A step at work with no model of its own: a command, a check, or its items.
    Running,
    /// The model has its task.
    Planning,
    Calling,
    /// The model has the results of its calls.
    Observing,
    Waiting,
    Ended(Status),
}

impl Board {
    pub fn apply(&mut self, event: &Event) {
        let since_1970 = event.time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let at = since_1970.as_millis() as u64;
        self.apply_to_run(event.kind(), at);
        self.newest = at;
        let (Some(position), time) = (self.place(event), self.clock(at)) else { return };
        match event.kind() {
            EventKind::Spent { usage, .. } => self.charge(position, *usage),
            EventKind::StepEnded { .. } => self.abandon_children(position, time),
            _ => {}
        }
        self.nodes[position].apply(event.kind(), time);
    }

    /// The time worked when the wall clock says `at`.
    pub fn clock(&self, at: u64) -> u64 {
        let working = at.saturating_sub(self.working_since);
        self.worked + if self.stopped.is_none() { working } else { 0 }
    }

    pub fn is_preparing(&self, what: &str) -> bool {
        self.preparation.as_ref().is_some_and(|(current, ..)| current == what)
    }

    pub fn is_lone_agent(&self) -> bool {
        self.nodes.len() <= 2 && self.nodes.iter().skip(1).all(|only| only.name.is_empty())
    }

    fn apply_to_run(&mut self, kind: &EventKind, at: u64) {
        match kind {
            EventKind::RunStarted { name, steps } => {
                self.working_since = at;
                self.add("", name, None);
                steps.iter().for_each(|step| _ = self.add(step, step, Some(0)));
            }
            EventKind::RunResumed {} => {
                (self.worked, self.working_since) = (self.clock(self.newest), at);
                self.stopped = None;
            }
            EventKind::RunStopped { status, .. } => {
                (self.worked, self.stopped) = (self.clock(at), Some(*status));
                self.preparation = None;
            }
            EventKind::Budget { iterations, tokens, cost_usd, seconds } => {
                let time = seconds.and_then(|it| std::time::Duration::try_from_secs_f64(it).ok());
                let (iterations, tokens) = (*iterations, *tokens);
                let cost = cost_usd.and_then(Money::from_dollars);
                self.limits = Limits { iterations, tokens, cost, time, ..Limits::default() };
            }
            EventKind::StepStarted { items: Some(items) } => self.items += *items as u64,
            EventKind::Preparing { what, done, total } => {
                self.preparation = Some((what.clone(), *done, *total));
            }
            EventKind::TextDelta { .. } | EventKind::Replied { .. } => self.preparation = None,
            _ => {}
        }
    }

    /// The node that `event` is about, which it may be the first news of.
    fn place(&mut self, event: &Event) -> Option<usize> {
        let path = event.path();
        let nearest = std::iter::successors(Some(Scope::from(path)), Scope::parent)
            .find_map(|it| self.positions.get(it.as_str()).copied())?;
        if self.positions.contains_key(path) {
            return Some(nearest);
        }
        let node = &self.nodes[nearest];
        Some(match event.kind() {
            EventKind::AgentStarted { .. } if nearest > 0 && node.agent.is_none() => {
                *self.positions.entry(path.into()).or_insert(nearest)
            }
            EventKind::AgentStarted { .. } => self.add(path, "", Some(nearest)),
            EventKind::StepStarted { .. } | EventKind::StepEnded { .. } => {
                let name = path.rsplit('/').next().unwrap_or_default();
                let mark = if node.items.is_some() { "#" } else { "" };
                self.add(path, &format!("{mark}{name}"), Some(nearest))
            }
            _ => nearest,
        })
    }

    fn add(&mut self, path: &str, name: &str, parent: Option<usize>) -> usize {
        let position = self.nodes.len();
        self.nodes.push(Node { name: name.into(), parent, ..Node::default() });
        self.positions.insert(path.into(), position);
        if let Some(parent) = parent {
            self.nodes[parent].children.push(position);
        }
        position
    }

    fn charge(&mut self, position: usize, usage: Usage) {
        let mut next = Some(position);
        while let Some(node) = next.map(|position| &mut self.nodes[position]) {
            node.usage += usage;
            next = node.parent;
        }
    }

    /// A step that times out or fails says nothing of the work that it drops.
    fn abandon_children(&mut self, position: usize, time: u64) {
        for child in self.nodes[position].children.clone() {
            if !matches!(self.nodes[child].phase, Phase::Ended(_)) {
                self.nodes[child].end(Status::Cancelled, None, time);
                self.abandon_children(child, time);
            }
        }
    }
}

impl Node {
    fn apply(&mut self, kind: &EventKind, time: u64) {
        match kind {
            EventKind::StepStarted { items } => {
                self.items = items.or(self.items);
                let phase = if self.agent.is_some() { Phase::Planning } else { Phase::Running };
                self.enter(phase, "", time);
            }
            EventKind::AgentStarted { agent, .. } => {
                self.agent = Some(agent.clone());
                self.enter(Phase::Planning, "", time);
            }
            EventKind::Prompted { .. } => self.enter(Phase::Planning, "", time),
            EventKind::TextDelta { text } | EventKind::ReasoningDelta { text } => self.say(text),
            EventKind::RequestFailed { error, .. } => {
                self.is_speaking = false;
                self.remark = brief(&format!("a request failed: {error}"));
            }
            EventKind::ToolCalled { call, tool, arguments } => {
                self.calls.insert(*call, brief(&format!("{tool} {}", gist(arguments))));
                self.enter(Phase::Calling, "", time);
            }
            EventKind::ToolEnded { call, tool, result, .. } if self.calls.contains_key(call) => {
                self.calls.shift_remove(call);
                if self.calls.is_empty() {
                    self.enter(Phase::Observing, &format!("{tool}: {}", brief(result)), time);
                }
            }
            EventKind::Asked { pending } => {
                self.questions.insert(pending.id().into(), brief(pending.summary()));
                self.enter(Phase::Waiting, "", time);
            }
            EventKind::Decided { id, .. } if self.questions.contains_key(id) => {
                self.questions.shift_remove(id);
                if self.questions.is_empty() {
                    let phase = if self.calls.is_empty() { Phase::Running } else { Phase::Calling };
                    self.enter(phase, "", time);
                }
            }
            EventKind::AgentEnded { status: Status::Completed, .. } if !self.name.is_empty() => {
                self.enter(Phase::Running, "checking the answer", time);
            }
            EventKind::AgentEnded { status, error, .. }
            | EventKind::StepEnded { status, error, .. } => {
                self.end(*status, error.as_deref(), time);
            }
            _ => {}
        }
    }

    fn enter(&mut self, phase: Phase, remark: &str, time: u64) {
        if self.phase == Phase::Pending {
            self.began = time;
        }
        if self.phase != phase {
            (self.phase, self.since) = (phase, time);
        }
        (self.remark, self.is_speaking) = (brief(remark), false);
    }

    fn end(&mut self, status: Status, error: Option<&str>, time: u64) {
        self.enter(Phase::Ended(status), error.unwrap_or_default(), time);
        self.calls.clear();
        self.questions.clear();
    }

    fn say(&mut self, piece: &str) {
        if !std::mem::replace(&mut self.is_speaking, true) {
            self.remark.clear();
        }
        self.remark += piece;
        let excess = self.remark.char_indices().nth_back(KEPT_CHARS).map_or(0, |(at, _)| at);
        self.remark.drain(..excess);
    }
}

/// The values of a call's arguments, which say more in a few columns than their names do.
fn gist(arguments: &Value) -> String {
    let values: Vec<&Value> = match arguments {
        Value::Object(fields) => fields.values().collect(),
        Value::Array(items) => items.iter().collect(),
        Value::String(text) => return brief(text),
        other => return other.to_string(),
    };
    values.into_iter().map(gist).collect::<Vec<_>>().join(" ")
}

fn brief(text: &str) -> String {
    print::brief(text, KEPT_CHARS)
}
