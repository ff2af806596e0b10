//! Binds a definition's agents to models and tools.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    AgentKey, BoundAgent, BoundWorkflow, Defaults,
    models::{ModelTable, Resolver},
};
use crate::{
    model::{Hooks, KEY_VARIABLES, Model},
    tool::{Blueprint, Keys, ToolFactory, ToolRegistry, Toolset, ToolsetRequest},
    types::Result,
    workflow::{Action, AgentDef, Definition, Environment, PLAIN_AGENT, Schedule, Step},
};

pub struct Setup<'a> {
    pub tool_factory: &'a ToolFactory,
    pub defaults: &'a Defaults,
    /// For every model.
    pub hooks: &'a Hooks,
    pub environment: Environment<'a>,
    pub blueprint: &'a Arc<Blueprint>,
    pub registry_of: &'a dyn Fn(&Arc<Blueprint>) -> Arc<ToolRegistry>,
}

/// Where a run begins, which decides what must be bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EntryPoint {
    Steps,
    /// One agent, or with `None` the default model alone.
    Agent(Option<String>),
    /// Only the tools that `notify` names, which the others have too.
    Notifications,
}

impl BoundWorkflow {
    pub fn bind(entry_point: &EntryPoint, setup: &Setup<'_>) -> Result<Self> {
        let resolver = Resolver::new(setup.defaults, setup.environment);
        let shared = RefCell::default();
        let binder = Binder::new(&setup.blueprint.definition, &[], setup, &resolver, &shared);
        let mut binder = binder.sharing_tools_with(setup.blueprint);
        for rule in &setup.blueprint.definition.notify {
            binder.bind_tool(&rule.tool, "notify")?;
        }
        let (mut bound, _) = binder.finish(entry_point)?;
        let Shared { models, secret_variables: mut variables, .. } = shared.into_inner();
        variables.extend(resolver.secret_variables().cloned());
        variables.extend(KEY_VARIABLES.iter().map(|name| name.to_string()));
        let secrets = models.iter().flat_map(Model::secrets).collect();
        (bound.models, bound.keys) = (models, Arc::new(Keys { variables, secrets }));
        Ok(bound)
    }
}

/// What the binders of all the files of one workflow have in common.
#[derive(Default)]
struct Shared {
    /// One for each file, so that its tools' limits and breakers hold by whichever way it is used.
    registries: HashMap<*const Definition, Arc<ToolRegistry>>,
    /// A file is bound again only for a user that gives it other models.
    bindings: HashMap<*const Definition, Vec<UsedBinding>>,
    models: Vec<Model>,
    secret_variables: Vec<String>,
}

#[derive(Clone)]
struct UsedBinding {
    /// Each name that it looked for in its users' models, and the table that had it.
    inherited: Vec<(String, Option<*const ModelTable>)>,
    bound: Arc<BoundWorkflow>,
}

struct Binder<'a> {
    definition: &'a Arc<Definition>,
    tables: Vec<&'a ModelTable>,
    setup: &'a Setup<'a>,
    resolver: &'a Resolver<'a>,
    shared: &'a RefCell<Shared>,
    registry: Arc<ToolRegistry>,
    /// The names of the models that it, or a file that it uses, has looked for.
    looked_up: BTreeSet<String>,
    models: HashMap<Option<String>, Model>,
    bound: BoundWorkflow,
}

impl<'a> Binder<'a> {
    fn new(
        definition: &'a Arc<Definition>,
        inherited: &[&'a ModelTable],
        setup: &'a Setup<'a>,
        resolver: &'a Resolver<'a>,
        shared: &'a RefCell<Shared>,
    ) -> Self {
        let Shared { registries, secret_variables, .. } = &mut *shared.borrow_mut();
        let registry = registries.entry(Arc::as_ptr(definition)).or_insert_with(|| {
            let models = definition.models.values();
            secret_variables.extend(models.flat_map(|model| model.secret_variables.clone()));
            let searches = definition.tools.values().filter_map(|tool| tool.search.as_ref());
            secret_variables.extend(searches.flat_map(|search| search.secret_variables.clone()));
            secret_variables
                .extend(definition.triggers.values().flat_map(|it| it.secret_variables()).cloned());
            Arc::new(setup.tool_factory.registry())
        });
        let bound = BoundWorkflow {
            definition: definition.clone(),
            agents: HashMap::new(),
            tools: HashMap::new(),
            used: HashMap::new(),
            models: Vec::new(),
            keys: Arc::default(),
        };
        Self {
            definition,
            tables: [&[&definition.models], inherited].concat(),
            setup,
            resolver,
            shared,
            registry: registry.clone(),
            looked_up: BTreeSet::new(),
            models: HashMap::new(),
            bound,
        }
    }

    fn sharing_tools_with(self, blueprint: &Arc<Blueprint>) -> Self {
        Self { registry: (self.setup.registry_of)(blueprint), ..self }
    }

    /// Also gives the names of the models that its own file leaves to its users.
    fn finish(mut self, entry_point: &EntryPoint) -> Result<(BoundWorkflow, BTreeSet<String>)> {
        let mut wanted = match entry_point {
            EntryPoint::Steps => self.bind_steps(&self.definition.steps, false)?,
            EntryPoint::Agent(agent) => vec![AgentKey::new(agent.as_deref(), None)],
            EntryPoint::Notifications => Vec::new(),
        };
        let plain = AgentDef::default();
        while let Some(key) = wanted.pop() {
            if self.bound.agents.contains_key(&key) {
                continue;
            }
            let agent =
                key.name.as_deref().map_or(Ok(&plain), |name| self.definition.agent(name))?;
            let others = agent.delegates.iter().chain(&agent.handoffs);
            wanted.extend(others.map(|name| AgentKey::new(Some(name), None)));
            let given = key.name.as_ref().and_then(|it| self.setup.blueprint.rust.agents.get(it));
            let bound_agent = match given.and_then(|it| Some((it.namespace.as_ref()?, &it.file))) {
                None => self.bind_agent(&key, agent)?,
                Some((namespace, file)) => {
                    let own = Binder::new(namespace, &[], self.setup, self.resolver, self.shared);
                    file.iter().fold(own, Binder::sharing_tools_with).bind_agent(&key, agent)?
                }
            };
            self.bound.agents.insert(key, Arc::new(bound_agent));
        }
        self.looked_up.retain(|name| !self.definition.models.contains_key(name));
        Ok((self.bound, self.looked_up))
    }

    /// Binds the steps' tools and workflows, and returns the agents that they name.
    fn bind_steps(&mut self, steps: &'a [Step], may_skip_all: bool) -> Result<Vec<AgentKey>> {
        let mut agents = Vec::new();
        for (step, may_skip) in steps.iter().zip(Schedule::may_skip(steps)) {
            let may_skip = may_skip || may_skip_all;
            match &step.action {
                Action::Prompt(prompt) => {
                    agents.push(AgentKey::new(prompt.agent.as_deref(), prompt.model.as_deref()));
                    agents.extend(prompt.judges().map(|judge| AgentKey::new(judge, None)));
                }
                Action::Run(run) if !may_skip => {
                    run.env.as_ref().map(|env| env.expand(self.setup.environment)).transpose()?;
                }
                Action::Tool(call) => self.bind_tool(&call.tool, &step.name)?,
                Action::Group(inner) => agents.extend(self.bind_steps(inner, may_skip)?),
                Action::Uses { workflow, .. } => {
                    let bound = self.bind_used(workflow)?;
                    self.bound.used.insert(Arc::as_ptr(workflow).addr(), bound);
                }
                _ => {}
            }
        }
        Ok(agents)
    }

    /// For a caller that is no agent.
    fn bind_tool(&mut self, name: &str, caller: &str) -> Result<()> {
        let request = ToolsetRequest {
            definition: self.definition,
            agent_name: caller,
            agent: &AgentDef::default(),
            rust_tools: self.setup.blueprint.rust.tools.clone(),
            environment: self.setup.environment,
        };
        self.bound.tools.insert(name.into(), self.registry.step_tool(name, &request)?);
        Ok(())
    }

    fn bind_used(&mut self, workflow: &'a Arc<Definition>) -> Result<Arc<BoundWorkflow>> {
        let fits = |it: &&UsedBinding| {
            it.inherited.iter().all(|(name, table)| self.table_with(name) == *table)
        };
        let file = Arc::as_ptr(workflow);
        let known =
            self.shared.borrow().bindings.get(&file).and_then(|it| it.iter().find(fits).cloned());
        let binding = match known {
            Some(known) => known,
            None => {
                let binder =
                    Binder::new(workflow, &self.tables, self.setup, self.resolver, self.shared);
                let (bound, names) = binder.finish(&EntryPoint::Steps)?;
                let inherited = names.iter().map(|it| (it.clone(), self.table_with(it))).collect();
                let binding = UsedBinding { inherited, bound: Arc::new(bound) };
                self.shared.borrow_mut().bindings.entry(file).or_default().push(binding.clone());
                binding
            }
        };
        self.looked_up.extend(binding.inherited.into_iter().map(|(name, _)| name));
        Ok(binding.bound)
    }

    fn table_with(&self, name: &str) -> Option<*const ModelTable> {
        self.tables.iter().copied().find(|table| table.contains_key(name)).map(std::ptr::from_ref)
    }

    fn bind_agent(&mut self, key: &AgentKey, agent: &AgentDef) -> Result<BoundAgent> {
        let name = key.name.as_deref();
        let overrides = name
            .and_then(|name| self.setup.blueprint.rust.agents.get(name))
            .cloned()
            .unwrap_or_default();
        let name = name.unwrap_or(PLAIN_AGENT);
        let model = self.model(overrides.model, key.model.as_deref().or(agent.model.as_deref()))?;
        let summariser = match (overrides.summariser, agent.context_model.as_deref()) {
            (None, None) => model.clone(),
            // What the agent's own model may not see, no model that works for it may.
            (given, named) => self.model(given, named)?.with_hooks(model.hooks()),
        };
        let toolset = self.registry.toolset(ToolsetRequest {
            definition: self.definition,
            agent_name: name,
            agent,
            rust_tools: [overrides.tools, self.setup.blueprint.rust.tools.clone()].concat(),
            environment: self.setup.environment,
        })?;
        let (instructions, settings) = (agent.instructions.clone(), agent.settings.clone());
        let condensers = self.condensers(agent, &toolset, model.hooks())?;
        Ok(BoundAgent {
            name: name.into(),
            instructions,
            model,
            summariser,
            condensers,
            toolset,
            settings,
            hooks: overrides.hooks,
        })
    }

    fn condensers(
        &mut self,
        agent: &AgentDef,
        toolset: &Toolset,
        hooks: &Hooks,
    ) -> Result<HashMap<String, Model>> {
        let server = |name: &str| name.split_once('.').map(|(server, _)| server.to_string());
        let may_use = |tool: &String| {
            let is_listed = |listed: &String| {
                listed == tool || server(tool).is_some_and(|it| Some(it) == server(listed))
            };
            agent.tools.iter().any(is_listed) || !agent.skills.is_empty() || toolset.is_given(tool)
        };
        let tools = self.definition.tools.iter().filter(|(name, _)| may_use(name));
        let names = tools.filter_map(|(_, tool)| tool.summarize.clone());
        names
            .map(|name| Ok((name.clone(), self.model(None, Some(&name))?.with_hooks(hooks))))
            .collect()
    }

    fn model(&mut self, given: Option<Model>, name: Option<&str>) -> Result<Model> {
        let key = name.map(String::from);
        let model = match (given, self.models.get(&key)) {
            (Some(given), _) => self.hooked(&given)?,
            (None, Some(known)) => return Ok(known.clone()),
            (None, None) => {
                let model = self.hooked(&self.resolver.find(name, &self.tables)?)?;
                self.looked_up.extend(self.resolver.take_looked_up());
                self.models.insert(key, model.clone());
                model
            }
        };
        self.shared.borrow_mut().models.extend(model.chain());
        Ok(model)
    }

    fn hooked(&self, model: &Model) -> Result<Model> {
        let model = model.with_shared_hooks(self.setup.hooks);
        model.check().map(|()| model)
    }
}
