//! Deciding whether a reply without calls ends the conversation, or goes back to the model.

use super::{Machine, Rules, leaked_call::leaked_call};
use crate::types::{Ending, Finish, MAX_CONFLICTS, Message, Nudge, Record, Text, clip};

const MAX_CONTINUATIONS: u8 = 3;
const MAX_MISMATCHES: u8 = 3;
const MAX_TOOL_REMINDERS: u8 = 2;
const MAX_LEAKS_IN_A_ROW: usize = 3;
const QUOTED_CHARS: usize = 500;
const QUOTED_CHECK_CHARS: usize = 2_000;

const CONTINUE: &str = "Your answer was cut off by the output limit. Go on from exactly where it stopped, repeating nothing.";
const USE_TOOL: &str =
    "Do not answer from memory. Call one of your tools first, and answer from its result.";
const LEAKED: &str = "Your reply has a tool call written as text, so nothing was run. Make it as a real \
                      tool call. If you only meant to show it, explain it and put it in a code block.";

/// The newest answer, and how often answers have been sent back.
#[derive(Clone, Debug, Default)]
pub struct Answer {
    /// Several, if it was cut off and continued.
    parts: Vec<Text>,
    finish: Finish,
    is_closing: bool,
    is_continuing: bool,
    continuations: u8,
    mismatches: u8,
    tool_reminders: u8,
    conflicts: usize,
    failed_checks: u32,
    is_accepted: bool,
}

impl Answer {
    pub fn replied(&mut self, text: &Text, finish: Finish, is_closing: bool) {
        if !std::mem::take(&mut self.is_continuing) {
            self.parts.clear();
            self.continuations = 0;
        }
        self.parts.push(text.clone());
        (self.finish, self.is_closing, self.is_accepted) = (finish, is_closing, false);
    }

    pub fn nudged(&mut self, why: Nudge) {
        match why {
            Nudge::Continue => {
                self.is_continuing = true;
                self.continuations += 1;
            }
            Nudge::Mismatch => self.mismatches += 1,
            Nudge::UseTool => self.tool_reminders = self.tool_reminders.saturating_add(1),
            Nudge::Rework => self.reset(),
            Nudge::Check => self.failed_checks += 1,
            Nudge::Conflict => self.conflicts += 1,
            Nudge::Resume => {}
        }
    }

    pub fn reset(&mut self) {
        (self.continuations, self.mismatches, self.conflicts, self.failed_checks) = (0, 0, 0, 0);
    }

    pub fn accept(&mut self) {
        self.is_accepted = true;
    }

    pub fn may_retry_merge(&self) -> bool {
        self.conflicts < MAX_CONFLICTS
    }

    pub fn is_continuing(&self) -> bool {
        self.is_continuing
    }

    pub fn text(&self) -> String {
        self.parts.iter().map(Text::plain).collect()
    }
}

impl Machine {
    /// Whether the newest answer has passed the agent's checks.
    pub fn is_answer_accepted(&self) -> bool {
        self.answer.is_accepted
    }

    /// Sends the answer back with what a check `said`, unless that has been done `retries` times.
    pub fn after_failed_check(&self, said: &str, retries: u32) -> Record {
        if self.answer.failed_checks < retries {
            return Record::Nudged { why: Nudge::Check, text: check_feedback(said).into() };
        }
        Record::Closed(Box::new(Ending::failed(check_given_up(said, retries))))
    }
}

/// What a model is told of a check that its answer failed.
pub fn check_feedback(said: &str) -> String {
    format!("Your answer did not pass a check:\n{said}\n\nMend that, and answer again in full.")
}

pub fn check_given_up(said: &str, retries: u32) -> String {
    format!("its check still failed after {retries} retries: {}", clip(said, QUOTED_CHECK_CHARS))
}

pub fn judge(machine: &Machine, rules: &Rules<'_>) -> Record {
    let answer = &machine.answer;
    let text = answer.text();
    let close = |ending| Record::Closed(Box::new(ending));
    let nudge = |why, text: &str| Record::Nudged { why, text: text.into() };
    if answer.is_closing {
        let is_own = machine.own_iteration_count(rules.settings).is_some_and(|own| own.left() == 0);
        let what = if is_own { "the agent's `max_iterations`" } else { "the budget" };
        return close(Ending::exhausted(text, format!("{what} ran out before the work was done")));
    }
    match answer.finish {
        Finish::Refused => {
            return close(Ending::failed(format!(
                "the model refused: {}",
                clip(&text, QUOTED_CHARS)
            )));
        }
        Finish::CutOff if answer.continuations < MAX_CONTINUATIONS => {
            return nudge(Nudge::Continue, CONTINUE);
        }
        Finish::CutOff => {
            return close(Ending::failed(format!(
                "the answer was still cut off by the output limit after {MAX_CONTINUATIONS} \
                 continuations; raise the model's `max_tokens`"
            )));
        }
        Finish::Complete => {}
    }
    let output = (rules.read_answer)(&text);
    let (_, _, tools) = machine.role();
    // An answer that fits a type of its own is one, whatever it looks like.
    let is_typed = output.as_ref().is_ok_and(|output| !output.is_string());
    if let Some(tool) = leaked_call(&text, tools).filter(|_| !is_typed) {
        let replies = machine.own_turn().iter().filter(|it| matches!(it, Message::Assistant(_)));
        let leaks = replies.rev().take_while(|it| leaked_call(&it.text().plain(), tools).is_some());
        if leaks.count() < MAX_LEAKS_IN_A_ROW {
            return nudge(Nudge::UseTool, LEAKED);
        }
        return close(Ending::failed(format!(
            "the model keeps writing its call of `{tool}` as text. Turn on its server's parser of \
             tool calls, or give the model `tool_calling: text`"
        )));
    }
    let owes_a_call =
        rules.settings.require_tool && machine.has_tools() && !machine.has_used_a_tool();
    if owes_a_call && answer.tool_reminders < MAX_TOOL_REMINDERS {
        return nudge(Nudge::UseTool, USE_TOOL);
    }
    match output {
        Ok(output) => close(Ending::completed(output)),
        Err(why) if answer.mismatches < MAX_MISMATCHES => nudge(
            Nudge::Mismatch,
            &format!(
                "That answer does not fit the schema: {why}\nReply again with the JSON alone."
            ),
        ),
        Err(why) => close(Ending::failed(format!(
            "the answer did not fit its type after {MAX_MISMATCHES} corrections: {why}"
        ))),
    }
}
