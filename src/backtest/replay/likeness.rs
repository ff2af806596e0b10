//! Whether a request is one that the old run made.
//!
//! Everything that the workflow, the inputs or a tool put into it counts. Petasos's own wording does
//! not, since it may differ between releases.

use serde_json::Value;

use crate::{
    backtest::{old_workflow::OldWorkflow, recording::conversation::Inputs},
    services::{
        past::drop_reasoning,
        spec::{ConversationSpec, is_the_steps_own},
    },
    types::{
        AgentSettings, CallResult, CallStatus, ConversationStart, ModelConfig, Nudge, Scope, Text,
        ToolSpec,
    },
    workflow::{Action, BuiltIn, Definition},
};

/// How the lines that Petasos adds to a system prompt begin.
const OWN_LINES: [&str; 4] =
    ["You have a memory ", "From your memory, ", "Before you act, make ", "You have these skills."];
const SHORTENED: &str = "\n[This result was shortened.";

/// Of an agent that sends what the old one sent: what else has stayed.
#[derive(Clone, Copy)]
pub struct Likeness {
    /// Its history shrinks when, and as, the old one's did.
    pub has_same_window: bool,
    pub has_same_max_iterations: bool,
}

/// An agent's name, system prompt and tools.
pub type Role<'a> = (&'a str, &'a Text, &'a [ToolSpec]);

/// The agent that had an old conversation.
pub struct OldAgent<'a> {
    pub workflow: &'a OldWorkflow,
    pub scope: &'a Scope,
    pub role: Role<'a>,
    /// The old file is read with today's home and variables, and only this says what they were.
    pub tuning: Option<&'a str>,
    /// No other agent had handed the conversation to it.
    pub was_asked: bool,
}

impl OldAgent<'_> {
    /// `None` if the new agent's requests differ whatever the history.
    pub fn likeness(&self, spec: &ConversationSpec, role: Role<'_>) -> Option<Likeness> {
        let place = self.workflow.place(self.scope);
        let (file, agent) = (place.files[0], place.files[0].agents.get(self.role.0));
        if !is_same_system(self.role.1, role.1)
            || !self.has_same_tools(file, &spec.workflow.definition, role.2)
        {
            return None;
        }
        let is_the_steps = self.was_asked && place.depth == 1 && is_the_steps_own(self.scope);
        let of_step = match place.step.map(|step| &step.action) {
            Some(Action::Prompt(step)) if is_the_steps => step.model.as_deref(),
            _ => None,
        };
        let model =
            self.workflow.model(&place, of_step.or(agent.and_then(|it| it.model.as_deref())));
        let usual = AgentSettings::default();
        let (then, now) = (agent.map_or(&usual, |it| &it.settings), &spec.agent.settings);
        let new_model = spec.agent.model.config();
        // A model that can no longer be read is known only by the name in its replies.
        let old_model = model.as_ref().map_or(new_model, |it| it.config());
        let is_same = is_same_model(old_model, new_model)
            && self.tuning.is_none_or(|old| old == new_model.tuning())
            && (then.temperature, then.require_tool) == (now.temperature, now.require_tool);
        let summariser =
            agent.and_then(|it| self.workflow.model(&place, Some(it.context_model.as_ref()?)));
        let summariser = summariser.as_ref().map_or(old_model, |it| it.config());
        is_same.then(|| Likeness {
            has_same_window: old_model.context_window == new_model.context_window
                && is_same_context(then, now)
                && is_same_model(summariser, spec.agent.summariser.config()),
            has_same_max_iterations: then.max_iterations == now.max_iterations,
        })
    }

    fn has_same_tools(&self, then: &Definition, now: &Definition, tools: &[ToolSpec]) -> bool {
        // Other tools bring it, by rules that a release may change.
        let counts =
            |tool: &&ToolSpec| self.workflow.built_in(now, &tool.name) != Some(BuiltIn::ReadResult);
        let is_same = |new: &ToolSpec| {
            let Some(old) = self.role.2.iter().find(|old| old.name == new.name) else {
                return false;
            };
            let is_built_in =
                [then, now].map(|file| self.workflow.built_in(file, &new.name).is_some());
            if is_built_in != [true; 2] {
                return old == new;
            }
            let [old_tuning, new_tuning] = [then, now].map(|file| {
                let tuning = file.tools.get(&new.name);
                (
                    tuning.and_then(|it| it.description.as_ref()),
                    tuning.map_or(&[][..], |it| &it.allow[..]),
                )
            });
            old_tuning == new_tuning && agents_in(old) == agents_in(new)
        };
        self.role.2.iter().filter(counts).count() == tools.iter().filter(counts).count()
            && tools.iter().filter(counts).all(is_same)
    }
}

/// The list that ends the description of `delegate_task` and `hand_off`.
fn agents_in(tool: &ToolSpec) -> Option<&str> {
    let lists_agents =
        matches!(BuiltIn::named(&tool.name), Some(BuiltIn::DelegateTask | BuiltIn::HandOff));
    tool.description.split_once("\n- ").filter(|_| lists_agents).map(|(_, list)| list)
}

fn is_same_system(old: &Text, new: &Text) -> bool {
    old == new || {
        let (old, new) = (old.plain(), new.plain());
        let own = |line: &str| OWN_LINES.iter().position(|start| line.starts_with(start));
        let is_same = |(old, new)| old == new || own(old).is_some_and(|it| Some(it) == own(new));
        old.lines().count() == new.lines().count() && old.lines().zip(new.lines()).all(is_same)
    }
}

/// Keys, prices, limits and retries change no reply.
fn is_same_model(old: &ModelConfig, new: &ModelConfig) -> bool {
    (&old.provider, &old.model, &old.base_url, old.api_mode)
        == (&new.provider, &new.model, &new.base_url, new.api_mode)
        && old.tuning() == new.tuning()
}

fn is_same_context(old: &AgentSettings, new: &AgentSettings) -> bool {
    let (old, new) = (&old.context, &new.context);
    (old.strategy, old.threshold, old.keep_tokens, old.window)
        == (new.strategy, new.threshold, new.keep_tokens, new.window)
        && old.pins.iter().map(|it| it.as_str()).eq(new.pins.iter().map(|it| it.as_str()))
}

pub fn is_same_past(old: &ConversationStart, new: &ConversationStart) -> bool {
    let [old, new] = [old, new].map(|start| {
        let mut messages =
            start.past.as_ref().map(|past| past.messages.clone()).unwrap_or_default();
        messages.iter_mut().for_each(drop_reasoning);
        messages
    });
    old == new
}

/// Apart from the agent that takes over, which is compared as the first one is.
pub fn are_same_inputs(old: &Inputs, new: &Inputs) -> bool {
    let is_same_nudge = match (&old.nudge, &new.nudge) {
        (Some((Nudge::Rework | Nudge::Check, _)), _) => old.nudge == new.nudge,
        (old, new) => old.as_ref().map(|it| it.0) == new.as_ref().map(|it| it.0),
    };
    let mut results = old.results.values().zip(new.results.values());
    is_same_nudge
        && old.task == new.task
        && old.successor.is_some() == new.successor.is_some()
        && old.results.keys().eq(new.results.keys())
        && results.all(|((tool, old), (_, new))| is_same_result(tool, old, new))
}

fn is_same_result(tool: &str, old: &CallResult, new: &CallResult) -> bool {
    if old.verdict != new.verdict {
        return false;
    }
    if old.text == new.text {
        return old.images == new.images
            && (old.condensed == new.condensed || summary_of(old) == summary_of(new));
    }
    match (old.verdict, BuiltIn::named(tool)) {
        (CallStatus::Invalid, _) => true,
        (CallStatus::Conflict, Some(BuiltIn::StatePut)) => {
            value_in(old).is_some_and(|it| Some(it) == value_in(new))
        }
        (CallStatus::Ok, Some(BuiltIn::DelegateTask)) => {
            reports(old).is_some_and(|it| Some(it) == reports(new))
        }
        _ => false,
    }
}

/// What a model was shown in place of the result, less the note that says so.
pub fn summary_of(result: &CallResult) -> Option<String> {
    let shown = result.condensed.as_ref()?.plain();
    Some(shown.rsplit_once(SHORTENED).map_or(&*shown, |(summary, _)| summary).into())
}

/// The value and the version that a conflict shows.
fn value_in(result: &CallResult) -> Option<String> {
    let text = result.text.plain();
    Some(text[text.find('{')?..].into())
}

/// What a delegation's subagents answered. Their ids and the wording of errors are Petasos's own.
fn reports(result: &CallResult) -> Option<Vec<[Value; 3]>> {
    let reports: Vec<Value> = serde_json::from_str(&result.text.plain()).ok()?;
    Some(
        reports.iter().map(|it| ["agent", "status", "output"].map(|key| it[key].clone())).collect(),
    )
}
