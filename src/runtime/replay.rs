//! A run's events gathered into a tree of steps and agents, each agent with its turns.

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;

use crate::types::{Decision, Event, EventKind, Scope, Status, Usage};

#[derive(Debug, Default)]
pub struct Replay {
    /// By path, in the order in which they began.
    nodes: IndexMap<String, Node>,
}

/// A step, an item or an agent.
#[derive(Debug, Serialize)]
pub struct Node {
    pub path: String,
    /// `None` for a step or an item.
    pub agent: Option<String>,
    pub status: Status,
    pub output: Value,
    pub error: Option<String>,
    /// Its own, without that of the nodes below it.
    pub usage: Usage,
    pub system: String,
    pub moments: Vec<Moment>,
    #[serde(skip)]
    pub children: Vec<usize>,
    #[serde(skip)]
    pub is_top: bool,
    /// What was spent on the reply that the next event brings.
    #[serde(skip)]
    last_spent: Usage,
}

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Moment {
    Prompt { text: String },
    Turn { model: String, reasoning: String, text: String, calls: Vec<Call>, usage: Usage },
    Error { text: String },
    Note { text: String },
}

#[derive(Debug, Serialize)]
pub struct Call {
    #[serde(skip)]
    number: u32,
    pub tool: String,
    pub arguments: Value,
    /// `None` if it has not ended.
    pub result: Option<String>,
    pub is_error: bool,
}

impl Replay {
    pub fn apply(&mut self, event: &Event) {
        match event.kind() {
            EventKind::StepStarted { .. }
            | EventKind::StepEnded { .. }
            | EventKind::AgentStarted { .. } => {
                self.add(event.path());
            }
            EventKind::RunStopped { status, .. } => {
                self.restate(|now| now == Status::Running, *status)
            }
            EventKind::RunResumed {} => self.restate(|now| !now.is_finished(), Status::Running),
            _ => {}
        }
        if let Some(position) = self.nearest(event.path()) {
            self.nodes[position].apply(event.kind());
        }
    }

    /// Gives the nodes that a killed process left running the run's own status.
    pub fn settle(&mut self, status: Status) {
        self.restate(|now| now == Status::Running, status);
    }

    /// Every node with its depth, each before the nodes below it.
    pub fn walk(&self) -> Vec<(usize, &Node)> {
        let tops = (0..self.nodes.len()).filter(|position| self.nodes[*position].is_top);
        let mut waiting: Vec<(usize, usize)> = tops.rev().map(|position| (0, position)).collect();
        let mut walked = Vec::new();
        while let Some((depth, position)) = waiting.pop() {
            let node = &self.nodes[position];
            walked.push((depth, node));
            waiting.extend(node.children.iter().rev().map(|child| (depth + 1, *child)));
        }
        walked
    }

    fn add(&mut self, path: &str) {
        if self.nodes.contains_key(path) {
            return;
        }
        let (parent, position) = (self.nearest(path), self.nodes.len());
        if let Some(parent) = parent {
            self.nodes[parent].children.push(position);
        }
        let (agent, output, error, usage, system, moments, children, last_spent) =
            Default::default();
        let (path, status, is_top) = (path.to_string(), Status::Running, parent.is_none());
        let node = Node {
            path,
            agent,
            status,
            output,
            error,
            usage,
            system,
            moments,
            children,
            is_top,
            last_spent,
        };
        self.nodes.insert(node.path.clone(), node);
    }

    fn nearest(&self, path: &str) -> Option<usize> {
        std::iter::successors(Some(Scope::from(path)), Scope::parent)
            .find_map(|it| self.nodes.get_index_of(it.as_str()))
    }

    fn restate(&mut self, is_due: impl Fn(Status) -> bool, status: Status) {
        self.nodes
            .values_mut()
            .filter(|node| is_due(node.status))
            .for_each(|node| node.status = status);
    }
}

impl Node {
    /// The agent's name, or the step's, or an item's number.
    pub fn name(&self) -> &str {
        self.agent.as_deref().unwrap_or_else(|| self.path.rsplit('/').next().unwrap_or_default())
    }

    fn apply(&mut self, kind: &EventKind) {
        match kind.clone() {
            EventKind::StepStarted { .. } => self.status = Status::Running,
            EventKind::AgentStarted { agent, system } => {
                (self.agent, self.system) = (Some(agent), system)
            }
            EventKind::StepEnded { status, output, error }
            | EventKind::AgentEnded { status, output, error } => {
                (self.status, self.output, self.error) = (status, output, error);
            }
            EventKind::Prompted { text } => {
                self.status = Status::Running;
                self.moments.push(Moment::Prompt { text });
            }
            EventKind::Spent { usage, .. } => {
                self.usage += usage;
                self.last_spent = usage;
            }
            EventKind::Replied { model, text, reasoning } => {
                let usage = std::mem::take(&mut self.last_spent);
                self.moments.push(Moment::Turn {
                    model,
                    reasoning,
                    text,
                    calls: Vec::new(),
                    usage,
                });
            }
            EventKind::ToolCalled { call: number, tool, arguments } => {
                if let Some(calls) = self.newest_calls() {
                    calls.push(Call { number, tool, arguments, result: None, is_error: false });
                }
            }
            EventKind::ToolEnded { call, result, is_error, .. } => {
                if let Some(call) = self
                    .newest_calls()
                    .and_then(|calls| calls.iter_mut().find(|it| it.number == call))
                {
                    (call.result, call.is_error) = (Some(result), is_error);
                }
            }
            other => self.moments.extend(remark(other)),
        }
    }

    fn newest_calls(&mut self) -> Option<&mut Vec<Call>> {
        self.moments.iter_mut().rev().find_map(|moment| match moment {
            Moment::Turn { calls, .. } => Some(calls),
            _ => None,
        })
    }
}

fn remark(kind: EventKind) -> Option<Moment> {
    let text = match kind {
        EventKind::RequestFailed { model, error } => {
            return Some(Moment::Error { text: format!("{model}: {error}") });
        }
        EventKind::Warning { message } => return Some(Moment::Error { text: message }),
        EventKind::Compressed { removed: 0, .. } => {
            "the history was compressed: long messages shortened".into()
        }
        EventKind::Compressed { removed, .. } => {
            format!("the history was compressed: {removed} messages removed")
        }
        EventKind::StateWritten { key, version, .. } => {
            format!("state {key:?} is at version {version}")
        }
        EventKind::Asked { pending } => {
            format!("{} {}: {}", pending.kind(), pending.id(), pending.summary())
        }
        EventKind::Decided { id, decision } => match decision {
            Decision::Approve => format!("{id} was approved"),
            Decision::Reject(why) => format!("{id} was rejected. {why}").trim_end().into(),
            Decision::Answer(answer) => format!("{id} was answered: {answer}"),
            Decision::Done(result) => format!("{id} was resolved as done: {result}"),
            Decision::NotDone => format!("{id} was resolved as not done"),
        },
        _ => return None,
    };
    Some(Moment::Note { text })
}
