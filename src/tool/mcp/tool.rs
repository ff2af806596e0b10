//! One tool of an MCP server. A server's resources are offered as two more tools.

use std::{sync::Arc, time::Duration};

use futures_util::{TryFutureExt, future::BoxFuture};
use indexmap::IndexMap;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{CallToolRequestParams, CallToolResponse, ErrorCode, ReadResourceRequestParams},
};
use serde_json::{Map, Value, json};

use super::{Address, Remote, Servers, content};
use crate::{
    tool::{CallContext, Cause, DEFAULT_TIMEOUT, Failure, Tool, spec},
    types::{CallResult, Effect, ToolSpec},
    workflow::ToolDef,
};

const MAX_PAGES: usize = 200;

/// Something that a server can do, under the server's own name for it.
#[derive(Clone)]
pub struct Offer {
    pub name: String,
    description: String,
    parameters: Value,
    claims_read_only: bool,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    Call,
    ListResources,
    ReadResource,
}

pub struct McpTool {
    spec: ToolSpec,
    offer: Offer,
    timeout: Duration,
    address: Arc<Address>,
    servers: Arc<Servers>,
}

impl Offer {
    /// With distinct names.
    pub async fn all_of(peer: &Peer<RoleClient>) -> Result<Vec<Self>, ServiceError> {
        let info = peer.peer_info();
        let has_resources = info.as_ref().is_some_and(|info| info.capabilities.resources.is_some());
        let tools = match peer.list_all_tools_with_max_pages(MAX_PAGES).await {
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                Vec::new()
            }
            listed => listed?.items,
        };
        let for_resources = Self::for_resources().into_iter().filter(|_| has_resources);
        let mut offers = IndexMap::new();
        for offer in tools.into_iter().map(Self::of).chain(for_resources) {
            offers.entry(offer.name.clone()).or_insert(offer);
        }
        Ok(offers.into_values().collect())
    }

    fn of(tool: rmcp::model::Tool) -> Self {
        let mut parameters = Map::clone(&tool.input_schema);
        // Providers insist on both.
        parameters.entry("type").or_insert("object".into());
        parameters.entry("properties").or_insert(json!({}));
        Self {
            name: tool.name.into(),
            description: tool.description.map(Into::into).or(tool.title).unwrap_or_default(),
            parameters: parameters.into(),
            claims_read_only: tool.annotations.and_then(|hints| hints.read_only_hint) == Some(true),
            kind: Kind::Call,
        }
    }

    fn for_resources() -> [Self; 2] {
        let offer = |kind, ToolSpec { name, description, parameters }| Self {
            name,
            description,
            parameters,
            claims_read_only: true,
            kind,
        };
        let uri = json!({"uri": {"type": "string"}});
        [
            offer(
                Kind::ListResources,
                spec("list_resources", "List this server's resources.", json!({}), &[]),
            ),
            offer(
                Kind::ReadResource,
                spec("read_resource", "Read one of this server's resources.", uri, &["uri"]),
            ),
        ]
    }

    /// The answer, in the form of a tool's result.
    async fn request(
        &self,
        peer: &Peer<RoleClient>,
        arguments: &Value,
    ) -> Result<Value, ServiceError> {
        match self.kind {
            Kind::Call => {
                let mut call = CallToolRequestParams::new(self.name.clone());
                call.arguments = arguments.as_object().cloned();
                match peer.call_tool_once(call).await? {
                    CallToolResponse::Complete(result) => Ok(json!(result)),
                    _ => Err(ServiceError::UnexpectedResponse),
                }
            }
            Kind::ListResources => {
                let resources = peer.list_all_resources_with_max_pages(MAX_PAGES).await?.items;
                let templates = peer.list_all_resource_templates_with_max_pages(MAX_PAGES).await;
                let list = json!({"resources": resources, "templates": templates.map(|list| list.items).unwrap_or_default()});
                Ok(json!({"structuredContent": list}))
            }
            Kind::ReadResource => {
                let uri = arguments["uri"].as_str().unwrap_or_default();
                let contents =
                    peer.read_resource(ReadResourceRequestParams::new(uri)).await?.contents;
                let block = |resource| json!({"type": "resource", "resource": resource});
                Ok(json!({"content": contents.iter().map(block).collect::<Vec<_>>()}))
            }
        }
    }
}

impl McpTool {
    pub fn new(name: String, offer: &Offer, def: &ToolDef, remote: &Remote) -> Self {
        let (description, parameters) = (offer.description.clone(), offer.parameters.clone());
        Self {
            spec: ToolSpec { name, description, parameters },
            offer: offer.clone(),
            timeout: def.timeout.or(remote.address.def.timeout).unwrap_or(DEFAULT_TIMEOUT),
            address: remote.address.clone(),
            servers: remote.servers.clone(),
        }
    }

    fn is_trusted_reader(&self) -> bool {
        self.address.def.trust_hints && self.offer.claims_read_only
    }

    /// The time-out starts once the server is up, so that a restart does not use it up.
    async fn run(&self, arguments: &Value, context: &CallContext) -> Result<CallResult, Failure> {
        let connection = (self.servers.connect(&self.address, &context.workspace).await)
            .map_err(|why| Failure::new(Cause::Transient, why))?;
        let failed =
            |why: String| Failure::failed(format!("the MCP server `{}` {why}", self.address.name));
        let request = connection.ask(|peer| self.offer.request(peer, arguments));
        match tokio::time::timeout(self.timeout, request).await {
            Ok(Ok(answer)) => content::read(&self.spec.name, &answer),
            Ok(Err(error)) => Err(failed(connection.explain(&error).await)),
            Err(_) => Err(failed(format!("timed out after {:?}", self.timeout))),
        }
    }
}

impl Tool for McpTool {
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
