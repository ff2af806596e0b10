//! What answers calls in their tools' place, in a scenario.

use serde_json::Value;

use crate::{
    tool::{Equipped, Failure},
    types::{CallResult, Scope},
};

/// It is asked once a call has passed its checks and its approval, and holds its `once` key.
pub trait StandIn: Send + Sync {
    /// `None` lets the tool itself run.
    fn answer(&self, call: &Intercepted<'_>) -> Option<Result<CallResult, Failure>>;
}

pub struct Intercepted<'a> {
    pub scope: &'a Scope,
    /// Empty for the command of a step or a check.
    pub id: &'a str,
    pub tool: &'a Equipped,
    pub arguments: &'a Value,
}
