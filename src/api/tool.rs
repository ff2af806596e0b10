//! Tools written in Rust.

use std::{
    fmt,
    panic::AssertUnwindSafe,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{ToolContext, tool_context::schema_of};
use crate::{
    services::call::panic_text,
    tool::{
        self, Blueprint, CallContext, Cause, DEFAULT_TIMEOUT, Failure, RateLimiter, RustBindings,
    },
    types::{CallResult, Effect, RateLimit, ToolSpec},
    workflow::{Action, Definition, Step, ToolStep, Variables},
};

/// A function that a model can call. Clones are cheap.
///
/// Its arguments are checked against their schema before it runs. A string that it returns reaches
/// the model as it is, and any other value as JSON. An error or a panic becomes a result that
/// begins with `ERROR:`.
///
/// ```
/// use petasos::{Effect, Tool};
///
/// #[derive(serde::Deserialize, schemars::JsonSchema)]
/// struct Order {
///     /// Such as A-1001.
///     id: String,
/// }
///
/// let track = Tool::new("track", "Says where an order is.", async |order: Order, _| {
///     Ok(format!("{} is on its way", order.id))
/// })
/// .effect(Effect::ReadOnly);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Tool(Arc<Function>);

type Body =
    dyn Fn(&Value, ToolContext) -> BoxFuture<'static, Result<String, ToolError>> + Send + Sync;
type Rule<T> = Arc<dyn Fn(&Value, &Variables) -> T + Send + Sync>;

#[derive(Clone)]
struct Function {
    spec: ToolSpec,
    body: Arc<Body>,
    effect: Effect,
    timeout: Duration,
    deny_if: Option<Rule<bool>>,
    approve_if: Option<Rule<bool>>,
    once: Option<Rule<Result<String, String>>>,
    once_for: Option<Duration>,
    price: Option<f64>,
    /// Kept, so that all the calls that functions make share a rate limit and a breaker.
    blueprint: OnceLock<Arc<Blueprint>>,
    retries: Option<u32>,
    rate_limit: RateLimit,
    /// Shared by clones, and so by every agent and run that has the tool.
    limiter: Option<Arc<RateLimiter>>,
}

impl Tool {
    /// A tool whose schema is derived from the type of its arguments, which is a struct. Doc
    /// comments on the fields become their descriptions.
    pub fn new<A, T, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl Fn(A, ToolContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        T: Serialize,
        F: Future<Output = Result<T, ToolError>> + Send + 'static,
    {
        let schema = schema_of::<A>().filter(|schema| {
            schema.as_object().is_some_and(|it| !it.is_empty()) && schema["type"] != "null"
        });
        Self::with_schema(
            name,
            description,
            schema.unwrap_or_else(|| json!({"type": "object"})),
            run,
        )
    }

    /// A tool with a JSON Schema of an object that you wrote, or learnt at run time.
    pub fn with_schema<A, T, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        run: impl Fn(A, ToolContext) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        T: Serialize,
        F: Future<Output = Result<T, ToolError>> + Send + 'static,
    {
        let body = move |arguments: &Value, context| match parse_arguments(arguments) {
            Ok(arguments) => run(arguments, context).map(|value| as_text(&value?)).boxed(),
            Err(failure) => std::future::ready(Err(ToolError(failure))).boxed(),
        };
        Self(Arc::new(Function {
            spec: ToolSpec {
                name: name.into(),
                description: description.into(),
                parameters: schema.into(),
            },
            body: Arc::new(body),
            effect: Effect::Unsafe,
            timeout: DEFAULT_TIMEOUT,
            deny_if: None,
            approve_if: None,
            once: None,
            once_for: None,
            price: None,
            blueprint: OnceLock::new(),
            retries: None,
            rate_limit: RateLimit::default(),
            limiter: None,
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.spec.name
    }

    /// Whether it may run again after a crash cut it off. The default is [`Effect::Unsafe`].
    pub fn effect(self, effect: Effect) -> Self {
        self.edit(|it| it.effect = effect)
    }

    /// How long a call may take, apart from its delegations. The default is a minute.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.edit(|it| it.timeout = timeout)
    }

    /// Refuses each call for which `rule` holds or panics, or whose arguments are no `A`. It is
    /// asked before any person is, and a model gets an `ERROR:`.
    pub fn deny_if<A: DeserializeOwned>(
        self,
        rule: impl Fn(A) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.edit(|it| {
            it.deny_if = Some(Arc::new(move |arguments, _| apply(&rule, arguments).unwrap_or(true)))
        })
    }

    /// Like [`deny_if`](Tool::deny_if), with a rule that also gets the job's inputs. If those are no
    /// `I`, it refuses.
    pub fn deny_if_with<A: DeserializeOwned, I: DeserializeOwned>(
        self,
        rule: impl Fn(A, I) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.edit(|it| {
            it.deny_if = Some(Arc::new(move |arguments, variables| {
                apply_with(&rule, arguments, variables).unwrap_or(true)
            }))
        })
    }

    /// Asks a person before each call for which `rule` holds or panics, or whose arguments are no `A`.
    pub fn approve_if<A: DeserializeOwned>(
        self,
        rule: impl Fn(A) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.edit(|it| {
            it.approve_if =
                Some(Arc::new(move |arguments, _| apply(&rule, arguments).unwrap_or(true)))
        })
    }

    /// Like [`approve_if`](Tool::approve_if), with a rule that also gets the job's inputs. If those
    /// are no `I`, it asks.
    pub fn approve_if_with<A: DeserializeOwned, I: DeserializeOwned>(
        self,
        rule: impl Fn(A, I) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.edit(|it| {
            it.approve_if = Some(Arc::new(move |arguments, variables| {
                apply_with(&rule, arguments, variables).unwrap_or(true)
            }))
        })
    }

    /// Runs it at most once for each key, across all runs and processes of the home. A repeat gets
    /// the stored result, and one with other arguments gets an error.
    pub fn once<A: DeserializeOwned>(
        self,
        key: impl Fn(A) -> String + Send + Sync + 'static,
    ) -> Self {
        self.edit(|it| it.once = Some(Arc::new(move |arguments, _| apply(&key, arguments))))
    }

    /// Like [`once`](Tool::once), with a key that is also made of the job's inputs, such as its
    /// tenant. If those are no `I`, the call is refused.
    pub fn once_with<A: DeserializeOwned, I: DeserializeOwned>(
        self,
        key: impl Fn(A, I) -> String + Send + Sync + 'static,
    ) -> Self {
        self.edit(|it| {
            it.once =
                Some(Arc::new(move |arguments, variables| apply_with(&key, arguments, variables)))
        })
    }

    /// Lets each [`once`](Tool::once) key expire after this long.
    pub fn once_for(self, lifetime: Duration) -> Self {
        self.edit(|it| it.once_for = Some(lifetime))
    }

    /// Charges the run this many dollars for each attempt that may have begun. A call that the
    /// budget cannot pay for does not run, and a stored [`once`](Tool::once) result is free. A
    /// negative or non-finite price fails the run before it starts.
    pub fn price(self, dollars: f64) -> Self {
        self.edit(|it| it.price = Some(dollars))
    }

    /// Paces its calls evenly. The limit is shared by its clones, across agents and runs.
    pub fn requests_per_minute(self, calls: f64) -> Self {
        self.limit(|limit| limit.rpm = Some(calls))
    }

    /// The most calls under way at once, shared likewise.
    pub fn concurrency(self, calls: u32) -> Self {
        self.limit(|limit| limit.concurrency = Some(calls))
    }

    /// How often a call is tried again after a [`ToolError::transient`]. The default is 3.
    pub fn retries(self, retries: u32) -> Self {
        self.edit(|it| it.retries = Some(retries))
    }

    pub(crate) fn into_inner(self) -> Arc<dyn tool::ToolImpl> {
        self.0
    }

    /// A workflow whose one step calls this tool.
    pub(super) fn blueprint(&self) -> Arc<Blueprint> {
        // A copy, since the tool itself would keep its own blueprint alive.
        let copy = Arc::new(Function { blueprint: OnceLock::new(), ..Function::clone(&self.0) });
        let make = || {
            let call = ToolStep { tool: self.name().into(), with: IndexMap::new(), output: None };
            let steps = [Step::new(self.name(), Action::Tool(call))].into();
            let rust = RustBindings { tools: vec![copy], ..RustBindings::default() };
            Arc::new(Blueprint::new(Arc::new(Definition { steps, ..Definition::default() }), rust))
        };
        self.0.blueprint.get_or_init(make).clone()
    }

    fn limit(self, change: impl FnOnce(&mut RateLimit)) -> Self {
        self.edit(|it| {
            change(&mut it.rate_limit);
            it.limiter = Some(RateLimiter::new(&it.rate_limit).into());
        })
    }

    fn edit(mut self, change: impl FnOnce(&mut Function)) -> Self {
        let function = Arc::make_mut(&mut self.0);
        function.blueprint.take();
        change(function);
        self
    }
}

/// Models pass `{}` for no arguments, which Rust spells `()`.
fn parse_arguments<A: DeserializeOwned>(arguments: &Value) -> Result<A, Failure> {
    let is_empty = arguments.as_object().is_some_and(|it| it.is_empty());
    tool::parse(arguments)
        .or_else(|failure| A::deserialize(Value::Null).ok().filter(|_| is_empty).ok_or(failure))
}

/// It fails if the arguments are no `A`, or `rule` panics.
fn apply<A: DeserializeOwned, T>(rule: impl Fn(A) -> T, arguments: &Value) -> Result<T, String> {
    let apply = || parse_arguments(arguments).map(rule).map_err(|failure| failure.message);
    std::panic::catch_unwind(AssertUnwindSafe(apply))
        .map_err(|panic| format!("its function panicked: {}", panic_text(&*panic)))?
}

fn apply_with<A: DeserializeOwned, I: DeserializeOwned, T>(
    rule: impl Fn(A, I) -> T,
    arguments: &Value,
    variables: &Variables,
) -> Result<T, String> {
    let inputs = || {
        serde_json::from_value(variables.inputs().into())
            .map_err(|why| format!("the job's inputs do not fit: {why}"))
    };
    apply(|arguments| Ok(rule(arguments, inputs()?)), arguments)?
}

/// What a model is told of a tool that returns `()`.
pub(super) const DONE: &str = "done";

fn as_text(value: &impl Serialize) -> Result<String, ToolError> {
    Ok(match serde_json::to_value(value)? {
        Value::String(text) => text,
        Value::Null => DONE.into(),
        other => other.to_string(),
    })
}

impl tool::ToolImpl for Function {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn effect(&self) -> Effect {
        self.effect
    }

    fn needs_approval_for(&self, arguments: &Value, variables: &Variables) -> bool {
        self.approve_if.as_ref().is_some_and(|rule| rule(arguments, variables))
    }

    fn once_key(&self, arguments: &Value, variables: &Variables) -> Result<Option<String>, String> {
        self.once.as_ref().map(|key| key(arguments, variables)).transpose()
    }

    fn denies(&self, arguments: &Value, variables: &Variables) -> bool {
        self.deny_if.as_ref().is_some_and(|rule| rule(arguments, variables))
    }

    fn limiter(&self) -> Option<Arc<RateLimiter>> {
        self.limiter.clone()
    }

    fn retries(&self) -> Option<u32> {
        self.retries
    }

    fn mistake(&self) -> Option<&str> {
        let RateLimit { rpm, concurrency, .. } = self.rate_limit;
        let is_bad = |rpm: f64| Duration::try_from_secs_f64(60.0 / rpm).is_err();
        (rpm.is_some_and(is_bad) || concurrency == Some(0))
            .then_some("a rate limit must be above 0")
    }

    fn once_for(&self) -> Option<Duration> {
        self.once_for
    }

    fn price_usd(&self) -> Option<f64> {
        self.price
    }

    fn default_timeout(&self) -> Option<Duration> {
        Some(self.timeout)
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        ToolContext::scoped(context, |context| (self.body)(arguments, context))
            .map(|outcome| outcome.map(CallResult::ok).map_err(|error| error.0))
            .boxed()
    }
}

/// Why a [`Tool`], or other code that a program supplies, failed. Any error, and any text, converts
/// into one with `?` or `.into()`.
///
/// A converted error says nothing about whether the effect happened, so it leaves a
/// [`once`](Tool::once) key in doubt for a person to settle. The constructors say more.
#[derive(Debug)]
pub struct ToolError(pub(super) Failure);

impl ToolError {
    /// The tool declined, and changed nothing. A `once` key is free again.
    pub fn refused(why: impl fmt::Display) -> Self {
        Self(Failure::refused(why))
    }

    /// The tool changed nothing and may work in a moment. It is tried again, by default three
    /// times, before the model hears of it.
    pub fn transient(why: impl fmt::Display) -> Self {
        Self(Failure::new(Cause::Transient, why))
    }

    /// What the model is told.
    pub fn message(&self) -> &str {
        &self.0.message
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self(Failure::failed(error.into()))
    }
}
