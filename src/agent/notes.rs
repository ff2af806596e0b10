//! What an agent is told about its budget and its memory.
//!
//! A note joins the newest result before that is first sent, and stays there, so that each request
//! extends the one before.

use super::Machine;
use crate::types::{AgentSettings, Ending, Message, Note, Record};

const NOTE_FROM_PERCENT: u64 = 70;
const WARN_FROM_PERCENT: u64 = 90;

/// It joins a request after the hold is made, so it must fit the allowance in `size.rs`.
const CLOSING: &str =
    "[Last iteration: call no tools. Reply with a summary of what you did, found and have left.]";
const SAVE_MEMORIES: &str = "[Older messages will soon be compressed. If they hold anything worth \
                             keeping for later conversations, save it with the memory tool now.]";

/// How many iterations are used, of how many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IterationCount {
    pub used: u64,
    pub cap: u64,
}

impl IterationCount {
    pub fn left(self) -> u64 {
        self.cap.saturating_sub(self.used)
    }

    fn percent(self) -> u64 {
        self.used.saturating_mul(100) / self.cap.max(1)
    }
}

impl Machine {
    /// The agent's own iterations, if it has a limit of its own.
    pub fn own_iteration_count(&self, settings: &AgentSettings) -> Option<IterationCount> {
        settings.max_iterations.map(|cap| IterationCount { used: self.iterations, cap })
    }

    /// The note that the run's or the agent's own count calls for, whichever is nearer its cap.
    pub fn budget_note(&self, run: IterationCount, settings: &AgentSettings) -> Option<Record> {
        let own = self.own_iteration_count(settings).filter(|own| own.percent() > run.percent());
        let iteration_count @ IterationCount { used, cap } = own.unwrap_or(run);
        let left = iteration_count.left();
        let text = match iteration_count.percent() {
            WARN_FROM_PERCENT.. => {
                format!("[BUDGET WARNING: Only {left} left. Provide final response NOW.]")
            }
            NOTE_FROM_PERCENT.. => format!("[BUDGET: Iteration {used}/{cap}. {left} left.]"),
            _ => return None,
        };
        self.note_on_result(Note::Budget, &text)
    }

    pub fn save_memories_note(&self) -> Option<Record> {
        self.note_on_result(Note::SaveMemories, SAVE_MEMORIES).filter(|_| !self.was_told_to_save)
    }

    /// Makes the next reply the last. The task itself is never added to.
    pub fn closing_note(&self) -> Option<Record> {
        let text = if self.history.ends_with_task() { "" } else { CLOSING };
        (!self.is_closing()).then(|| Record::Noted { what: Note::Closing, text: text.into() })
    }

    pub fn is_closing(&self) -> bool {
        self.notes.contains(&Note::Closing)
    }

    /// Ends a conversation that cannot pay for another request, with whatever it last said.
    pub fn out_of_budget(&self, why: &str) -> Record {
        let text = self.answer.text();
        let output = (!text.trim().is_empty()).then_some(text);
        Record::Closed(Box::new(Ending::exhausted(output, why)))
    }

    fn note_on_result(&self, what: Note, text: &str) -> Option<Record> {
        let is_due =
            matches!(self.messages().last(), Some(Message::Tool(_))) && !self.notes.contains(&what);
        is_due.then(|| Record::Noted { what, text: text.into() })
    }
}
