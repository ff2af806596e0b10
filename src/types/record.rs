//! What the journal holds. This is the stored format: see `docs/storage.md` before changing it.
//!
//! A record states a fact and carries every text that was decided, so replaying it needs no policy.

use std::{path::PathBuf, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Assistant, CallResult, Decision, Ending, Finish, Limits, Message, Pending, RunId, Scope, Seen,
    Text, ToolSpec, Usage, User,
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
    /// The run is still at work. After a kill, its time counts up to its last entry.
    Ticked,

    // A step, or one item of a `for_each`.
    StepStarted {
        /// See [`Opening::attempt`].
        #[serde(default)]
        attempt: u32,
        /// Its templates see the shared state as it was at this entry.
        #[serde(default)]
        state_at: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        items: Option<Arc<[Value]>>,
    },
    /// Check number `check` refused an answer.
    CheckFailed {
        check: usize,
        feedback: Text,
    },
    StepEnded(Box<Ending>),

    // A conversation.
    Opened(Arc<Opening>),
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
    Replied(Box<Replied>),
    Compressed(Box<Rewrite>),
    ReasoningDropped,
    Closed(Box<Ending>),
    /// The run was resumed after it had failed or run out of budget.
    Reopened {
        attempt: u32,
    },

    // A call, numbered from 0 within its conversation or step.
    CallStarted {
        call: u32,
    },
    CallEnded {
        call: u32,
        tool: String,
        result: Box<CallResult>,
    },

    // Anywhere.
    /// The most that the request about to be sent can use. Charged unless `Spent` follows.
    Held(Usage),
    Spent {
        model: String,
        usage: Usage,
    },
    StateWritten {
        key: String,
        value: Arc<Value>,
        version: u64,
        write: String,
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// The workflow's or the agent's name.
    pub name: String,
    /// Random, so that a later run with the same id shares no approval or idempotency key.
    pub nonce: String,
    pub origin: Origin,
    /// The top-level steps, in the file's order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub inputs: Map<String, Value>,
    /// For a run that is one turn of one agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<Turn>,
    pub workdir: PathBuf,
    pub limits: Limits,
    /// The name given in place of the default model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The batch that it is a row of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

/// Where a run's agents and steps came from, and so what can resume it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A workflow, stored under this digest.
    Workflow(String),
    /// The default model with no tools.
    Plain,
    /// Rust code, which only its own program can supply again.
    Program,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub prompt: Text,
    /// A digest of the history that it was given, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<String>,
}

/// What a conversation is frozen with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Opening {
    pub agent: String,
    /// How often the run had been resumed after failing or running out of budget. What fails is
    /// tried again only in a later attempt, so a mere crash repeats nothing.
    #[serde(default)]
    pub attempt: u32,
    #[serde(default, skip_serializing_if = "Text::is_empty")]
    pub system: Text,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past: Option<Past>,
}

/// Earlier turns that a conversation continues. `messages` ends with the assistant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    pub messages: Vec<Message>,
    pub memo: Memo,
    pub seen: Seen,
    /// The session's earlier turns that had not completed, and so may yet go on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overtaken: Vec<Overtaken>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overtaken {
    pub run: RunId,
    pub scope: Scope,
    /// Its newest entry that the session knows of.
    pub known: u64,
}

/// What compression carries forward.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    /// The first message without what compression added to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lead: Option<Text>,
    #[serde(skip_serializing_if = "Text::is_empty")]
    pub summary: Text,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replied {
    pub message: Assistant,
    pub model: String,
    #[serde(default)]
    pub finish: Finish,
    /// The number of its first call.
    #[serde(default)]
    pub first_call: u32,
    /// The size of the request as the provider counted it; 0 if it did not.
    #[serde(default)]
    pub counted_input: u64,
    #[serde(default)]
    pub counted_output: u64,
}

/// A smaller history. Reasoning does not survive one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rewrite {
    /// Applied first: new, image-free messages for these positions.
    pub edits: Vec<(usize, Message)>,
    /// Then this many messages after the first are removed.
    pub removed: usize,
    pub memo: Memo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nudge {
    /// The answer was cut off by the output limit.
    Continue,
    /// The answer does not fit its type.
    Mismatch,
    /// The agent answered without using a tool.
    UseTool,
    /// A check refused the answer.
    Rework,
    /// The conversation was reopened.
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    Budget,
    /// The next reply is the agent's last, and may call no tool.
    Closing,
    Loop,
    SaveMemories,
}
