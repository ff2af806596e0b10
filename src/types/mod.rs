//! The vocabulary that every layer shares. Plain data: no I/O, clock or randomness.

mod call;
mod error;
mod event;
mod ids;
mod limits;
mod message;
mod model;
mod money;
mod record;
mod settings;
mod status;
mod text;
mod ticket;
mod usage;

pub use call::{CallResult, MAX_RESULT_CHARS, Seen, Sighting, Verdict};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, EventKind, Live};
pub use ids::{RunId, Scope, digest};
pub use limits::Limits;
pub use message::{
    Assistant, Finish, Image, Message, Prompt, Reasoning, Reply, ToolCall, ToolChoice, ToolResult,
    ToolSpec, User, is_legal_tool_name, legal_tool_name,
};
pub use model::{
    ApiMode, Delta, ModelConfig, Price, Quota, RateLimit, Remaining, Secret, ToolCalling,
};
pub use money::Money;
pub use record::*;
pub use settings::{AgentSettings, ContextSettings, Effect, Strategy};
pub use status::{Ending, Guard, Obstacle, Status};
pub use text::{Text, clip};
pub use ticket::{Decision, Pending, PendingKind};
pub use usage::{Tokens, Usage};
