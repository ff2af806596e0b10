//! Stands in for the MCP client in a build without the `mcp` feature.

use std::sync::Arc;

use super::{Equipped, Workspace};
use crate::{
    types::{Error, Result},
    workflow::{Definition, McpServerDef},
};

#[derive(Default)]
pub struct Servers;

pub enum Remote {}

impl Servers {
    pub async fn shutdown(&self) {}

    pub fn abandon(&self) {}
}

impl Remote {
    pub fn new(name: &str, _: McpServerDef, _: &Definition, _: Arc<Servers>) -> Result<Self> {
        Err(Error::invalid(format!(
            "the MCP server `{name}` cannot be used: build Petasos with its `mcp` feature"
        )))
    }

    pub async fn select(&self, _: &str, _: &Workspace) -> Result<Vec<Arc<Equipped>>> {
        match *self {}
    }
}
