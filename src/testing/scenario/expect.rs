//! Judging a run by what its scenario expects.

use std::{fmt, sync::Arc};

use indexmap::IndexMap;
use serde_json::{Map, Value};

use super::{
    Finding,
    matcher::{Matcher, fits},
    names,
};
use crate::{
    runtime::Outcome,
    types::{Entry, Opening, Record, Scope, Status},
    workflow::{GIVEN_TOOLS, suggest::excerpt, yaml::Site},
};

pub struct Expect {
    pub ending: Ending,
    pub iterations: Option<Count>,
    pub calls: Vec<Calls>,
    pub steps: IndexMap<String, Ending>,
    pub state: IndexMap<String, Matcher>,
    pub conversations: IndexMap<String, Told>,
}

/// Of the run or of a step.
pub struct Ending {
    pub site: Site,
    pub status: Status,
    pub output: Matcher,
    pub error: Matcher,
}

pub struct Count {
    pub site: Site,
    pub least: u64,
    pub most: u64,
}

/// Calls that ran. One that was invalid or rejected did not.
pub struct Calls {
    pub tool: String,
    pub arguments: Option<Value>,
    pub times: Count,
}

/// What an agent is told at the start of a conversation.
pub struct Told {
    pub site: Site,
    pub instructions: Matcher,
    pub prompt: Matcher,
    /// In the alphabet's order.
    pub tools: Option<(Site, Vec<String>)>,
    pub descriptions: IndexMap<String, Matcher>,
}

/// How a conversation began.
pub struct Beginning {
    pub opening: Arc<Opening>,
    pub prompt: String,
}

impl Beginning {
    pub fn all_in(entries: &[Entry]) -> IndexMap<Scope, Self> {
        let of = |entry: &Entry| match entry.records.as_slice() {
            [Record::Opened(opening), Record::Prompted(task), ..] => {
                let (opening, prompt) = (opening.clone(), task.text.to_string());
                Some((entry.scope.clone(), Self { opening, prompt }))
            }
            _ => None,
        };
        entries.iter().filter_map(of).collect()
    }

    /// Without those that Petasos adds by rules of its own.
    pub fn tools(&self) -> Vec<String> {
        let names = self.opening.tools.iter().map(|tool| tool.name.as_str());
        let chosen = names.filter(|name| !GIVEN_TOOLS.contains(&(name, None)));
        let mut names: Vec<String> = chosen.map(String::from).collect();
        names.sort();
        names
    }
}

impl Expect {
    /// In the order in which the conversations began, so that a cause comes before its effects.
    pub fn judge_beginnings(&self, entries: &[Entry]) -> Vec<Finding> {
        let mut unseen: IndexMap<_, _> = self.conversations.iter().collect();
        let mut findings = Vec::new();
        for (path, beginning) in Beginning::all_in(entries) {
            let keys = names::of_conversation(&path, &beginning.opening.agent);
            for (key, told) in self.conversations.iter().filter(|(key, _)| keys.contains(key)) {
                unseen.shift_remove(key);
                findings.extend(told.judge(&path, &beginning));
            }
        }
        let absent = |(key, told): (&String, &Told)| {
            Finding::at(&told.site, format!("the conversation `{key}` never began"))
        };
        findings.extend(unseen.into_iter().map(absent));
        findings
    }

    /// `ran` holds the tool and the arguments of each call that ran.
    pub fn judge_outcome(&self, outcome: &Outcome, ran: &[(String, Value)]) -> Vec<Finding> {
        let mut findings: Vec<_> = self.calls.iter().filter_map(|it| it.judge(ran)).collect();
        for (name, wanted) in &self.steps {
            let Some(step) = outcome.step(name) else {
                let message = format!("the step `{name}` did not run: `prompt` replaces the steps");
                findings.push(Finding::at(&wanted.site, message));
                continue;
            };
            let subject = format!("the step `{name}`");
            findings.extend(wanted.judge(&subject, step.status(), step.output(), step.error()));
        }
        for (key, wanted) in &self.state {
            let value = outcome.state(key).unwrap_or(&Value::Null);
            findings.extend(wanted.judge(&format!("the state `{key}`"), value));
        }
        let iterations = outcome.usage().iterations();
        findings.extend(self.iterations.as_ref().filter(|it| !it.admits(iterations)).map(|it| {
            Finding::at(&it.site, format!("the iterations were {iterations}, not {it}"))
        }));
        let question = outcome.pending().first().map(|it| format!("it asks: {}", it.summary()));
        let cause = outcome.error().or(question.as_deref());
        findings.extend(self.ending.judge("the run", outcome.status(), outcome.output(), cause));
        findings
    }
}

impl Ending {
    fn judge(
        &self,
        who: &str,
        status: Status,
        output: &Value,
        error: Option<&str>,
    ) -> Vec<Finding> {
        if status != self.status {
            let cause = error.map(|error| format!(": {error}")).unwrap_or_default();
            let message = format!("the status of {who} is {status}, not {}{cause}", self.status);
            return vec![Finding::at(&self.site, message)];
        }
        let of_output = self.output.judge(&format!("the output of {who}"), output);
        [of_output, self.error.judge(&format!("the error of {who}"), &error.into())].concat()
    }
}

impl Calls {
    fn judge(&self, ran: &[(String, Value)]) -> Option<Finding> {
        let Self { tool, arguments, times } = self;
        let own: Vec<&Value> = ran.iter().filter(|it| it.0 == *tool).map(|it| &it.1).collect();
        let fitting = own.iter().filter(|it| arguments.as_ref().is_none_or(|want| fits(want, it)));
        let count = fitting.count() as u64;
        let with = arguments.as_ref().map(|it| format!(" with {it}")).unwrap_or_default();
        let first = own.first().map(|it| format!(". The first had {}", excerpt(&it.to_string())));
        let message = format!("the calls of `{tool}`{with} were {count}, not {times}");
        (!times.admits(count))
            .then(|| Finding::at(&times.site, message + &first.unwrap_or_default()))
    }
}

impl Told {
    fn judge(&self, path: &Scope, beginning: &Beginning) -> Vec<Finding> {
        let Beginning { opening, prompt } = beginning;
        let system = opening.system.to_string().into();
        let mut findings =
            self.instructions.judge(&format!("the system prompt of `{path}`"), &system);
        findings
            .extend(self.prompt.judge(&format!("the prompt of `{path}`"), &prompt.as_str().into()));
        let offered = beginning.tools();
        if let Some((site, wanted)) = self.tools.as_ref().filter(|(_, it)| *it != offered) {
            let gone =
                wanted.iter().filter(|it| !offered.contains(it)).map(|it| format!("\n- {it}"));
            let new =
                offered.iter().filter(|it| !wanted.contains(it)).map(|it| format!("\n+ {it}"));
            let lines: String = gone.chain(new).collect();
            findings.push(Finding::at(site, format!("the tools of `{path}` differ:{lines}")));
        }
        let descriptions: Map<String, Value> = opening
            .tools
            .iter()
            .map(|it| (it.name.clone(), it.description.clone().into()))
            .collect();
        for (tool, wanted) in &self.descriptions {
            let actual = descriptions.get(tool).unwrap_or(&Value::Null);
            findings.extend(wanted.judge(&format!("the description of `{tool}`"), actual));
        }
        findings
    }
}

impl Count {
    fn admits(&self, count: u64) -> bool {
        (self.least..=self.most).contains(&count)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.least, self.most) {
            (least, most) if least == most => write!(f, "{least}"),
            (least, u64::MAX) => write!(f, "at least {least}"),
            (0, most) => write!(f, "at most {most}"),
            (least, most) => write!(f, "from {least} to {most}"),
        }
    }
}
