//! One tool of an MCP server. A server's resources are offered as two more tools.

use std::{sync::Arc, time::Duration};

use futures_util::{TryFutureExt, future::BoxFuture};
use serde_json::Value;

use super::{
    Address, Remote, Servers, connection::Connection, content, listing::ToolListing, request,
};
use crate::{
    tool::{CallContext, Cause, DEFAULT_TIMEOUT, Failure, ToolImpl},
    types::{CallResult, Effect, ToolSpec},
    workflow::ToolDef,
};

/// The pause between the rounds of a call grows by this each time, up to the longest.
const PAUSE_STEP: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct McpTool {
    spec: ToolSpec,
    listing: ToolListing,
    timeout: Duration,
    /// The workflow expects JSON, so the text beside structured content is left out.
    wants_json: bool,
    address: Arc<Address>,
    servers: Arc<Servers>,
}

impl McpTool {
    pub fn new(name: String, listing: &ToolListing, def: &ToolDef, remote: &Remote) -> Self {
        Self {
            spec: ToolSpec { name, ..listing.spec.clone() },
            wants_json: def.returns.is_some(),
            listing: listing.clone(),
            timeout: def.timeout.or(remote.address.def.timeout).unwrap_or(DEFAULT_TIMEOUT),
            address: remote.address.clone(),
            servers: remote.servers.clone(),
        }
    }

    fn is_trusted_reader(&self) -> bool {
        self.address.def.trust_hints && self.listing.claims_read_only
    }

    /// The time-out starts once the server is up, so that a restart does not use it up.
    async fn run(&self, arguments: &Value, context: &CallContext) -> Result<CallResult, Failure> {
        let connection = (self.servers.connect(&self.address, context.workspace.of_run()).await)
            .map_err(|why| Failure::new(Cause::Transient, why))?;
        let rounds = tokio::time::timeout(self.timeout, self.rounds(&connection, arguments));
        let Failure { cause, message, .. } = match rounds.await {
            Ok(Ok(answer)) => return content::read(&self.spec.name, &answer, self.wants_json),
            Ok(Err(failure)) => failure,
            Err(_) => Failure::unknown(format!("timed out after {:?}", self.timeout)),
        };
        let doubt = match cause == Cause::Unknown && !self.is_trusted_reader() {
            true => format!("the call {}: ", CallResult::IN_DOUBT),
            false => String::new(),
        };
        Err(Failure::new(cause, format!("{doubt}the MCP server `{}` {message}", self.address.name)))
    }

    /// Calls again for as long as the server hands back a state to go on from.
    async fn rounds(&self, connection: &Connection, arguments: &Value) -> Result<Value, Failure> {
        let (mut state, mut pause) = (None, Duration::ZERO);
        loop {
            let is_first = state.is_none();
            let round =
                connection.ask(|peer| request::round(peer, &self.listing, arguments, state));
            let answer = match round.await {
                Ok(answer) if answer["resultType"] == "input_required" => answer,
                Ok(answer) => return Ok(answer),
                Err(error) => {
                    let failure = connection.explain(&error).await;
                    // An earlier round may have had an effect.
                    let stands = is_first || failure.may_have_had_effect();
                    return Err(if stands { failure } else { Failure::unknown(failure.message) });
                }
            };
            let asks = answer["inputRequests"].as_object().is_some_and(|it| !it.is_empty());
            state = answer["requestState"].as_str().filter(|_| !asks).map(String::from);
            if state.is_none() {
                return Err(Failure::failed("asks for input, which Petasos cannot give"));
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause + PAUSE_STEP);
        }
    }
}

impl ToolImpl for McpTool {
    fn spec(&self) -> &ToolSpec {
        &self.spec
    }

    fn effect(&self) -> Effect {
        if self.is_trusted_reader() { Effect::ReadOnly } else { Effect::Unsafe }
    }

    fn needs_approval(&self) -> bool {
        !self.is_trusted_reader()
    }

    fn default_timeout(&self) -> Option<Duration> {
        None
    }

    fn call<'a>(
        &'a self,
        arguments: &'a Value,
        context: &'a CallContext,
    ) -> BoxFuture<'a, Result<CallResult, Failure>> {
        Box::pin(self.run(arguments, context).map_err(|failure| Failure {
            message: self.address.without_keys(failure.message),
            ..failure
        }))
    }
}
