//! The messages that a model is sent, and how large they are.

use std::collections::HashSet;

use super::{
    reply::{repair, repair_id},
    size::{Size, bytes_of},
};
use crate::types::{
    Assistant, CompressionState, ConversationStart, Finish, Message, Record, Replied, Rewrite,
    Role, Text, ToolResult, User, of_a_run, of_a_step, of_any_scope,
};

const INTERRUPTED_CALL: &str =
    "ERROR: interrupted before it gave a result; it may or may not have had its effect";
pub(super) const INTERRUPTED_TURN: &str = "(I was interrupted before I could answer.)";
const BLANK: &str = "(empty)";

#[derive(Clone, Debug, Default)]
pub struct History {
    messages: Vec<Message>,
    /// The current task as it was given, and where it stands. Compression moves it to the front.
    task: User,
    task_at: usize,
    memo: CompressionState,
    /// Every id ever used, so that an id names one result even after compression.
    call_ids: HashSet<String>,
    size: Size,
}

impl History {
    pub fn new(opening: &ConversationStart) -> Self {
        let mut history =
            Self { size: Size::new(&opening.system, &opening.tools), ..Self::default() };
        if let Some(past) = &opening.past {
            past.messages.iter().cloned().for_each(|message| history.push(message));
            history.memo = past.memo.clone();
        }
        history
    }

    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    pub fn task(&self) -> (usize, &User) {
        (self.task_at, &self.task)
    }

    pub fn ends_with_task(&self) -> bool {
        self.task_at + 1 == self.messages.len()
    }

    pub fn memo(&self) -> &CompressionState {
        &self.memo
    }

    pub fn size(&self) -> &Size {
        &self.size
    }

    pub fn has_call(&self, id: &str) -> bool {
        self.call_ids.contains(id)
    }

    pub fn push(&mut self, message: Message) {
        if let Message::Assistant(Assistant { calls, .. }) = &message {
            self.call_ids.extend(calls.iter().map(|call| call.id.clone()));
        }
        self.size.grow(bytes_of(&message));
        self.messages.push(message);
    }

    pub fn push_task(&mut self, task: User) {
        self.task_at = self.messages.len();
        self.task = task.clone();
        self.push(Message::User(task));
    }

    pub fn push_reply(&mut self, replied: &Replied) {
        self.size.calibrate(replied);
        self.push(Message::Assistant(replied.message.clone()));
    }

    /// Takes back the results that follow the newest reply.
    pub fn remove_results(&mut self) {
        let results =
            std::iter::from_fn(|| self.messages.pop_if(|it| matches!(it, Message::Tool(_))));
        let bytes: u64 = results.map(|result| bytes_of(&result)).sum();
        self.size.rewritten(self.messages.iter().map(bytes_of).sum(), -(bytes as i64));
    }

    pub fn annotate(&mut self, note: &Text) {
        if let Some(Message::Tool(ToolResult { text, .. }) | Message::User(User { text, .. })) =
            self.messages.last_mut().filter(|_| !note.is_empty())
        {
            *text = format!("{text}\n\n{note}").into();
            self.size.grow(note.len() as u64 + 2);
        }
    }

    pub fn rewrite(&mut self, rewrite: &Rewrite) {
        let newest_turn = self.messages.iter().rposition(|it| matches!(it, Message::Assistant(_)));
        let mut added = 0;
        for (position, message) in &rewrite.edits {
            if let Some(old) = self.messages.get_mut(*position) {
                if *position == 0 {
                    added += bytes_of(message) as i64;
                } else if Some(*position) > newest_turn {
                    // No provider has counted this text, so the bound loses each byte that is cut.
                    added += bytes_of(message) as i64 - bytes_of(old) as i64;
                }
                *old = message.clone();
            }
        }
        if rewrite.removed > 0 && rewrite.removed < self.messages.len() {
            self.messages.drain(1..=rewrite.removed);
            self.task_at = self.task_at.saturating_sub(rewrite.removed);
        }
        self.memo = rewrite.memo.clone();
        self.drop_reasoning();
        self.size.rewritten(self.messages.iter().map(bytes_of).sum(), added);
    }

    pub fn change_role(&mut self, role: &Role) {
        self.drop_reasoning();
        self.size = Size::new(&role.system, &role.tools);
        self.size.grow(self.messages.iter().map(bytes_of).sum());
    }

    pub fn drop_reasoning(&mut self) {
        for message in &mut self.messages {
            if let Message::Assistant(assistant) = message {
                assistant.reasoning = None;
            }
        }
    }
}

/// Mends any list of messages into a valid history that ends with the assistant, or is empty.
pub fn repair_history(mut messages: Vec<Message>) -> Vec<Message> {
    for message in &mut messages {
        if let Message::Assistant(Assistant { calls, .. }) = message {
            calls.iter_mut().for_each(|call| drop(repair(call, Finish::Complete)));
        }
    }
    repair_order(messages)
}

/// Likewise, for messages whose calls have been repaired.
pub fn repair_order(messages: Vec<Message>) -> Vec<Message> {
    let mut repaired: Vec<Message> = Vec::with_capacity(messages.len() + 1);
    let mut ids = HashSet::new();
    let mut rest = messages.into_iter().peekable();
    while let Some(message) = rest.next() {
        match message {
            Message::User(user) => push_user(&mut repaired, user),
            Message::Assistant(assistant) => {
                let mut results = Vec::new();
                while let Some(Message::Tool(result)) =
                    rest.next_if(|it| matches!(it, Message::Tool(_)))
                {
                    results.push(result);
                }
                push_assistant(&mut repaired, assistant, results, &mut ids);
            }
            Message::Tool(_) => {}
        }
    }
    if !matches!(repaired.last(), None | Some(Message::Assistant(_))) {
        repaired.push(Message::assistant(INTERRUPTED_TURN));
    }
    repaired
}

fn push_user(repaired: &mut Vec<Message>, mut user: User) {
    if user.text.is_blank() {
        user.text = BLANK.into();
    }
    match repaired.last_mut() {
        Some(Message::User(last)) => {
            last.text = format!("{}\n\n{}", last.text, user.text).into();
            last.images.append(&mut user.images);
        }
        Some(Message::Tool(_)) => {
            repaired.extend([Message::assistant(INTERRUPTED_TURN), Message::User(user)])
        }
        Some(Message::Assistant(_)) | None => repaired.push(Message::User(user)),
    }
}

fn push_assistant(
    repaired: &mut Vec<Message>,
    mut assistant: Assistant,
    mut results: Vec<ToolResult>,
    ids: &mut HashSet<String>,
) {
    if assistant.calls.is_empty() && assistant.text.is_blank() {
        return;
    }
    if repaired.is_empty() {
        repaired.push(Message::user(BLANK));
    }
    if let Some(Message::Assistant(last)) =
        repaired.pop_if(|last| matches!(last, Message::Assistant(_)))
    {
        assistant.text = format!("{}\n\n{}", last.text, assistant.text).trim_end().into();
    }
    let mut answers = Vec::new();
    for call in &mut assistant.calls {
        let given = results.iter().position(|result| result.call_id == call.id);
        let result = given.map(|position| results.remove(position)).unwrap_or_else(|| ToolResult {
            call_id: String::new(),
            text: INTERRUPTED_CALL.into(),
            is_error: true,
            images: Vec::new(),
        });
        repair_id(call, 0, |id| ids.contains(id));
        ids.insert(call.id.clone());
        answers.push(Message::Tool(ToolResult { call_id: call.id.clone(), ..result }));
    }
    repaired.push(Message::Assistant(assistant));
    repaired.append(&mut answers);
}

/// Every message of a conversation as it first was: not clipped, annotated or compressed.
pub fn transcript<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<Message> {
    let mut messages = Vec::new();
    // For each call of the newest reply: its number, and its result's place in `messages`.
    let mut places = (0, 0);
    for record in records {
        match record {
            Record::Prompted(user) => messages.push(Message::User(user.clone())),
            Record::Nudged { text, .. } | Record::MessagesRead { text, .. } => {
                messages.push(Message::user(text.clone()))
            }
            Record::Replied(replied) => {
                messages.push(Message::Assistant(replied.message.clone()));
                places = (replied.first_call, messages.len());
                messages.extend(replied.message.calls.iter().map(|call| {
                    let (call_id, text) = (call.id.clone(), INTERRUPTED_CALL.into());
                    Message::Tool(ToolResult { call_id, text, is_error: true, images: Vec::new() })
                }));
            }
            Record::CallEnded { call, result, .. } => {
                let place = call.checked_sub(places.0).map(|offset| places.1 + offset as usize);
                if let Some(Message::Tool(shown)) = place.and_then(|place| messages.get_mut(place))
                {
                    (shown.text, shown.is_error) = (result.text.clone(), !result.is_ok());
                    shown.images = result.images.clone();
                }
            }
            Record::Opened(_)
            | Record::Noted { .. }
            | Record::Compressed(_)
            | Record::ReasoningDropped
            | Record::HandedOff(_)
            | Record::AnswerAccepted
            | Record::Redacted(_)
            | Record::Closed(_)
            | Record::ConversationDropped(_)
            | Record::Reopened { .. }
            | Record::Told { .. }
            | Record::CancelAsked { .. }
            | Record::Continued { .. }
            | Record::CallStarted { .. }
            | Record::CallAborted { .. }
            | Record::CallReopened { .. }
            | Record::Observed { .. }
            | Record::Retracted { .. }
            | of_a_run!()
            | of_a_step!()
            | Record::Isolation(_)
            | of_any_scope!() => {}
        }
    }
    messages
}
