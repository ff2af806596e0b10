//! The `triggers` block.

use indexmap::IndexMap;
use jiff::tz::{self, TimeZone};

use super::{
    actions::{check_with, with},
    scope::{TemplateSite, Visible},
    templates::Templates,
    tools::LEGAL_NAME,
    variables,
};
use crate::{
    types::{Secret, is_legal_tool_name},
    workflow::{
        Cron, Schema, SignatureScheme, Trigger, TriggerSource, grammar,
        suggest::{excerpt, guess},
        yaml::{Cursor, Section},
    },
};

const SCHEMES: &[(&str, SignatureScheme)] =
    &[("github", SignatureScheme::Github), ("standard", SignatureScheme::Standard)];

/// A stored run needs only to know which variables hold secrets, and so no time zone.
pub fn triggers(at: Cursor<'_>, inputs: &Schema, is_stored: bool) -> IndexMap<String, Trigger> {
    let wanted = at.declarations().filter(|at| !is_stored || at.node.get("webhook").is_some());
    wanted.filter_map(|at| Some((at.name().into(), trigger(at, inputs)?))).collect()
}

fn trigger(at: Cursor<'_>, inputs: &Schema) -> Option<Trigger> {
    if !is_legal_tool_name(at.name()) {
        at.key()
            .complain(format!("`{}` cannot be a trigger's name", excerpt(at.name())), LEGAL_NAME);
    }
    let (trigger, templates) = (at.section(grammar::TRIGGER), Templates::default());
    let (source, site) = match trigger.one_of(&["cron", "webhook"]) {
        Some(("cron", at)) => {
            trigger.forbid(&["if"], "`webhook`");
            (cron(at, &trigger), TemplateSite::Cron)
        }
        Some((_, at)) => {
            trigger.forbid(&["zone"], "`cron`");
            (webhook(at), TemplateSite::Webhook)
        }
        None => return trigger.lacks("a `cron` or a `webhook`", "say what starts the run"),
    };
    let condition = trigger.read("if", |at| templates.condition(at));
    let with = with(&trigger, &templates);
    check_with(at.key(), &trigger, &with, inputs, ("workflow", "input"));
    Visible { site, ..Visible::inputs(inputs.schema()) }
        .check(&templates.into_refs(), at.diagnostics);
    Some(Trigger { source: source?, condition, with })
}

fn cron(at: Cursor<'_>, trigger: &Section<'_>) -> Option<TriggerSource> {
    let (text, zone) = (at.text()?, trigger.read("zone", zone).unwrap_or(TimeZone::UTC));
    let complain = |why: String| {
        at.complain(
            format!("`{}` is no schedule: {}", excerpt(text), why.trim_end_matches('.')),
            "write the minute, hour, day of the month, month and day of the week, as in \"0 6 * * 1-5\"",
        );
    };
    Cron::parse(text, zone).map_err(complain).ok().map(|cron| TriggerSource::Cron(Box::new(cron)))
}

fn zone(at: Cursor<'_>) -> Option<TimeZone> {
    let name = at.text()?;
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).or_else(|| {
        let known = Vec::from_iter(tz::db().available().map(|it| it.to_string()));
        let help = guess(name, known.iter().map(String::as_str));
        at.complain(
            format!("there is no time zone `{}`", excerpt(name)),
            help.unwrap_or_else(|| "write an IANA name, such as `Europe/Lisbon`".into()),
        );
        None
    })
}

fn webhook(at: Cursor<'_>) -> Option<TriggerSource> {
    let hook = at.section(grammar::WEBHOOK);
    let scheme = hook.require("verify").and_then(|at| at.choice(SCHEMES));
    // It is empty while its variable has not been looked up.
    let read = |at: Cursor<'_>| Some(Secret::new(at.text().unwrap_or_default()));
    let (secret, _) = variables::settings(hook.require("secret")?, read)?;
    Some(TriggerSource::Webhook { scheme: scheme?, secret })
}
