//! What the journal holds. This is the stored format: see `docs/storage.md` before changing it.
//!
//! A record states a fact and carries every text that was decided, so replaying it needs no policy.

mod conversation;
mod start;

use std::sync::Arc;

pub use conversation::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use start::{Origin, Start, Turn};

use super::{
    CallResult, CopiedStep, Decision, Ending, Isolation, Limits, Observation, Pending, Revision,
    Scope, Text, Usage, User,
};

/// Records that are stored together or not at all.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// Counts from 1 within a run, with no gaps.
    pub seq: u64,
    /// Milliseconds since 1970.
    pub at: u64,
    pub scope: Scope,
    pub records: Vec<Record>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    // The run.
    RunStarted(Arc<Start>),
    RunResumed {
        limits: Limits,
    },
    RunStopped(Box<Ending>),
    /// These calls are owed, for the stop that follows or for these pending ids. They are numbered
    /// from 0 within the run, and each is made in a scope of its own.
    NotificationsDue {
        #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
        questions: Box<[String]>,
        calls: Box<[Notification]>,
    },
    /// These steps are copied from the run that it reuses. Their writes to the state follow.
    Copied(Arc<[CopiedStep]>),
    /// It goes on under an edited file. The steps that this restarts hear of it too.
    Revised(Arc<Revision>),
    /// What is spent at and below `scope` counts against these shared budgets.
    BudgetsJoined {
        scope: Scope,
        names: Vec<String>,
    },
    /// Format 1's sign that the run was still at work.
    Ticked,
    /// The time worked so far in all, by a clock that cannot jump.
    Worked {
        ms: u64,
    },

    // A step, or one of its items or rounds.
    StepStarted {
        /// See [`ConversationStart::attempt`].
        #[serde(default)]
        attempt: u32,
        /// Its templates see the shared state as it was at this entry.
        #[serde(default)]
        state_at: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        items: Option<Arc<[Value]>>,
    },
    /// It runs afresh in a run that reuses another.
    NotCopied {
        why: String,
    },
    /// A person has renewed the copied approvals before it.
    ApprovedAgain,
    /// This round, counted from 1, is to run.
    RoundDue {
        round: u32,
    },
    /// A `tool` step is about to make this call.
    StepCalled {
        call: u32,
        tool: String,
        arguments: Arc<Value>,
    },
    /// Its write met a conflict, so its templates now see the state as it was at this entry.
    StateReread {
        state_at: u64,
    },
    /// Check number `check` refused an answer.
    CheckFailed {
        check: usize,
        feedback: Text,
    },
    StepEnded(Box<Ending>),
    /// What it was part of has ended first. Unlike its own ending, this settles nothing.
    StepDropped(Box<Ending>),

    // A conversation.
    Opened(Arc<ConversationStart>),
    /// The user's turn: the task itself.
    Prompted(User),
    /// A user's turn that Petasos wrote.
    Nudged {
        why: Nudge,
        text: Text,
    },
    /// Joins the newest message before it is first sent.
    Noted {
        what: Note,
        text: Text,
    },
    /// What a model's hooks made of the next request. The history stays as it is.
    Redacted(Box<Redaction>),
    Replied(Box<Replied>),
    Compressed(Box<Rewrite>),
    ReasoningDropped,
    /// Another agent goes on with the history. Reasoning does not survive this.
    HandedOff(Arc<Role>),
    /// The newest answer has passed the agent's checks in Rust.
    AnswerAccepted,
    Closed(Box<Ending>),
    /// Like `StepDropped`.
    ConversationDropped(Box<Ending>),
    /// The run was resumed after it had failed or run out of budget.
    Reopened {
        attempt: u32,
    },
    /// A person's message, which is unread until `MessagesRead` counts it.
    Told {
        id: String,
        text: Text,
    },
    /// The oldest `count` unread messages enter the history, as `text`.
    MessagesRead {
        count: usize,
        text: Text,
    },
    /// A person has cancelled this subagent. `Closed` follows once its work has stopped.
    CancelAsked {
        id: String,
    },
    /// This call of its parent gives it a further turn.
    Continued {
        call: u32,
    },

    // A call, numbered from 0 within its conversation or step.
    /// The agent's `before_call` hooks have let it through.
    CallAllowed {
        call: u32,
    },
    /// What its tool says of how far it has got.
    CallProgressed {
        call: u32,
        tool: String,
        text: String,
    },
    CallStarted {
        call: u32,
    },
    /// It has had no effect so far: its attempt certainly had none, or it has yet to start.
    CallAborted {
        call: u32,
    },
    CallEnded {
        call: u32,
        tool: String,
        result: Box<CallResult>,
    },
    /// It gets the result of this one of the run's past calls.
    CallMatched {
        call: u32,
        past: usize,
    },
    /// Its result was provisional, and it is to be made again.
    CallReopened {
        call: u32,
    },
    /// A function's exchange with the run.
    Observed {
        call: u32,
        observation: Box<Observation>,
    },
    /// The function failed, and these of its observations need not be the same next time.
    Retracted {
        call: u32,
        positions: Vec<usize>,
    },

    // Anywhere.
    /// The most that the request or call about to be made can use. Charged unless `Spent` follows.
    Held(Usage),
    Spent {
        model: String,
        usage: Usage,
    },
    /// The conversation's next request goes through its provider's batch API. Unlike `Held`, this
    /// hold outlives the process. `Replied` or `RequestFailed` follows when its answer is read.
    Deferred(Box<Deferral>),
    /// That request's hold is over. `Spent` follows in the same entry.
    Collected {
        id: String,
    },
    StateWritten {
        key: String,
        value: Arc<Value>,
        version: u64,
        write: String,
        /// The use with `state: own` whose state this is; `None` for the run's.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        owner: Option<Scope>,
    },
    Asked(Box<Pending>),
    Decided {
        id: String,
        decision: Decision,
    },
    RequestFailed {
        model: String,
        error: String,
    },
    Warned(String),
    Isolation(Isolation),
}

impl Record {
    pub fn starts_or_ends_a_step(&self) -> bool {
        matches!(self, Self::StepStarted { .. } | Self::StepEnded(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub tool: String,
    pub arguments: Arc<Value>,
    /// Why its arguments could not be rendered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

// Patterns for the records of one kind of scope. With them a fold names all that it ignores, so a
// new record does not compile until each fold has been considered.

macro_rules! of_a_run {
    () => {
        Record::RunStarted(_)
            | Record::RunResumed { .. }
            | Record::RunStopped(_)
            | Record::NotificationsDue { .. }
            | Record::Copied(_)
            | Record::BudgetsJoined { .. }
            | Record::Ticked
            | Record::Worked { .. }
    };
}

macro_rules! of_a_step {
    () => {
        Record::StepStarted { .. }
            | Record::NotCopied { .. }
            | Record::ApprovedAgain
            | Record::Revised(_)
            | Record::RoundDue { .. }
            | Record::StepCalled { .. }
            | Record::StateReread { .. }
            | Record::CheckFailed { .. }
            | Record::StepEnded(_)
            | Record::StepDropped(_)
    };
}

macro_rules! of_a_conversation {
    () => {
        Record::Opened(_)
            | Record::Prompted(_)
            | Record::Nudged { .. }
            | Record::Noted { .. }
            | Record::Redacted(_)
            | Record::Replied(_)
            | Record::Compressed(_)
            | Record::ReasoningDropped
            | Record::HandedOff(_)
            | Record::AnswerAccepted
            | Record::Closed(_)
            | Record::ConversationDropped(_)
            | Record::Reopened { .. }
            | Record::Told { .. }
            | Record::MessagesRead { .. }
            | Record::CancelAsked { .. }
            | Record::Continued { .. }
    };
}

macro_rules! of_any_scope {
    () => {
        Record::Held(_)
            | Record::CallMatched { .. }
            | Record::CallAllowed { .. }
            | Record::CallProgressed { .. }
            | Record::Spent { .. }
            | Record::Deferred(_)
            | Record::Collected { .. }
            | Record::StateWritten { .. }
            | Record::Asked(_)
            | Record::Decided { .. }
            | Record::RequestFailed { .. }
            | Record::Warned(_)
    };
}

pub(crate) use {of_a_conversation, of_a_run, of_a_step, of_any_scope};
