//! `state_get` and `state_put`: a write succeeds only on the version that the model has seen.

use futures_util::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};

use crate::{
    state::Versioned,
    tool::{CallContext, Cause, Failure, Tool, Workspace, spec},
    types::{CallResult, Effect, Sighting, ToolSpec},
};

pub struct StateGet(ToolSpec);

pub struct StatePut(ToolSpec);

impl StateGet {
    pub fn new() -> Self {
        let description =
            "Read a value that all agents share. An absent key is null, at version 0.";
        Self(spec("state_get", description, json!({"key": {"type": "string"}}), &["key"]))
    }
}

impl StatePut {
    pub fn new() -> Self {
        let description = "Write a value that all agents share. If the key exists, read it first, in an \
                           earlier reply. On a conflict, merge with the current value and write again.";
        let fields =
            json!({"key": {"type": "string"}, "value": {"description": "Any JSON value."}});
        Self(spec("state_put", description, fields, &["key", "value"]))
    }
}

impl Tool for StateGet {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn effect(&self) -> Effect {
        Effect::ReadOnly
    }

    fn lane(&self, arguments: &Value, _: &Workspace) -> Option<String> {
        Some(resource(arguments))
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        let current = context.host.read_state(key(arguments));
        let sightings = vec![sighting(arguments, &current)];
        std::future::ready(Ok(CallResult { sightings, ..CallResult::ok(show(&current)) })).boxed()
    }
}

impl Tool for StatePut {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    /// Called again, it finds its own write in the journal.
    fn effect(&self) -> Effect {
        Effect::Idempotent
    }

    fn lane(&self, arguments: &Value, _: &Workspace) -> Option<String> {
        Some(resource(arguments))
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        let seen = context.seen.get(&resource(arguments)).and_then(|version| version.parse().ok());
        let value = arguments["value"].clone();
        let outcome = match context.host.write_state(key(arguments), value, seen.unwrap_or(0), 0) {
            Ok(written) => {
                let sightings = vec![Sighting { written: true, ..sighting(arguments, &written) }];
                Ok(CallResult {
                    sightings,
                    ..CallResult::ok(json!({"version": written.version}).to_string())
                })
            }
            Err(current) => {
                let message = format!(
                    "conflict: nothing was written, because you had not seen the current version. Merge your \
                     change into it and write again. It is now {}",
                    show(&current)
                );
                Err(Failure {
                    sightings: vec![sighting(arguments, &current)],
                    ..Failure::new(Cause::Conflict, message)
                })
            }
        };
        std::future::ready(outcome).boxed()
    }
}

fn key(arguments: &Value) -> &str {
    arguments["key"].as_str().unwrap_or_default()
}

fn resource(arguments: &Value) -> String {
    format!("state:{}", key(arguments))
}

fn sighting(arguments: &Value, current: &Versioned) -> Sighting {
    Sighting { resource: resource(arguments), version: current.version.to_string(), written: false }
}

fn show(current: &Versioned) -> String {
    json!({"value": current.value, "version": current.version}).to_string()
}
