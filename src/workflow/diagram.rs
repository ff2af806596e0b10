//! Draws a workflow's steps. A solid arrow is a written need, and a dashed one a template's.

use super::{Action, Definition, Step};

pub fn mermaid(definition: &Definition) -> String {
    // Names are prefixed because some words, such as `end`, are Mermaid's own.
    let id = |step: &Step| format!("step_{}", step.name);
    let mut lines = vec!["flowchart TD".to_owned()];
    for step in &definition.steps {
        let (open, close) = match step.action {
            Action::Prompt(_) => ("(", ")"),
            Action::Run(_) => ("[", "]"),
            Action::Approve(_) => ("{{", "}}"),
            Action::Uses { .. } => ("[[", "]]"),
        };
        let label = label(step).map(|line| mermaid_text(&line)).join("<br/>");
        lines.push(format!("    {}{open}\"{label}\"{close}", id(step)));
    }
    for (from, to, need) in edges(definition) {
        let arrow = if need == Need::Written { "-->" } else { "-.->" };
        lines.push(format!("    {} {arrow} {}", id(from), id(to)));
    }
    lines.join("\n")
}

pub fn dot(definition: &Definition) -> String {
    let mut lines = vec![format!("digraph {} {{", dot_text(&definition.name))];
    for step in &definition.steps {
        let shape = match step.action {
            Action::Prompt(_) => "box, style=rounded",
            Action::Run(_) => "box",
            Action::Approve(_) => "hexagon",
            Action::Uses { .. } => "box3d",
        };
        let label = dot_text(&label(step).join("\n"));
        lines.push(format!("    {} [label={label}, shape={shape}];", dot_text(&step.name)));
    }
    for (from, to, need) in edges(definition) {
        let style = if need == Need::Written { "" } else { " [style=dashed]" };
        lines.push(format!("    {} -> {}{style};", dot_text(&from.name), dot_text(&to.name)));
    }
    lines.push("}".into());
    lines.join("\n")
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Written,
    Named,
}

pub fn edges(definition: &Definition) -> impl Iterator<Item = (&Step, &Step, Need)> {
    definition.steps.iter().flat_map(move |step| {
        let written = step.needs.iter().map(|need| (need, Need::Written));
        let named = step.names.iter().filter(|name| !step.needs.contains(name));
        (written.chain(named.map(|name| (name, Need::Named))))
            .filter_map(move |(from, need)| Some((definition.steps.get(*from)?, step, need)))
    })
}

/// The step's name, and what it does.
pub fn label(step: &Step) -> [String; 2] {
    let mut notes = vec![match &step.action {
        Action::Prompt(prompt) => prompt.agent.clone().unwrap_or_else(|| "prompt".into()),
        Action::Run(_) => "run".into(),
        Action::Approve(_) => "approve".into(),
        Action::Uses { workflow, .. } => format!("uses {}", workflow.name),
    }];
    let is_checked = matches!(&step.action, Action::Prompt(prompt) if !prompt.checks.is_empty());
    notes.extend(is_checked.then(|| "checked".into()));
    notes.extend(step.for_each.as_ref().map(|_| "for each".into()));
    notes.extend(step.condition.as_ref().map(|_| "conditional".into()));
    [step.name.clone(), notes.join(", ")]
}

fn mermaid_text(text: &str) -> String {
    let escaped = |c: char| match c {
        _ if c.is_alphanumeric() || " _,.-".contains(c) => c.to_string(),
        _ => format!("#{};", u32::from(c)),
    };
    text.chars().map(escaped).collect()
}

fn dot_text(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}
