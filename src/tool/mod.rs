//! Tools: the trait, the rules around a call, and the built-in ones.
//!
//! A tool knows nothing of the journal. The tool worker asks for approval, records the intent and
//! the result, and decides what a crash means. A call is stopped by dropping its future.

pub mod attachment;
mod calculator;
mod catalog;
pub mod command;
mod context;
mod equipped;
mod failure;
mod files;
mod health;
mod http;
mod keys;
mod kit;
#[cfg_attr(not(feature = "mcp"), path = "mcp/absent.rs")]
mod mcp;
pub mod memory;
mod pace;
mod process;
mod rank;
mod skills;
mod terminal;
mod todo;
mod workshop;

use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

pub use context::{Assignment, CallContext, Host, Lender, Workspace};
pub use equipped::Equipped;
pub use failure::{Cause, Failure};
pub use kit::Kit;
pub use process::platform::can_confine;
pub use skills::skill_files;
pub use workshop::{Bench, KitRequest, Workshop, check};

use crate::types::{CallResult, Effect, ToolSpec};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub trait Tool: Send + Sync + 'static {
    fn spec(&self) -> &ToolSpec;

    /// What holds unless the workflow says otherwise.
    fn effect(&self) -> Effect {
        Effect::Unsafe
    }

    /// Whether each call asks a person, unless the workflow says otherwise.
    fn needs_approval(&self) -> bool {
        false
    }

    /// Whether this call asks a person, if the workflow has no rule for the tool.
    fn needs_approval_for(&self, _arguments: &Value) -> bool {
        false
    }

    /// The key under which this call runs only once, if the workflow gives the tool none.
    fn once_key(&self, _arguments: &Value) -> Option<String> {
        None
    }

    /// How long that key holds.
    fn once_for(&self) -> Option<Duration> {
        None
    }

    /// What a person should know before approving a call.
    fn approval_caveat(&self) -> Option<&str> {
        None
    }

    /// `None` for a tool that times itself: not even the workflow's `timeout` is applied to it.
    fn default_timeout(&self) -> Option<Duration> {
        Some(DEFAULT_TIMEOUT)
    }

    /// Whether a result can be too long to show whole.
    fn may_run_long(&self) -> bool {
        true
    }

    /// The calls of one reply that name the same lane run one after another.
    fn lane(&self, _arguments: &Value, _workspace: &Workspace) -> Option<String> {
        None
    }

    /// `arguments` fit the spec's schema. An `Ok` result has the verdict `Ok`.
    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>>;
}

/// The spec of a built-in tool. `fields` holds the JSON Schema of each argument.
pub fn spec(name: &str, description: &str, fields: Value, required: &[&str]) -> ToolSpec {
    let parameters = json!({"type": "object", "properties": fields, "required": required});
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

/// A call's arguments as the tool's own type.
pub fn parse<'a, T: Deserialize<'a>>(arguments: &'a Value) -> Result<T, Failure> {
    T::deserialize(arguments).map_err(|why| Failure::refused(format!("bad arguments: {why}")))
}

/// Does `work` off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The async runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}
