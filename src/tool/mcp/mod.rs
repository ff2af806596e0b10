//! The MCP client: a server's tools as [`ToolImpl`](super::ToolImpl)s.
//!
//! A tool keeps its name, its breaker and its rate limit while its server is restarted, or changes
//! its other tools.

mod connection;
mod content;
mod handshake;
mod http;
mod listing;
mod names;
mod oauth;
mod process;
mod repair;
mod request;
mod servers;
mod tool;

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::Mutex;

#[cfg(feature = "cli")]
pub use oauth::{Login, OAuthClient};
pub use servers::Servers;
#[cfg(any(test, fuzzing))]
pub use {content::read as read_mcp_result, repair::messages as repaired_messages};

use super::{ConfiguredTool, ToolImpl, Workspace};
use crate::{
    types::{Error, RateLimit, Result, clip},
    workflow::{Definition, McpServerDef, Schema, ToolDef},
};
use listing::{ServerListing, ToolListing};
use names::Namer;
use servers::Address;
use tool::McpTool;

const MAX_INSTRUCTION_CHARS: usize = 8_000;

/// One of a workflow's `mcp_servers`.
pub struct Remote {
    address: Arc<Address>,
    servers: Arc<Servers>,
    namer: Namer,
    /// The workflow's settings, by the server's name for the tool or `*`.
    settings: IndexMap<String, ToolDef>,
    known: Mutex<Option<Arc<Known>>>,
}

/// A server's newest listing, and its tools in the same order, by the server's names for them.
struct Known {
    listing: Arc<ServerListing>,
    tools: IndexMap<String, Arc<ConfiguredTool>>,
}

impl Remote {
    pub fn new(
        name: &str,
        def: McpServerDef,
        definition: &Definition,
        servers: Arc<Servers>,
    ) -> Result<Self> {
        let settings = definition.tools.iter().filter_map(|(key, def)| {
            Some((key.strip_prefix(name)?.strip_prefix('.')?.to_owned(), def.clone()))
        });
        Ok(Self {
            address: Arc::new(Address { name: name.into(), def }),
            servers,
            namer: Namer::new(name, definition),
            settings: settings.collect(),
            known: Mutex::default(),
        })
    }

    /// The tool that the server calls `name`, or all of them for `*`.
    pub async fn select(
        &self,
        name: &str,
        workspace: &Workspace,
    ) -> Result<Vec<Arc<ConfiguredTool>>> {
        let tools = &self.discover(workspace).await?.tools;
        match name {
            "*" => Ok(tools.values().cloned().collect()),
            _ => tools
                .get(name)
                .map(|tool| vec![tool.clone()])
                .ok_or_else(|| self.lacks(name, tools)),
        }
    }

    /// What the server says of its own use, as a part of a system prompt. Select a tool first.
    pub fn instructions(&self) -> Option<String> {
        let known = self.known.lock().clone()?;
        let text = clip(known.listing.instructions.as_ref()?.trim(), MAX_INSTRUCTION_CHARS);
        Some(format!("The MCP server `{}` says of its tools:\n\n{text}", self.address.name))
    }

    /// Starts the server only if its tools are not known yet.
    async fn discover(&self, workspace: &Workspace) -> Result<Arc<Known>> {
        let known = self.known.lock().clone();
        let connection = match (known, self.servers.current(&self.address, workspace)) {
            (Some(_), Some(connection)) => connection,
            (Some(known), None) => return Ok(known),
            (None, _) => {
                self.servers.connect(&self.address, workspace).await.map_err(Error::failed)?
            }
        };
        let listing = connection.listing().await;
        let mut known = self.known.lock();
        if let Some(known) = known.as_ref().filter(|it| Arc::ptr_eq(&it.listing, &listing)) {
            return Ok(known.clone());
        }
        let tools = self.tools_of(&listing, known.as_deref());
        // A misspelt name would silently drop a setting such as `approve_if`.
        let unused = self.settings.keys().find(|name| *name != "*" && !tools.contains_key(*name));
        match unused.filter(|_| known.is_none()) {
            Some(name) => Err(self.lacks(name, &tools)),
            None => Ok(known.insert(Arc::new(Known { listing, tools })).clone()),
        }
    }

    fn tools_of(
        &self,
        listing: &ServerListing,
        old: Option<&Known>,
    ) -> IndexMap<String, Arc<ConfiguredTool>> {
        let names =
            self.namer.names(&Vec::from_iter(listing.tools.iter().map(|it| &*it.spec.name)));
        let tool = |(listed, name): (&ToolListing, String)| {
            let unchanged = old.and_then(|old| {
                let (at, _, tool) = old.tools.get_full(&listed.spec.name)?;
                (old.listing.tools[at] == *listed && tool.name() == name).then(|| tool.clone())
            });
            (listed.spec.name.clone(), unchanged.unwrap_or_else(|| self.configure(listed, name)))
        };
        listing.tools.iter().zip(names).map(tool).collect()
    }

    fn configure(&self, listed: &ToolListing, name: String) -> Arc<ConfiguredTool> {
        let setting = |name: &str| self.settings.get(name).cloned().unwrap_or_default();
        let def = with_defaults(setting(&listed.spec.name), setting("*"));
        let tool = McpTool::new(name, listed, &def, self);
        // The server checks arguments too, so a schema that we cannot read is no reason to stop.
        let args = Schema::from_schema((*tool.spec().parameters).clone())
            .or_else(|_| Schema::from_schema(serde_json::json!({"type": "object"})))
            .unwrap_or_default();
        Arc::new(ConfiguredTool::checked_by(args, Arc::new(tool), &def))
    }

    fn lacks(&self, name: &str, tools: &IndexMap<String, Arc<ConfiguredTool>>) -> Error {
        let known: Vec<_> = tools.keys().map(String::as_str).collect();
        let server = &self.address.name;
        Error::invalid(format!(
            "the MCP server `{server}` has no tool `{name}`; it has: {}",
            known.join(", ")
        ))
    }
}

/// The settings of one tool, with those of `SERVER.*` for whatever they leave unsaid.
fn with_defaults(own: ToolDef, all: ToolDef) -> ToolDef {
    ToolDef {
        returns: own.returns.or(all.returns),
        summarize: own.summarize.or(all.summarize),
        rate_limit: RateLimit {
            rpm: own.rate_limit.rpm.or(all.rate_limit.rpm),
            concurrency: own.rate_limit.concurrency.or(all.rate_limit.concurrency),
            ..own.rate_limit
        },
        effect: own.effect.or(all.effect),
        once: own.once.or(all.once),
        once_for: own.once_for.or(all.once_for),
        deny_if: own.deny_if.or(all.deny_if),
        approve_if: own.approve_if.or(all.approve_if),
        price: own.price.or(all.price),
        timeout: own.timeout.or(all.timeout),
        retries: own.retries.or(all.retries),
        ..own
    }
}
