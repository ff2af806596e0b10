//! Tools: the trait, the rules around a call, and the built-in ones.
//!
//! A tool knows nothing of the journal. The tool worker asks for approval, records the intent and
//! the result, and decides what a crash means. A call is stopped by dropping its future.

mod context;
mod failure;

use futures_util::future::BoxFuture;
use serde_json::Value;

pub use context::{CallContext, Host, Workspace};
pub use failure::{Cause, Failure};

use crate::types::{CallResult, Effect, ToolSpec};

pub trait Tool: Send + Sync + 'static {
    fn spec(&self) -> &ToolSpec;

    /// What holds unless the workflow says otherwise.
    fn effect(&self) -> Effect {
        Effect::Unsafe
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
