//! Tools: the trait, the rules around a call, and the built-in ones.
//!
//! A tool knows nothing of the journal. The tool worker asks for approval, records the intent and
//! the result, and decides what a crash means. A call is stopped by dropping its future.

pub mod attachment;
mod blueprint;
mod bm25;
mod breaker;
mod builtin;
mod catalog;
pub mod command;
mod configured;
mod context;
mod document;
mod failure;
mod folder_lock;
mod function_host;
mod hidden_keys;
pub mod hooks;
#[cfg_attr(not(feature = "mcp"), path = "mcp/absent.rs")]
mod mcp;
mod paths;
mod preview;
mod process;
mod program_values;
mod rate_limit;
mod redact;
mod registry;
mod report;
mod step_command;
mod toolset;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::{Value, json};

pub use blueprint::{AgentOverrides, Blueprint, RustBindings};
pub use builtin::{files::forget_writes, memory, skills::skill_files};
pub use configured::ConfiguredTool;
pub use context::{CallContext, Host, SubagentTask, Workspace};
pub use document::serve_as_reader;
pub use failure::{Cause, Failure};
pub use folder_lock::FolderLock;
pub use function_host::{ChildReport, ChildTask, ChildWork, FunctionHost, StartedChild};
pub use hidden_keys::{HiddenKeys, Keys};
#[cfg(all(feature = "cli", feature = "mcp"))]
pub use mcp::{Login, OAuthClient};
pub use process::{ProcessRecord, RunProcesses, platform::can_confine};
pub use program_values::ProgramValues;
pub use rate_limit::RateLimiter;
pub use registry::{StepTool, ToolFactory, ToolRegistry, ToolsetRequest, check};
pub use report::Report;
pub use step_command::step_command;
pub use toolset::Toolset;
#[cfg(all(any(test, fuzzing), feature = "mcp"))]
pub use {
    builtin::{http::results_in, skills::split_skill},
    document::{Document, page_text},
    mcp::{read_mcp_result, repaired_messages},
    process::as_shown,
};

use crate::{
    types::{CallResult, Effect, ToolSpec},
    workflow::Variables,
};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

pub trait ToolImpl: Send + Sync + 'static {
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
    fn needs_approval_for(&self, _arguments: &Value, _variables: &Variables) -> bool {
        false
    }

    /// Whether this call must not run, whatever the workflow says.
    fn denies(&self, _arguments: &Value, _variables: &Variables) -> bool {
        false
    }

    /// What paces its calls wherever it is used, unless the workflow gives it a `rate_limit`.
    fn limiter(&self) -> Option<Arc<RateLimiter>> {
        None
    }

    /// How often a passing failure is tried again, unless the workflow says otherwise.
    fn retries(&self) -> Option<u32> {
        None
    }

    /// What is wrong with the settings that a program gave it.
    fn mistake(&self) -> Option<&str> {
        None
    }

    /// The key under which this call runs only once, if the workflow gives the tool none.
    fn once_key(
        &self,
        _arguments: &Value,
        _variables: &Variables,
    ) -> Result<Option<String>, String> {
        Ok(None)
    }

    /// How long that key holds.
    fn once_for(&self) -> Option<Duration> {
        None
    }

    /// Dollars for each attempt, unless the workflow says otherwise.
    fn price_usd(&self) -> Option<f64> {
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

    /// Whether the workflow's `timeout` applies although the tool has none, and covers its subagents.
    fn times_subagents(&self) -> bool {
        false
    }

    /// Whether a call can leave processes behind, which must end before it is made again.
    fn starts_processes(&self) -> bool {
        false
    }

    /// Whether a result can be too long to show whole.
    fn may_return_long_output(&self) -> bool {
        true
    }

    /// The calls of one reply that have the same key run one after another.
    fn serial_key(&self, _arguments: &Value, _workspace: &Workspace) -> Option<String> {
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
    ToolSpec { name: name.into(), description: description.into(), parameters: parameters.into() }
}

/// A call's arguments as the tool's own type.
pub fn parse<'a, T: Deserialize<'a>>(arguments: &'a Value) -> Result<T, Failure> {
    T::deserialize(arguments).map_err(|why| Failure::refused(format!("bad arguments: {why}")))
}

#[cfg(test)]
thread_local! {
    /// Set by the simulation, since a seed cannot replay the races of a second thread.
    pub static BLOCKS_IN_PLACE: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Does `work` off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(test)]
    if BLOCKS_IN_PLACE.get() {
        return work();
    }
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The async runtime is shutting down, and is about to drop this future.
        Err(Err(_)) => std::future::pending().await,
    }
}
