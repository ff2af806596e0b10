//! The MCP client: a server's tools as [`Tool`](super::Tool)s.
//!
//! A workflow asks a server for its tools once, so their names stay the same while the server
//! itself may be restarted any number of times.

mod connection;
mod content;
mod names;
mod servers;
mod tool;

use std::sync::Arc;

use indexmap::IndexMap;
use tokio::sync::OnceCell;

pub use servers::Servers;

use super::{Equipped, Tool, Workspace};
use crate::{
    types::{Error, RateLimit, Result},
    workflow::{Definition, McpServerDef, Shape, ToolDef},
};
use names::Namer;
use servers::Address;
use tool::{McpTool, Offer};

/// One of a workflow's `mcp_servers`.
pub struct Remote {
    address: Arc<Address>,
    servers: Arc<Servers>,
    namer: Namer,
    /// The workflow's settings, by the server's name for the tool or `*`.
    settings: IndexMap<String, ToolDef>,
    tools: OnceCell<IndexMap<String, Arc<Equipped>>>,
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
            tools: OnceCell::new(),
        })
    }

    /// The tool that the server calls `name`, or all of them for `*`.
    pub async fn select(&self, name: &str, workspace: &Workspace) -> Result<Vec<Arc<Equipped>>> {
        let tools = self.tools.get_or_try_init(|| self.discover(workspace)).await?;
        match name {
            "*" => Ok(tools.values().cloned().collect()),
            _ => tools
                .get(name)
                .map(|tool| vec![tool.clone()])
                .ok_or_else(|| self.lacks(name, tools)),
        }
    }

    async fn discover(&self, workspace: &Workspace) -> Result<IndexMap<String, Arc<Equipped>>> {
        let connection =
            self.servers.connect(&self.address, workspace).await.map_err(Error::failed)?;
        let offers = &connection.offers;
        let names = self.namer.names(&offers.iter().map(|offer| &*offer.name).collect::<Vec<_>>());
        let equip = |(offer, name): (&Offer, String)| (offer.name.clone(), self.equip(offer, name));
        let tools: IndexMap<_, _> = offers.iter().zip(names).map(equip).collect();
        // A misspelt name would silently drop a setting such as `approve_if`.
        match self.settings.keys().find(|name| *name != "*" && !tools.contains_key(*name)) {
            Some(name) => Err(self.lacks(name, &tools)),
            None => Ok(tools),
        }
    }

    fn equip(&self, offer: &Offer, name: String) -> Arc<Equipped> {
        let setting = |name: &str| self.settings.get(name).cloned().unwrap_or_default();
        let def = over(setting(&offer.name), setting("*"));
        let tool = McpTool::new(name, offer, &def, self);
        // The server checks arguments too, so a schema that we cannot read is no reason to stop.
        let args = Shape::from_schema(tool.spec().parameters.clone())
            .or_else(|_| Shape::from_schema(serde_json::json!({"type": "object"})))
            .unwrap_or_default();
        Arc::new(Equipped::checked_by(args, Arc::new(tool), &def))
    }

    fn lacks(&self, name: &str, tools: &IndexMap<String, Arc<Equipped>>) -> Error {
        let known: Vec<_> = tools.keys().map(String::as_str).collect();
        let server = &self.address.name;
        Error::invalid(format!(
            "the MCP server `{server}` has no tool `{name}`; it has: {}",
            known.join(", ")
        ))
    }
}

/// The settings of one tool, with those of `SERVER.*` for whatever they leave unsaid.
fn over(own: ToolDef, all: ToolDef) -> ToolDef {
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
        approve_if: own.approve_if.or(all.approve_if),
        timeout: own.timeout.or(all.timeout),
        retries: own.retries.or(all.retries),
        ..own
    }
}
