//! Turns the names in an agent's definition into tools.
//!
//! The agents of one workflow share each tool, and with it its breaker and rate limit. All the
//! workflows of one runtime share MCP servers.

use std::{collections::HashMap, sync::Arc};

use indexmap::IndexSet;
use parking_lot::Mutex;

use super::{
    Equipped, Kit, Tool,
    calculator::Calculator,
    command::CommandTool,
    files::FileTool,
    http::{HttpRequest, HttpTool},
    kit::Parts,
    mcp::{Remote, Servers},
    memory::{Memory, MemoryTool, SearchHistory},
    skills::{SkillView, Skills},
    terminal::Terminal,
    todo::Todo,
};
use crate::{
    types::{Error, Result, ToolSpec},
    workflow::{Action, AgentDef, Definition, Environment, McpServerDef, ToolAction, ToolDef},
};

/// Built-ins that come in [`KitRequest::supplied`], and that a declared tool replaces.
const SUPPLIED_BUILT_INS: [&str; 3] = ["clarify", "state_get", "state_put"];

/// One for each runtime. Dropping it ends the MCP servers at once.
#[derive(Default)]
pub struct Workshop {
    servers: Arc<Servers>,
}

/// The tools of one [`Definition`]. Keep it, or the kits that it made, for all of its runs.
pub struct Bench {
    servers: Arc<Servers>,
    tools: Mutex<HashMap<String, Arc<Equipped>>>,
    remotes: Mutex<HashMap<String, Arc<Remote>>>,
}

pub struct KitRequest<'a> {
    /// The same in every request to one bench.
    pub definition: &'a Definition,
    pub agent_name: &'a str,
    pub agent: &'a AgentDef,
    /// Given only if the agent lists them: Rust tools, which replace any tool of their name, and
    /// `clarify`, `state_get` and `state_put`, which a declared tool replaces. Of two with one name
    /// the first counts. Pass the same `Arc` for each agent that is to share a rate limit.
    pub supplied: Vec<Arc<dyn Tool>>,
    /// Always given, unless a declared tool replaces them.
    pub implicit: Vec<Arc<dyn Tool>>,
    /// Given only if another tool may return more than can be shown.
    pub pager: Option<Arc<dyn Tool>>,
    pub environment: Environment<'a>,
}

impl Workshop {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn bench(&self) -> Bench {
        Bench { servers: self.servers.clone(), tools: Mutex::default(), remotes: Mutex::default() }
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

impl Drop for Workshop {
    fn drop(&mut self) {
        self.servers.abandon();
    }
}

impl Bench {
    /// Everything that one agent can use. It starts no server and opens no connection. It fails on
    /// an unknown tool, and on an unset variable in a block that this agent needs.
    pub fn kit(&self, request: KitRequest<'_>) -> Result<Kit> {
        let KitRequest { definition, agent_name, agent, .. } = request;
        let skills = Skills::load(&agent.skills).map(Arc::new);
        let memory = agent.memory.as_ref().map(|scope| Memory::new(definition, agent_name, scope));
        let mut parts = Parts {
            agent: agent_name.into(),
            listed: Vec::new(),
            given: self.given(&request, skills.as_ref().ok(), memory.as_ref())?,
            remote: Vec::new(),
            pager: request.pager.clone().map(|pager| self.give(pager, &request)).transpose()?,
            skills: skills.clone(),
            memory,
            plans: agent.settings.planning,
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
        Kit::new(parts)
    }

    /// The tools that come with an agent's settings.
    fn given(
        &self,
        request: &KitRequest<'_>,
        skills: Option<&Arc<Skills>>,
        memory: Option<&Memory>,
    ) -> Result<Vec<Arc<Equipped>>> {
        let mut tools = request.implicit.clone();
        if request.agent.settings.planning {
            tools.push(Arc::new(Todo::new()));
        }
        if let Some(skills) = skills.filter(|skills| !skills.is_empty()) {
            tools.push(Arc::new(SkillView::new(skills.clone())));
        }
        if let Some(memory) = memory {
            tools.push(Arc::new(MemoryTool::new(memory.clone())));
            tools.push(Arc::new(SearchHistory::new(memory.clone())));
        }
        tools.into_iter().map(|tool| self.give(tool, request)).collect()
    }

    /// A tool made for this agent, or whatever replaces it.
    fn give(&self, tool: Arc<dyn Tool>, request: &KitRequest<'_>) -> Result<Arc<Equipped>> {
        match self.shared(&tool.spec().name, request)? {
            Some(replacement) => Ok(replacement),
            None => tuned(tool, request.definition),
        }
    }

    /// Adds what `name` stands for, and says whether it stands for anything.
    fn list(&self, name: &str, request: &KitRequest<'_>, parts: &mut Parts) -> Result<bool> {
        if parts.given.iter().chain(&parts.listed).any(|tool| tool.name() == name) {
            return Ok(true);
        }
        if let Some(tool) = self.shared(name, request)? {
            parts.listed.push(tool);
            return Ok(true);
        }
        let Some((server, tool)) = name.split_once('.') else {
            return Ok(parts.pager.as_ref().is_some_and(|pager| pager.name() == name));
        };
        let Some(remote) = self.remote(server, request)? else { return Ok(false) };
        parts.remote.push((remote, tool.into()));
        Ok(true)
    }

    fn shared(&self, name: &str, request: &KitRequest<'_>) -> Result<Option<Arc<Equipped>>> {
        let untuned = ToolDef::default();
        let def = request.definition.tools.get(name).unwrap_or(&untuned);
        let is_replaced = def.action.is_some() && SUPPLIED_BUILT_INS.contains(&name);
        let supplied =
            request.supplied.iter().find(|tool| tool.spec().name == name && !is_replaced);
        // Agents built in Rust may have different tools of one name.
        let key = match supplied {
            Some(tool) => format!("{name} {:p}", Arc::as_ptr(tool).cast::<()>()),
            None => name.into(),
        };
        let mut tools = self.tools.lock();
        if let Some(tool) = tools.get(&key) {
            return Ok(Some(tool.clone()));
        }
        let equipped = match supplied {
            Some(tool) => tuned(tool.clone(), request.definition)?,
            None => match make(name, def, request.environment)? {
                Some(tool) => Arc::new(Equipped::new(tool, def)?),
                None => return Ok(None),
            },
        };
        tools.insert(key, equipped.clone());
        Ok(Some(equipped))
    }

    fn remote(&self, server: &str, request: &KitRequest<'_>) -> Result<Option<Arc<Remote>>> {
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

/// Finds the mistakes that loading a workflow does not: malformed skills and allow lists.
pub fn check(definition: &Definition) -> Result<()> {
    let skills = definition.agents.values().filter_map(|agent| Skills::load(&agent.skills).err());
    let hosts = definition.tools.get("http_request").and_then(|def| HttpRequest::new(def).err());
    let included = definition.steps.iter().filter_map(|step| match &step.action {
        Action::Uses { workflow, .. } => check(workflow).err(),
        _ => None,
    });
    let mistakes: IndexSet<_> =
        skills.chain(hosts).chain(included).map(|it| it.to_string()).collect();
    if mistakes.is_empty() {
        Ok(())
    } else {
        Err(Error::invalid(Vec::from_iter(mistakes).join("\n")))
    }
}

/// A tool that is defined elsewhere, with the workflow's settings for its name.
fn tuned(tool: Arc<dyn Tool>, definition: &Definition) -> Result<Arc<Equipped>> {
    let def = definition.tools.get(&tool.spec().name).cloned().unwrap_or_default();
    Equipped::new(tool, &ToolDef { action: None, ..def }).map(Arc::new)
}

/// The declared or built-in tool of this name, if there is one.
fn make(name: &str, def: &ToolDef, environment: Environment<'_>) -> Result<Option<Arc<dyn Tool>>> {
    let env = || def.env.as_ref().map(|env| env.expand(environment)).transpose();
    let spec = || ToolSpec {
        name: name.into(),
        description: def.description.clone().unwrap_or_default(),
        parameters: def.args.schema().clone(),
    };
    Ok(Some(match (&def.action, name) {
        (Some(ToolAction::Run(line)), _) => Arc::new(CommandTool {
            spec: spec(),
            line: line.clone(),
            env: env()?,
            no_effect_exits: def.no_effect_exits.clone(),
        }),
        (Some(ToolAction::Http(http)), _) => {
            Arc::new(HttpTool::new(spec(), http.expand(environment)?, def)?)
        }
        (None, "calculator") => Arc::new(Calculator::new()),
        (None, "http_request") => Arc::new(HttpRequest::new(def)?),
        (None, "terminal") => Arc::new(Terminal::new(def, env()?)),
        (None, _) => match FileTool::named(name) {
            Some(tool) => Arc::new(tool),
            None => return Ok(None),
        },
    }))
}
