//! Everything that one agent can use, and what it is told about it when a conversation starts.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::{
    Equipped, Workspace,
    catalog::Catalog,
    files::{self, FileTool},
    mcp::Remote,
    memory::Memory,
    skills::Skills,
    todo::REQUEST_FOR_A_PLAN,
};
use crate::{
    types::{Error, Result, RunId, Scope, ToolSpec},
    workflow::Variables,
};

pub struct Kit {
    parts: Parts,
    has_file_tools: bool,
    /// Set once the tools of the agent's MCP servers are known.
    catalog: OnceLock<Catalog>,
}

/// What a conversation is given at its start, and keeps.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outfit {
    pub tools: Vec<ToolSpec>,
    /// Joins the system prompt. Empty for most agents.
    pub preamble: String,
}

pub(super) struct Parts {
    pub agent: String,
    pub listed: Vec<Arc<Equipped>>,
    /// Offered however many other tools there are.
    pub given: Vec<Arc<Equipped>>,
    /// A server, and one of its tools or `*`.
    pub remote: Vec<(Arc<Remote>, String)>,
    pub pager: Option<Arc<Equipped>>,
    /// A malformed skill fails the conversations of this agent, and no others.
    pub skills: Result<Arc<Skills>>,
    pub memory: Option<Memory>,
    pub plans: bool,
}

impl Kit {
    pub(super) fn new(parts: Parts) -> Result<Self> {
        let has_file_tools = parts.listed.iter().any(|tool| FileTool::named(tool.name()).is_some());
        let catalog = OnceLock::new();
        if parts.remote.is_empty() {
            let _ = catalog.set(parts.catalog(Vec::new())?);
        }
        Ok(Self { parts, has_file_tools, catalog })
    }

    /// Starts a conversation about `task`. `variables` holds `inputs`.
    pub async fn open(
        &self,
        task: &str,
        variables: &Variables,
        workspace: &Arc<Workspace>,
        run: &RunId,
        scope: &Scope,
    ) -> Result<Outfit> {
        let Parts { skills, memory, plans, .. } = &self.parts;
        let mut sections = Vec::from_iter(skills.clone()?.listing());
        let catalog = self.catalog(workspace).await?;
        if self.has_file_tools {
            sections.extend(files::guide(workspace).await);
        }
        if *plans {
            sections.push(REQUEST_FOR_A_PLAN.into());
        }
        // Last, since it differs most between conversations and would spoil a cached prefix.
        if let Some(memory) = memory {
            sections.push(memory.open(task, variables, &*workspace.keyed, run, scope).await?);
        }
        Ok(Outfit { tools: catalog.offer(task), preamble: sections.join("\n\n") })
    }

    /// Connects what a resumed conversation needs.
    pub async fn ready(&self, workspace: &Arc<Workspace>) -> Result<()> {
        self.parts.skills.clone()?;
        self.catalog(workspace).await.map(drop)
    }

    /// The tool that a call means, with its arguments checked. The error is for the model. Call
    /// [`Kit::open`] or [`Kit::ready`] first.
    pub fn resolve(&self, name: &str, arguments: Value) -> Result<(Arc<Equipped>, Value), String> {
        self.catalog.get().ok_or("the agent's tools are not connected")?.resolve(name, arguments)
    }

    /// Whether `tool` came with the agent's settings.
    pub fn is_given(&self, tool: &str) -> bool {
        self.parts.given.iter().any(|given| given.name() == tool)
    }

    pub fn saves_memories(&self) -> bool {
        self.parts.memory.is_some()
    }

    async fn catalog(&self, workspace: &Arc<Workspace>) -> Result<&Catalog> {
        if let Some(catalog) = self.catalog.get() {
            return Ok(catalog);
        }
        let lists = self.parts.remote.iter().map(|(remote, name)| remote.select(name, workspace));
        let remote = futures_util::future::try_join_all(lists).await.map_err(|error| {
            Error::new(
                error.kind(),
                format!("the agent `{}` cannot start: {error}", self.parts.agent),
            )
        })?;
        let catalog = self.parts.catalog(remote.concat())?;
        Ok(self.catalog.get_or_init(|| catalog))
    }
}

impl Parts {
    fn catalog(&self, remote: Vec<Arc<Equipped>>) -> Result<Catalog> {
        let listed = [self.listed.clone(), remote].concat();
        Catalog::new(listed, self.given.clone(), self.pager.clone())
    }
}
