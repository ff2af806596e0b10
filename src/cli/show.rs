//! `show`: a run replayed as a tree, each turn as reason, act and observe.

use clap::Args;
use serde::Serialize;

use super::{exit::Exit, nats::NatsArgs, print};
use crate::{
    api::{Outcome, Runtime},
    journal::tree::{Moment, Node, RunTree},
    types::{ErrorKind, Event, EventKind, Result, RunId, clip},
};

const SHOWN_CHARS: usize = 2_000;
const LABEL_WIDTH: usize = 8;

#[derive(Args)]
pub struct ShowArgs {
    /// The run's id, or `last` for the newest
    run: String,
    /// Print the run's object, with every step and agent under `tree`
    #[arg(long)]
    json: bool,
    /// Show long texts whole, and each agent's system prompt
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    nats: NatsArgs,
}

#[derive(Serialize)]
struct Shown<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    tree: Vec<&'a Node>,
}

pub async fn show(args: ShowArgs) -> Result<Exit> {
    let runtime = args.nats.runtime().await?;
    let outcome = find(&runtime, &args.run).await?;
    let mut tree: RunTree = RunTree::default();
    // The run's own, which no node of the tree has.
    let mut warnings = Vec::new();
    for entry in runtime.engine().entries(&RunId::parse(outcome.run_id())?).await? {
        for event in Event::all_of(&entry) {
            tree.apply(&event);
            if let ("", EventKind::Warning { message }) = (event.path(), event.kind()) {
                warnings.push(message.clone());
            }
        }
    }
    tree.set_run_status(outcome.status());
    if args.json {
        print::json(&Shown {
            outcome: &outcome,
            tree: tree.walk().into_iter().map(|(_, node)| node).collect(),
        })?;
    } else {
        let mut page = Page {
            text: String::new(),
            most_chars: if args.full { usize::MAX } else { SHOWN_CHARS },
        };
        page.run(&outcome, &tree);
        warnings.iter().for_each(|warning| page.field(0, "warning", warning));
        print::piece(&print::escaped(&page.text))?;
    }
    Ok(Exit::Completed)
}

/// `last` is the newest run, unless one has that id.
async fn find(runtime: &Runtime, run: &str) -> Result<Outcome> {
    match runtime.outcome(run).await {
        Err(error) if run == "last" && error.kind() == ErrorKind::NotFound => {
            let newest = runtime.runs(1).await?.pop().ok_or(error)?;
            runtime.outcome(newest.run_id()).await
        }
        found => found,
    }
}

struct Page {
    text: String,
    most_chars: usize,
}

impl Page {
    fn run(&mut self, outcome: &Outcome, tree: &RunTree) {
        self.line(
            0,
            &format!(
                "run {} {}: {}",
                outcome.run_id(),
                outcome.status(),
                print::usage(outcome.usage())
            ),
        );
        for (depth, node) in tree.walk() {
            self.node(depth + 1, node, node.parent.map(|parent| &tree[parent]));
        }
        self.field(0, "output", &outcome.text());
        self.field(0, "error", outcome.error().unwrap_or_default());
    }

    fn node(&mut self, depth: usize, node: &Node, parent: Option<&Node>) {
        let status = if node.detail.reused { "reused" } else { node.status.as_str() };
        match &node.agent {
            Some(agent) => self.line(
                depth,
                &format!("agent {agent} {}: {}", node.status, print::usage(node.usage)),
            ),
            None if node.name().parse::<usize>().is_ok() => {
                let is_item = parent.is_none_or(|parent| parent.detail.has_items);
                let kind = if is_item { "item" } else { "round" };
                self.line(depth, &format!("{kind} {} {status}", node.name()))
            }
            None => self.line(depth, &format!("step {} {status}", node.name())),
        }
        let depth = depth + 1;
        if self.most_chars == usize::MAX {
            self.field(depth, "system", &node.detail.system);
        }
        let mut turns = 0;
        for moment in &node.detail.moments {
            turns += usize::from(matches!(moment, Moment::Turn { .. }));
            self.moment(depth, moment, turns);
        }
        if node.agent.is_none() && node.children.is_empty() && !node.detail.output.is_null() {
            self.field(
                depth,
                "output",
                &node
                    .detail
                    .output
                    .as_str()
                    .map_or_else(|| node.detail.output.to_string(), String::from),
            );
        }
        self.field(depth, "error", node.error.as_deref().unwrap_or_default());
    }

    fn moment(&mut self, depth: usize, moment: &Moment, turn: usize) {
        match moment {
            Moment::Prompt { text } => self.field(depth, "prompt", text),
            Moment::Error { text } => self.field(depth, "error", text),
            Moment::Note { text } => self.field(depth, "note", text),
            Moment::Turn { model, reasoning, text, calls, usage } => {
                self.line(
                    depth,
                    &format!("turn {turn} on {model}: tokens {}", print::tokens(*usage)),
                );
                self.field(depth + 1, "reason", reasoning);
                self.field(depth + 1, "say", text);
                for call in calls {
                    self.field(depth + 1, "act", &format!("{} {}", call.tool, call.arguments));
                    self.field(
                        depth + 1,
                        "observe",
                        call.result.as_deref().unwrap_or("(no result yet)"),
                    );
                }
            }
        }
    }

    fn field(&mut self, depth: usize, label: &str, text: &str) {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        for (label, line) in labels.zip(clip(text.trim_end(), self.most_chars).lines()) {
            self.line(depth, &format!("{label:LABEL_WIDTH$}{line}"));
        }
    }

    fn line(&mut self, depth: usize, text: &str) {
        self.text += &format!("{}{}\n", "  ".repeat(depth), text.trim_end());
    }
}
