//! The `notify` block.

use super::{
    actions::{check_arguments, with},
    agents::KnownNames,
    reach::Parts,
    scope::{TemplateSite, Visible},
    templates::Templates,
    tools,
};
use crate::{
    types::Status,
    workflow::{NotifyRule, Schema, grammar, yaml::Cursor},
};

const STATUSES: &[(&str, Status)] = &[
    ("waiting", Status::Waiting),
    ("failed", Status::Failed),
    ("exhausted", Status::Exhausted),
    ("completed", Status::Completed),
];

pub fn rule(
    at: Cursor<'_>,
    inputs: &Schema,
    known_names: &KnownNames<'_>,
    parts: &Parts<'_>,
) -> Option<NotifyRule> {
    let (rule, templates) = (at.section(grammar::NOTIFY), Templates::default());
    let when = rule.require("when").map(statuses);
    let (with, visible) = (with(&rule, &templates), Visible::inputs(inputs.schema()));
    Visible { site: TemplateSite::Notification, ..visible }
        .check(&templates.into_refs(), at.diagnostics);
    let named = rule.require("tool")?;
    let tool = known_names.step_tool(named)?;
    check_arguments(named, &rule, &with, &tool, known_names);
    for (name, settings) in
        parts.settings_for(&tool).into_iter().flat_map(|it| parts.tools.get_key_value(it))
    {
        let args = tools::arguments(name, &settings.value, known_names.supplied);
        Visible { args: Some(&args), site: TemplateSite::NotifyingTool, ..visible }
            .check(&settings.refs, at.diagnostics);
    }
    Some(NotifyRule { when: when?, tool, with })
}

fn statuses(at: Cursor<'_>) -> Vec<Status> {
    if at.one_or_many().next().is_none() {
        at.complain("`when` names no status", "write `[waiting, failed]`, or remove the rule");
    }
    at.one_or_many().filter_map(|at| at.choice(STATUSES)).collect()
}
