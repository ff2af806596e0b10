//! A tool with its rules: the check of its arguments and its result, its time-out, retries, breaker
//! and rate limit.
//!
//! Only a failure that certainly changed nothing is tried again.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{CallContext, Cause, Failure, Tool, health::Health, keys::without_keys, pace::Pace};
use crate::{
    policy::backoff,
    types::{CallResult, Effect, Error, Result, ToolSpec, clip},
    workflow::{Expression, Shape, ToolDef},
};

const RETRIES: u32 = 3;
const THROTTLE_RETRIES: u32 = 5;
/// A throttle that asks for more than this is passed on to the model.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Equipped {
    tool: Arc<dyn Tool>,
    spec: ToolSpec,
    def: ToolDef,
    health: Health,
    pace: Pace,
}

impl Equipped {
    /// Lays the settings of `def` over the tool's own. If `def` has no action, the arguments are
    /// checked against the tool's own schema.
    pub fn new(tool: Arc<dyn Tool>, def: &ToolDef) -> Result<Self> {
        let own = tool.spec();
        let args = match def.action {
            Some(_) => def.args.clone(),
            None => Shape::from_schema(own.parameters.clone()).map_err(|why| {
                Error::invalid(format!("the tool `{}` has a bad schema: {why}", own.name))
            })?,
        };
        Ok(Self::checked_by(args, tool, def))
    }

    pub(super) fn checked_by(args: Shape, tool: Arc<dyn Tool>, def: &ToolDef) -> Self {
        let mut spec = tool.spec().clone();
        if let Some(description) = &def.description {
            spec.description.clone_from(description);
        }
        let always = || tool.needs_approval().then(|| Expression::constant(true.into()));
        let def = ToolDef {
            args,
            effect: Some(def.effect.unwrap_or_else(|| tool.effect())),
            approve_if: def.approve_if.clone().or_else(always),
            ..def.clone()
        };
        Self { health: Health::new(), pace: Pace::new(&def.rate_limit), tool, spec, def }
    }

    pub fn tool(&self) -> &Arc<dyn Tool> {
        &self.tool
    }

    /// What the model is shown.
    pub fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn effect(&self) -> Effect {
        self.def.effect.unwrap_or_default()
    }

    /// The settings in force.
    pub fn def(&self) -> &ToolDef {
        &self.def
    }

    pub fn approval_caveat(&self) -> Option<&str> {
        self.tool.approval_caveat()
    }

    /// Whether the model may be shown less than a whole result.
    pub fn may_be_shortened(&self) -> bool {
        self.tool.may_run_long() || self.def.summarize.is_some()
    }

    /// Checks `arguments` against the tool's schema.
    pub fn conform(&self, arguments: Value) -> Result<Value, String> {
        let bad = |why| format!("bad arguments for `{}`: {why}", self.name());
        self.def.args.conform(arguments).map_err(bad)
    }

    /// Calls the tool with arguments that conform.
    pub async fn run(
        &self,
        arguments: &Value,
        context: &CallContext,
    ) -> Result<CallResult, Failure> {
        self.health.admit(self.name())?;
        let mut retried = 0;
        loop {
            let outcome = self.attempt(arguments, context).await.map_err(|failure| Failure {
                message: without_keys(failure.message, &context.workspace.secrets),
                ..failure
            });
            match outcome.as_ref().err().and_then(|failure| self.wait_after(failure, retried)) {
                Some(wait) => {
                    tokio::time::sleep(wait).await;
                    context.host.confirm_claim().await?;
                }
                None => {
                    self.health.record(arguments, outcome.as_ref().err());
                    return outcome;
                }
            }
            retried += 1;
        }
    }

    async fn attempt(
        &self,
        arguments: &Value,
        context: &CallContext,
    ) -> Result<CallResult, Failure> {
        let peers = context.host.peers();
        let _share = self.pace.turn(peers.count()).await;
        let _turn = peers.take_turn(self.name(), self.def.rate_limit.concurrency).await;
        if self.pace.is_limited() {
            context.host.confirm_claim().await?;
        }
        let call = self.tool.call(arguments, context);
        let result = match self.tool.default_timeout().map(|own| self.def.timeout.unwrap_or(own)) {
            None => call.await?,
            Some(limit) => within(limit, call, context).await.ok_or_else(|| {
                Failure::failed(format!("`{}` timed out after {limit:?}", self.name()))
            })??,
        };
        self.judge(result)
    }

    fn judge(&self, result: CallResult) -> Result<CallResult, Failure> {
        let Some(returns) = &self.def.returns else { return Ok(result) };
        let text = result.text.plain();
        returns.read(&text).map_err(|why| {
            let (name, text) = (self.name(), clip(&text, 1_000));
            Failure::failed(format!(
                "`{name}` ran, but did not return what it should: {why}\n{text}"
            ))
        })?;
        Ok(result)
    }

    /// How long to wait before trying again, if at all.
    fn wait_after(&self, failure: &Failure, retried: u32) -> Option<Duration> {
        let (retries, asked) = match failure.cause {
            Cause::Transient => (RETRIES, None),
            Cause::Throttled(asked) => (THROTTLE_RETRIES, asked),
            Cause::Refused | Cause::Conflict | Cause::Failed | Cause::Waiting => return None,
        };
        let wait = asked.unwrap_or_else(|| backoff(retried, fastrand::f64()));
        (retried < self.def.retries.unwrap_or(retries) && wait <= LONGEST_WAIT).then_some(wait)
    }
}

/// `None` if `call` takes longer than `limit`. The time starts anew after each delegation.
async fn within<T>(
    limit: Duration,
    mut call: impl Future<Output = T> + Unpin,
    context: &CallContext,
) -> Option<T> {
    let mut left = limit;
    loop {
        if let Ok(outcome) = tokio::time::timeout(left, &mut call).await {
            return Some(outcome);
        }
        left = limit.checked_sub(context.host.last_delegated()?.elapsed())?;
    }
}
