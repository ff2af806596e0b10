//! The state of one conversation, and the loop's next move.

use std::sync::Arc;

use serde_json::Value;

use super::{
    answer::{self, Answer},
    guards::Guards,
    history::{self, History},
};
use crate::types::{
    AgentSettings, CallResult, Ending, Finish, Guard, Message, Note, Nudge, Opening, Past, Record,
    Replied, Seen, Status, Text, ToolCall, ToolResult,
};

const RESUME: &str = "You can go on now. Take up the task where you stopped.";

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub(super) opening: Option<Arc<Opening>>,
    pub(super) history: History,
    pub(super) guards: Guards,
    pub(super) answer: Answer,
    /// The calls of the newest reply, until all have a result.
    calls: Vec<OpenCall>,
    pub(super) calls_made: u32,
    /// What the newest message has been given since it arrived.
    pub(super) notes: Vec<Note>,
    pub(super) was_told_to_save: bool,
    pub(super) iterations: u64,
    pub(super) plan: Option<Text>,
    seen: Arc<Seen>,
    attempt: u32,
    reworks: u32,
    ending: Option<Ending>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OpenCall {
    pub number: u32,
    pub call: ToolCall,
    /// How often it was started. Only a call that must not run twice records that.
    pub starts: u32,
    pub result: Option<CallResult>,
}

/// What the conversation is held to. Not journalled: it decides records, and replays none.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub settings: &'a AgentSettings,
    /// Turns the final text into the output, or says what is wrong with it.
    pub read_answer: &'a (dyn Fn(&str) -> Result<Value, String> + Sync),
    /// The run's attempt; always 0 for a subagent, whose ending its parent has already heard.
    pub attempt: u32,
    /// How many answers checks have refused, and what the last check said.
    pub rework: Option<(u32, &'a Text)>,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// Nothing is recorded yet.
    Open,
    Record(Vec<Record>),
    Ask,
    /// Run those of [`Machine::calls`] that have no result.
    Call,
    Done(Ending),
}

impl Machine {
    pub fn replay<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut machine = Self::default();
        records.into_iter().for_each(|record| machine.apply(record));
        machine
    }

    pub fn next(&self, rules: &Rules<'_>) -> Next {
        if let Some(records) = self.take_up(rules) {
            return Next::Record(records);
        }
        if let Some(ending) = &self.ending {
            return Next::Done(ending.clone());
        }
        if !self.calls.is_empty() {
            return Next::Call;
        }
        let record = match self.history.messages().last() {
            None => return Next::Open,
            Some(Message::Assistant(_)) => Some(answer::judge(self, rules)),
            Some(Message::Tool(_)) => self.guards.object(rules.settings, &self.notes),
            Some(Message::User(_)) => None,
        };
        record.map_or(Next::Ask, |record| Next::Record(vec![record]))
    }

    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Opened(opening) => self.open(opening),
            Record::Prompted(task) => self.history.push_task(task.clone()),
            Record::Nudged { why, text } => self.nudge(*why, text),
            Record::Noted { what, text } => {
                self.history.annotate(text);
                self.notes.push(*what);
                self.was_told_to_save |= *what == Note::SaveMemories;
            }
            Record::Replied(replied) => self.take_reply(replied),
            Record::CallStarted { call } => {
                if let Some(open) = self.open_call(*call) {
                    open.starts += 1;
                }
            }
            Record::CallEnded { call, result, .. } => self.end_call(*call, result),
            Record::Compressed(rewrite) => {
                self.history.rewrite(rewrite);
                self.was_told_to_save = false;
            }
            Record::ReasoningDropped => self.history.drop_reasoning(),
            Record::Spent { usage, .. } => self.iterations += usage.iterations(),
            Record::Closed(ending) => self.ending = Some((**ending).clone()),
            Record::Reopened { attempt } => self.reopen(*attempt),
            _ => {}
        }
    }

    pub fn opening(&self) -> Option<&Arc<Opening>> {
        self.opening.as_ref()
    }

    pub fn messages(&self) -> &[Message] {
        self.history.messages()
    }

    pub fn calls(&self) -> &[OpenCall] {
        &self.calls
    }

    pub fn seen(&self) -> &Arc<Seen> {
        &self.seen
    }

    pub fn has_tools(&self) -> bool {
        self.opening.as_ref().is_some_and(|opening| !opening.tools.is_empty())
    }

    pub fn has_used_a_tool(&self) -> bool {
        self.guards.has_succeeded()
    }

    pub fn tripped_guard(&self, settings: &AgentSettings) -> Option<Guard> {
        self.guards.tripped(settings)
    }

    /// Whether the next reply goes on with an answer that was cut off.
    pub fn is_continuing(&self) -> bool {
        self.answer.is_continuing()
    }

    /// The conversation as another can continue it, wherever this one stopped.
    pub fn past(&self) -> Past {
        let mut messages = self.messages().to_vec();
        let results = self.calls.iter().filter_map(|open| Some(shown(open, open.result.as_ref()?)));
        messages.extend(results);
        // Files outlive a run; its shared state does not.
        let mut seen = Seen::clone(&self.seen);
        seen.retain(|resource, _| resource.starts_with("file:"));
        let (messages, memo) = (history::settle(messages), self.history.memo().clone());
        Past { messages, memo, seen, overtaken: Vec::new() }
    }

    /// The messages from the task on.
    pub fn own_turn(&self) -> &[Message] {
        self.messages().get(self.history.task().0..).unwrap_or_default()
    }

    pub fn status(&self) -> Option<Status> {
        self.ending.as_ref().map(|ending| ending.status)
    }

    /// The records that make a conversation go on after a check or a resume, if any are due.
    fn take_up(&self, rules: &Rules<'_>) -> Option<Vec<Record>> {
        if self.ending.as_ref().is_some_and(|ending| ending.status == Status::Completed) {
            let (_, feedback) = rules.rework.filter(|(count, _)| *count > self.reworks)?;
            return Some(vec![Record::Nudged { why: Nudge::Rework, text: feedback.clone() }]);
        }
        (self.opening.is_some() && rules.attempt > self.attempt).then(|| {
            let mut records = vec![Record::Reopened { attempt: rules.attempt }];
            if self.ending.is_some()
                && matches!(self.messages().last(), Some(Message::Assistant(_)))
            {
                records.push(Record::Nudged { why: Nudge::Resume, text: RESUME.into() });
            }
            records
        })
    }

    fn reopen(&mut self, attempt: u32) {
        self.attempt = attempt;
        self.notes.retain(|note| *note != Note::Closing);
        if self.ending.take().is_some() {
            self.iterations = 0;
            self.guards.forgive();
            self.answer.forgive();
        }
    }

    fn open(&mut self, opening: &Arc<Opening>) {
        (self.history, self.attempt) = (History::new(opening), opening.attempt);
        if let Some(past) = &opening.past {
            self.seen = Arc::new(past.seen.clone());
        }
        self.opening = Some(opening.clone());
    }

    fn nudge(&mut self, why: Nudge, text: &Text) {
        self.history.push(Message::user(text.clone()));
        self.answer.nudged(why);
        if why == Nudge::Rework {
            self.reworks += 1;
            self.ending = None;
        }
    }

    fn take_reply(&mut self, replied: &Replied) {
        let message = &replied.message;
        self.answer.replied(&message.text, replied.finish, self.notes.contains(&Note::Closing));
        self.notes.clear();
        self.history.push_reply(replied);
        self.calls = (replied.first_call..)
            .zip(&message.calls)
            .map(|(number, call)| OpenCall { number, call: call.clone(), starts: 0, result: None })
            .collect();
        self.calls_made = replied.first_call + self.calls.len() as u32;
        if self.calls.is_empty() && replied.finish == Finish::Complete {
            self.guards.forgive();
        }
    }

    fn open_call(&mut self, number: u32) -> Option<&mut OpenCall> {
        self.calls.iter_mut().find(|open| open.number == number)
    }

    fn end_call(&mut self, number: u32, result: &CallResult) {
        let Some(open) = self.open_call(number) else { return };
        open.result = Some(result.clone());
        for sighting in result.sightings.iter().filter(|sighting| sighting.written) {
            Arc::make_mut(&mut self.seen)
                .insert(sighting.resource.clone(), sighting.version.clone());
        }
        if self.calls.iter().all(|open| open.result.is_some()) {
            self.deliver_results();
        }
    }

    /// Moves the results into the history, where the model sees what they show.
    fn deliver_results(&mut self) {
        let calls = std::mem::take(&mut self.calls);
        self.guards.observe(&calls);
        for open in &calls {
            let Some(result) = &open.result else { continue };
            for sighting in &result.sightings {
                Arc::make_mut(&mut self.seen)
                    .insert(sighting.resource.clone(), sighting.version.clone());
            }
            self.plan = result.plan.clone().or(self.plan.take());
            self.history.push(shown(open, result));
        }
    }
}

fn shown(open: &OpenCall, result: &CallResult) -> Message {
    Message::Tool(ToolResult {
        call_id: open.call.id.clone(),
        text: result.condensed.as_ref().unwrap_or(&result.text).clone(),
        is_error: !result.is_ok(),
        images: result.images.clone(),
    })
}
