//! A program's say in what a model is sent, what an agent calls, and what it answers.
//!
//! Invariant: a hook that panics has refused.

use std::{panic::AssertUnwindSafe, path::Path, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Agent, Request, RuntimeBuilder, ToolError, tool_context::read_input};
use crate::{
    model::{BeforeRequest, Exchange, Hooks, Model},
    services::call::panic_text,
    tool::hooks::{HookContext, Objection},
    types::{Error, Prompt, Result},
};

impl Model {
    /// Has `hook` change or refuse each request, before the budget holds for it and it is sent. It
    /// also covers this model's fallbacks, and the models that summarise for an agent that has it.
    ///
    /// Only what is sent changes: the history stays as it was. The hook sees all of that history
    /// for each request, and should treat the same text alike, as prompt caches need. An error or a
    /// panic fails the conversation, with nothing sent and no fallback tried. The decision is
    /// journalled, so a retry or a resume sends the same without asking again.
    ///
    /// ```
    /// use petasos::{Model, Request};
    ///
    /// let model = Model::new("openai/gpt-6.2-sol").before_request(async |request: Request| {
    ///     Ok(request.redact(|text| text.replace("Project Icarus", "[project]")))
    /// });
    /// ```
    #[must_use]
    pub fn before_request<F>(self, hook: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Request, ToolError>> + Send + 'static,
    {
        self.with_hooks(&Hooks { before_request: vec![request_hook(hook)], ..Hooks::default() })
    }
}

impl RuntimeBuilder {
    /// Gives [`Model::before_request`] to every model that this runtime asks, a workflow's named
    /// ones too. It is asked after a model's own hooks.
    pub fn before_request<F>(mut self, hook: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Request, ToolError>> + Send + 'static,
    {
        self.hooks.before_request.push(request_hook(hook));
        self
    }

    /// Gives [`Model::inspect`] to every model that this runtime asks.
    pub fn inspect(mut self, inspect: impl Fn(&Exchange) + Send + Sync + 'static) -> Self {
        self.hooks.inspectors.push(Arc::new(inspect));
        self
    }
}

impl Agent {
    /// Asks `hook` about each call that its model makes, of any tool, before a person is asked and
    /// before a `once` key is looked up. After an error or a panic the call does not run, and the
    /// model gets an `ERROR:` with the reason. The decision is journalled.
    ///
    /// ```
    /// use petasos::{Agent, ToolCall};
    ///
    /// let agent = Agent::new("coder").built_in("terminal").before_call(async |call: ToolCall| {
    ///     match call.arguments()["command"].as_str() {
    ///         Some(command) if command.contains("git push") => Err("a person pushes".into()),
    ///         _ => Ok(()),
    ///     }
    /// });
    /// ```
    pub fn before_call<F>(self, hook: impl Fn(ToolCall) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), ToolError>> + Send + 'static,
    {
        let hook = move |tool: &str, arguments: &Value, context: &HookContext| {
            let (tool, arguments, context) = (tool.into(), arguments.clone(), context.clone());
            ask(|| hook(ToolCall { tool, arguments, context }))
        };
        self.edit_hooks(|hooks| hooks.before_call.push(Arc::new(hook)))
    }

    /// Has `check` judge its answer. An error goes back to the model, which answers again, up to
    /// [`check_retries`](Agent::check_retries) times; then the agent fails, as it does at once if
    /// `check` panics. The decision is journalled. It also binds an agent that this one hands off to.
    ///
    /// ```
    /// use petasos::{Agent, Answer};
    ///
    /// let agent = Agent::new("writer").check(async |answer: Answer| match answer.text().len() {
    ///     ..=280 => Ok(()),
    ///     length => Err(format!("it has {length} bytes, and may have 280").into()),
    /// });
    /// ```
    pub fn check<F>(self, check: impl Fn(Answer) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), ToolError>> + Send + 'static,
    {
        let check = move |output: &Value, context: &HookContext| {
            let text = output.as_str().map_or_else(|| output.to_string(), String::from);
            ask(|| check(Answer { text, output: output.clone(), context: context.clone() }))
        };
        self.edit_hooks(|hooks| hooks.checks.push(Arc::new(check)))
    }

    /// How often its [checks](Agent::check), all told, may send an answer back. The default is 2.
    pub fn check_retries(self, retries: u32) -> Self {
        self.edit_hooks(|hooks| hooks.check_retries = retries)
    }
}

/// A call that a model wants to make, for [`Agent::before_call`].
#[derive(Clone, Debug)]
pub struct ToolCall {
    tool: String,
    arguments: Value,
    context: HookContext,
}

impl ToolCall {
    /// The tool's name as the model knows it, such as `refund` or `shop__get_order`.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Its arguments, which fit the tool's schema.
    pub fn arguments(&self) -> &Value {
        &self.arguments
    }

    /// The id of the run.
    pub fn run_id(&self) -> &str {
        self.context.run.as_str()
    }

    /// One of the job's inputs, as [`ToolContext::input`](crate::ToolContext::input) gives it.
    pub fn input<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        read_input(name, self.context.inputs.get(name))
    }

    /// The agent's work directory, which is its copy if it is isolated.
    pub fn workdir(&self) -> &Path {
        &self.context.workdir
    }
}

/// An agent's answer, for [`Agent::check`].
#[derive(Clone, Debug)]
pub struct Answer {
    text: String,
    output: Value,
    context: HookContext,
}

impl Answer {
    /// Its text, which is JSON if the agent was asked for a type.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The answer as a `T`, as [`Outcome::parse`](crate::Outcome::parse) would give it.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.output)
            .map_err(|why| Error::failed(format!("the answer has another type: {why}")))
    }

    /// The id of the run.
    pub fn run_id(&self) -> &str {
        self.context.run.as_str()
    }

    /// One of the job's inputs, as [`ToolContext::input`](crate::ToolContext::input) gives it.
    pub fn input<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        read_input(name, self.context.inputs.get(name))
    }

    /// The agent's work directory. If it is isolated, this is its copy, which is not merged yet.
    pub fn workdir(&self) -> &Path {
        &self.context.workdir
    }
}

fn request_hook<F>(hook: impl Fn(Request) -> F + Send + Sync + 'static) -> Arc<BeforeRequest>
where
    F: Future<Output = Result<Request, ToolError>> + Send + 'static,
{
    Arc::new(move |prompt: Prompt<'_>| {
        let asked = ask(|| hook(Request::new(prompt)));
        asked.map(|it| it.map(Request::into_content).map_err(|why| why.to_string())).boxed()
    })
}

fn ask<T: Send + 'static, F>(hook: impl FnOnce() -> F) -> BoxFuture<'static, Result<T, Objection>>
where
    F: Future<Output = Result<T, ToolError>> + Send + 'static,
{
    let verdict = catching(hook).map(|outcome| {
        outcome.map_err(Objection::Panicked)?.map_err(|error| Objection::Refused(error.0.message))
    });
    verdict.boxed()
}

/// The output of the future that `begin` makes, or the message of a panic in either.
pub(super) fn catching<F>(
    begin: impl FnOnce() -> F,
) -> BoxFuture<'static, Result<F::Output, String>>
where
    F: Future + Send + 'static,
{
    let begun = std::panic::catch_unwind(AssertUnwindSafe(begin));
    let outcome = async { AssertUnwindSafe(begun?).catch_unwind().await };
    outcome.map(|outcome| outcome.map_err(|panic| panic_text(&*panic).into())).boxed()
}
