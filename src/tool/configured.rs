//! A tool with its rules: the check of its arguments and its result, its time-out, retries, breaker
//! and rate limit.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    CallContext, Cause, Failure, ToolImpl, Workspace, breaker::ToolBreaker, preview::preview,
    rate_limit::RateLimiter, redact::without_keys,
};
use crate::{
    policy::backoff,
    store::WorkerCount,
    system::instant,
    types::{CallResult, Effect, Error, Money, RateLimit, Result, ToolSpec, clip},
    workflow::{Expression, Schema, ToolDef, Variables},
};

const RETRIES: u32 = 3;
const RETRIES_AFTER_A_SIGNAL: u32 = 2;
const THROTTLE_RETRIES: u32 = 5;
/// A throttle that asks for more than this is passed on to the model.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct ConfiguredTool {
    tool: Arc<dyn ToolImpl>,
    spec: ToolSpec,
    def: ToolDef,
    breaker: ToolBreaker,
    limiter: Arc<RateLimiter>,
}

impl ConfiguredTool {
    /// Lays the settings of `def` over the tool's own. If `def` has no action, the arguments are
    /// checked against the tool's own schema.
    pub fn new(tool: Arc<dyn ToolImpl>, def: &ToolDef) -> Result<Self> {
        let own = tool.spec();
        if let Some(mistake) = tool.mistake() {
            return Err(Error::invalid(format!("the tool `{}`: {mistake}", own.name)));
        }
        let args = match def.action {
            Some(_) => def.args.clone(),
            None => Schema::from_schema(Value::clone(&own.parameters)).map_err(|why| {
                Error::invalid(format!("the tool `{}` has a bad schema: {why}", own.name))
            })?,
        };
        let own_price = tool.price_usd().map(|dollars| {
            let why = || format!("the tool `{}` has a bad price: it must be 0 or more", own.name);
            Money::from_dollars(dollars).ok_or_else(|| Error::invalid(why()))
        });
        let price = def.price.or(own_price.transpose()?);
        Ok(Self::checked_by(args, tool, &ToolDef { price, ..def.clone() }))
    }

    pub(super) fn checked_by(args: Schema, tool: Arc<dyn ToolImpl>, def: &ToolDef) -> Self {
        let mut spec = tool.spec().clone();
        if let Some(description) = &def.description {
            spec.description.clone_from(description);
        }
        let always = || tool.needs_approval().then(|| Expression::constant(true.into()));
        let def = ToolDef {
            args,
            effect: Some(def.effect.unwrap_or_else(|| tool.effect())),
            approve_if: def.approve_if.clone().or_else(always),
            retries: def.retries.or(tool.retries()),
            ..def.clone()
        };
        let own_limiter = tool.limiter().filter(|_| def.rate_limit == RateLimit::default());
        Self {
            breaker: ToolBreaker::new(),
            limiter: own_limiter.unwrap_or_else(|| RateLimiter::new(&def.rate_limit).into()),
            tool,
            spec,
            def,
        }
    }

    pub fn tool(&self) -> &Arc<dyn ToolImpl> {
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

    /// What each attempt costs, unless it is free.
    pub fn price(&self) -> Option<Money> {
        self.def.price.filter(|price| *price > Money::ZERO)
    }

    /// The settings in force.
    pub fn def(&self) -> &ToolDef {
        &self.def
    }

    pub fn approval_caveat(&self) -> Option<&str> {
        self.tool.approval_caveat()
    }

    /// The command or request that it would make, less any key. `variables` has `args`.
    pub fn preview(&self, variables: &Variables, workspace: &Workspace) -> Option<String> {
        let keys = workspace.keys.all();
        Some(without_keys(preview(&self.def, variables)?, keys.iter().flat_map(|it| &it.secrets)))
    }

    /// Whether the model may be shown less than a whole result.
    pub fn may_be_shortened(&self) -> bool {
        self.tool.may_return_long_output() || self.def.summarize.is_some()
    }

    /// Checks `arguments` against the tool's schema.
    pub fn conform(&self, mut arguments: Value) -> Result<Value, String> {
        crate::agent::unquote(self.def.args.schema(), &mut arguments);
        let bad = |why| format!("bad arguments for `{}`: {why}", self.name());
        self.def.args.conform(arguments).map_err(bad)
    }

    /// Refuses a call while the tool's breaker is open.
    pub fn admit(&self) -> Result<(), Failure> {
        self.breaker.admit(self.name())
    }

    /// Tells the breaker how a call ended, after all of its retries.
    pub fn record_health(&self, arguments: &Value, failure: Option<&Failure>) {
        self.breaker.record(arguments, failure);
    }

    pub fn is_rate_limited(&self) -> bool {
        self.limiter.is_limited()
    }

    /// Waits until the rate limit lets an attempt start. The attempt holds this until it ends.
    pub async fn permit(&self, workers: &WorkerCount) -> impl Send + '_ {
        let share = self.limiter.turn(workers.count()).await;
        (share, workers.fleet_permit(self.name(), self.def.rate_limit.concurrency).await)
    }

    /// Calls the tool once, with arguments that conform.
    pub async fn attempt(
        &self,
        arguments: &Value,
        context: &CallContext,
    ) -> Result<CallResult, Failure> {
        self.call_in_time(arguments, context).await.map_err(|failure| Failure {
            message: without_keys(
                failure.message,
                context.workspace.keys.all().iter().flat_map(|keys| &keys.secrets),
            ),
            ..failure
        })
    }

    async fn call_in_time(
        &self,
        arguments: &Value,
        context: &CallContext,
    ) -> Result<CallResult, Failure> {
        let call = self.tool.call(arguments, context);
        let timed_out = |limit| {
            let doubt = if self.effect().is_repeatable() {
                String::new()
            } else {
                format!(", and {}", CallResult::IN_DOUBT)
            };
            Failure::unknown(format!("`{}` timed out after {limit:?}{doubt}", self.name()))
        };
        let result = match (self.tool.default_timeout(), self.def.timeout) {
            (Some(own), given) => {
                let limit = given.unwrap_or(own);
                within(limit, call, context).await.ok_or_else(|| timed_out(limit))??
            }
            (None, Some(limit)) if self.tool.times_subagents() => {
                tokio::time::timeout(limit, call).await.map_err(|_| timed_out(limit))??
            }
            (None, _) => call.await?,
        };
        self.judge(result)
    }

    fn judge(&self, result: CallResult) -> Result<CallResult, Failure> {
        let Some(returns) = &self.def.returns else { return Ok(result) };
        let text = result.text.plain();
        returns.read(&text).map_err(|why| {
            let (name, text) = (self.name(), clip(&text, 1_000));
            Failure::new(
                Cause::Misfit,
                format!("`{name}` ran, but did not return what it should: {why}\n{text}"),
            )
        })?;
        Ok(result)
    }

    /// How long to wait before trying again, if at all.
    pub fn retry_after(&self, failure: &Failure, retried: u32, jitter: f64) -> Option<Duration> {
        let (retries, asked) = match failure.cause {
            // Whatever `retries` says: this is a crash of the command, not a failure of it.
            Cause::Killed => {
                return (retried < RETRIES_AFTER_A_SIGNAL).then(|| backoff(retried, jitter));
            }
            Cause::Transient => (RETRIES, None),
            Cause::Throttled(asked) => (THROTTLE_RETRIES, asked),
            Cause::Refused
            | Cause::OverBudget
            | Cause::Conflict
            | Cause::Failed
            | Cause::Misfit
            | Cause::Unknown
            | Cause::Suspended(_) => return None,
        };
        let wait = asked.unwrap_or_else(|| backoff(retried, jitter));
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
        left = limit.checked_sub(instant() - context.host.last_delegated()?)?;
    }
}
