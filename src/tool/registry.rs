//! Turns the names in an agent's definition into tools.
//!
//! The agents of one workflow share each tool, and with it its breaker and rate limit. All the
//! workflows of one runtime share MCP servers.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use indexmap::IndexSet;
use parking_lot::Mutex;

use super::{
    ConfiguredTool, ToolImpl, Toolset,
    builtin::{
        self, AgentFeatures,
        http::{HttpRequest, HttpTool, WebSearch},
        memory::Memory,
        skills::Skills,
    },
    command::CommandTool,
    mcp::{Remote, Servers},
    toolset::Parts,
};
use crate::{
    types::{Error, Result, ToolSpec},
    workflow::{
        Access, Action, AgentDef, BuiltIn, Definition, Environment, McpServerDef, ToolAction,
        ToolDef,
    },
};

/// One for each runtime. Dropping it ends the MCP servers at once.
#[derive(Default)]
pub struct ToolFactory {
    servers: Arc<Servers>,
}

/// The tools of one [`Definition`]. Keep it, or the toolsets that it made, for all of its runs.
pub struct ToolRegistry {
    servers: Arc<Servers>,
    tools: Mutex<HashMap<String, Arc<ConfiguredTool>>>,
    /// By address, since agents built in Rust may have different tools of one name. They may be
    /// made for each job, so they are not kept alive here.
    rust_tools: Mutex<HashMap<usize, Weak<ConfiguredTool>>>,
    remotes: Mutex<HashMap<String, Arc<Remote>>>,
}

pub struct ToolsetRequest<'a> {
    /// The same in every request to one registry.
    pub definition: &'a Definition,
    pub agent_name: &'a str,
    pub agent: &'a AgentDef,
    /// Tools written in Rust, which replace any tool of their name. Of two with one name the first
    /// counts. Pass the same `Arc` for each agent that is to share a rate limit.
    pub rust_tools: Vec<Arc<dyn ToolImpl>>,
    pub environment: Environment<'a>,
}

/// The tool of a `tool` step.
#[derive(Clone)]
pub enum StepTool {
    Ready(Arc<ConfiguredTool>),
    /// A server, and its name for the tool.
    Remote(Arc<Remote>, String),
}

impl StepTool {
    pub async fn connect(self, workspace: &super::Workspace) -> Result<Arc<ConfiguredTool>> {
        match self {
            Self::Ready(tool) => Ok(tool),
            Self::Remote(remote, name) => {
                let tool = remote.select(&name, workspace).await?.pop();
                tool.ok_or_else(|| Error::invalid(format!("there is no tool `{name}`")))
            }
        }
    }
}

impl ToolFactory {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn registry(&self) -> ToolRegistry {
        ToolRegistry {
            servers: self.servers.clone(),
            tools: Mutex::default(),
            rust_tools: Mutex::default(),
            remotes: Mutex::default(),
        }
    }

    /// Reaches an MCP server and counts its tools. It fails if the server lacks one that
    /// `definition` names.
    pub async fn survey(
        &self,
        name: &str,
        server: McpServerDef,
        definition: &Definition,
        workspace: &super::Workspace,
    ) -> Result<usize> {
        let remote = Remote::new(name, server, definition, self.servers.clone())?;
        let listed = definition.agents.values().flat_map(|agent| &agent.tools);
        for tool in listed.filter_map(|tool| tool.strip_prefix(name)?.strip_prefix('.')) {
            remote.select(tool, workspace).await?;
        }
        Ok(remote.select("*", workspace).await?.len())
    }

    /// Ends the MCP servers, giving each a moment to leave by itself.
    pub async fn shutdown(&self) {
        self.servers.shutdown().await;
    }
}

impl Drop for ToolFactory {
    fn drop(&mut self) {
        self.servers.abandon();
    }
}

impl ToolRegistry {
    /// Everything that one agent can use. It starts no server and opens no connection. It fails on
    /// an unknown tool, and on an unset variable in a block that this agent needs.
    pub fn toolset(&self, request: ToolsetRequest<'_>) -> Result<Toolset> {
        let ToolsetRequest { definition, agent_name, agent, .. } = request;
        let skills = Skills::load(&agent.skills).map(Arc::new);
        let describe = |name: &String| {
            (name.clone(), definition.agents.get(name).and_then(|it| it.description.clone()))
        };
        let describe_delegate = |name: &String| match describe(name) {
            (name, about)
                if definition.agents.get(&name).is_some_and(|it| it.settings.inherit_history) =>
            {
                let about = about.unwrap_or_default() + " (It also sees this conversation so far.)";
                (name, Some(about.trim_start().into()))
            }
            described => described,
        };
        let features = AgentFeatures {
            delegates: agent.delegates.iter().map(describe_delegate).collect(),
            handoffs: agent.handoffs.iter().map(describe).collect(),
            plans: agent.settings.planning,
            skills: skills.clone(),
            memory: agent.memory.as_ref().map(|scope| Memory::new(definition, agent_name, scope)),
        };
        let give = |tool| self.give(tool, &request, &features);
        let given = BuiltIn::all().filter(|tool| matches!(tool.access(), Access::GivenBy(_)));
        let mut parts = Parts {
            agent: agent_name.into(),
            listed: Vec::new(),
            given: given.filter_map(|tool| give(tool).transpose()).collect::<Result<_>>()?,
            remote: Vec::new(),
            read_result_tool: give(BuiltIn::ReadResult)?,
            features,
        };
        for name in &agent.tools {
            if !self.list(name, &request, &mut parts)? {
                let problem = format!("the agent `{agent_name}` lists the unknown tool `{name}`");
                return Err(Error::invalid(problem));
            }
        }
        for name in skills.iter().flat_map(|skills| skills.allowed_tools()) {
            self.list(name, &request, &mut parts)?;
        }
        Toolset::new(parts)
    }

    /// A step shares its tool, with the breaker and the rate limit, with the agents that list it.
    pub fn step_tool(&self, name: &str, request: &ToolsetRequest<'_>) -> Result<StepTool> {
        if let Some(tool) = self.shared(name, request, &AgentFeatures::none())? {
            return Ok(StepTool::Ready(tool));
        }
        let unknown = || Error::invalid(format!("a step calls the unknown tool `{name}`"));
        let (server, tool) = name.split_once('.').ok_or_else(unknown)?;
        Ok(StepTool::Remote(self.remote(server, request)?.ok_or_else(unknown)?, tool.into()))
    }

    /// A built-in tool made for this agent alone, or whatever replaces it.
    fn give(
        &self,
        tool: BuiltIn,
        request: &ToolsetRequest<'_>,
        features: &AgentFeatures,
    ) -> Result<Option<Arc<ConfiguredTool>>> {
        let default = ToolDef::default();
        let def = request.definition.tools.get(tool.name()).unwrap_or(&default);
        let Some(made) = builtin::make(tool, def, features, request.environment)? else {
            return Ok(None);
        };
        match self.shared(tool.name(), request, features)? {
            Some(replacement) => Ok(Some(replacement)),
            None => configure(made, request.definition).map(Some),
        }
    }

    /// Adds what `name` stands for, and says whether it stands for anything.
    fn list(&self, name: &str, request: &ToolsetRequest<'_>, parts: &mut Parts) -> Result<bool> {
        if parts.given.iter().chain(&parts.listed).any(|tool| tool.name() == name) {
            return Ok(true);
        }
        if let Some(tool) = self.shared(name, request, &parts.features)? {
            parts.listed.push(tool);
            return Ok(true);
        }
        let Some((server, tool)) = name.split_once('.') else {
            return Ok(parts.read_result_tool.as_ref().is_some_and(|tool| tool.name() == name));
        };
        let Some(remote) = self.remote(server, request)? else { return Ok(false) };
        parts.remote.push((remote, tool.into()));
        Ok(true)
    }

    /// The Rust, declared or listable built-in tool of this name, which all agents share.
    fn shared(
        &self,
        name: &str,
        request: &ToolsetRequest<'_>,
        features: &AgentFeatures,
    ) -> Result<Option<Arc<ConfiguredTool>>> {
        let default = ToolDef::default();
        let def = request.definition.tools.get(name).unwrap_or(&default);
        if let Some(tool) = request.rust_tools.iter().find(|tool| tool.spec().name == name) {
            return self.rust_tool(tool, request.definition).map(Some);
        }
        let mut tools = self.tools.lock();
        if let Some(tool) = tools.get(name) {
            return Ok(Some(tool.clone()));
        }
        let Some(tool) = make(name, def, features, request.environment)? else { return Ok(None) };
        let configured = Arc::new(ConfiguredTool::new(tool, def)?);
        tools.insert(name.into(), configured.clone());
        Ok(Some(configured))
    }

    fn rust_tool(
        &self,
        tool: &Arc<dyn ToolImpl>,
        definition: &Definition,
    ) -> Result<Arc<ConfiguredTool>> {
        let (address, mut tools) = (Arc::as_ptr(tool).addr(), self.rust_tools.lock());
        if let Some(known) = tools.get(&address).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let configured = configure(tool.clone(), definition)?;
        if tools.len() == tools.capacity() {
            tools.retain(|_, tool| tool.strong_count() > 0);
        }
        tools.insert(address, Arc::downgrade(&configured));
        Ok(configured)
    }

    fn remote(&self, server: &str, request: &ToolsetRequest<'_>) -> Result<Option<Arc<Remote>>> {
        let Some(def) = request.definition.mcp_servers.get(server) else { return Ok(None) };
        let mut remotes = self.remotes.lock();
        if !remotes.contains_key(server) {
            let def = def.expand(request.environment)?;
            let remote = Remote::new(server, def, request.definition, self.servers.clone())?;
            remotes.insert(server.into(), Arc::new(remote));
        }
        Ok(remotes.get(server).cloned())
    }
}

/// Finds the errors that loading a workflow does not: malformed skills and allow lists, and a
/// search with no service.
pub fn check(definition: &Definition) -> Result<()> {
    let mut errors = IndexSet::new();
    for file in definition.with_used() {
        let skills = file.agents.values().filter_map(|agent| Skills::load(&agent.skills).err());
        let hosts = file.tools.values().filter_map(|def| HttpRequest::new(def).err());
        let search = BuiltIn::WebSearch.name();
        let searches = tools_used_in(file).any(|tool| tool == search);
        let service =
            (searches && !file.tools.contains_key(search)).then(WebSearch::lacks_settings);
        errors.extend(skills.chain(hosts).chain(service).map(|it| it.to_string()));
    }
    if errors.is_empty() { Ok(()) } else { Err(Error::invalid(Vec::from_iter(errors).join("\n"))) }
}

/// The tools that a file's agents list, and that its steps and notifications call.
fn tools_used_in(file: &Definition) -> impl Iterator<Item = &String> {
    let of_agents = file.agents.values().flat_map(|agent| &agent.tools);
    let of_steps = file.all_steps().filter_map(|step| match &step.action {
        Action::Tool(call) => Some(&call.tool),
        _ => None,
    });
    of_agents.chain(of_steps).chain(file.notify.iter().map(|rule| &rule.tool))
}

/// A tool that is defined elsewhere, with the workflow's settings for its name.
fn configure(tool: Arc<dyn ToolImpl>, definition: &Definition) -> Result<Arc<ConfiguredTool>> {
    let def = definition.tools.get(&tool.spec().name).cloned().unwrap_or_default();
    ConfiguredTool::new(tool, &ToolDef { action: None, ..def }).map(Arc::new)
}

/// The declared or listable built-in tool of this name, if there is one.
fn make(
    name: &str,
    def: &ToolDef,
    features: &AgentFeatures,
    environment: Environment<'_>,
) -> Result<Option<Arc<dyn ToolImpl>>> {
    let spec = || ToolSpec {
        name: name.into(),
        description: def.description.clone().unwrap_or_default(),
        parameters: def.args.schema().clone().into(),
    };
    match &def.action {
        Some(ToolAction::Run(line)) => Ok(Some(Arc::new(CommandTool {
            spec: spec(),
            line: line.clone(),
            env: def.env.as_ref().map(|env| env.expand(environment)).transpose()?,
            no_effect_exits: def.no_effect_exits.clone(),
        }))),
        Some(ToolAction::Http(http)) => {
            Ok(Some(Arc::new(HttpTool::new(spec(), http.expand(environment)?, def)?)))
        }
        None => BuiltIn::named(name)
            .filter(|tool| tool.access() == Access::Listed)
            .map_or(Ok(None), |tool| builtin::make(tool, def, features, environment)),
    }
}
