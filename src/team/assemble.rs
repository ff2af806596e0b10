//! Building a team from a definition.

use std::{collections::HashMap, sync::Arc};

use super::{
    Defaults, PLAIN, Role, Team,
    models::{ModelTable, Resolver},
    tools::{self, Delegate, ReadResult},
};
use crate::{
    model::{KEY_VARIABLES, Model},
    tool::{Bench, Kit, KitRequest, Tool, Workshop},
    types::{Error, Result},
    workflow::{Action, AgentDef, Definition, Environment, Judge, Schedule},
};

pub struct Setup<'a> {
    pub workshop: &'a Workshop,
    pub defaults: &'a Defaults,
    pub environment: Environment<'a>,
    pub cast: &'a Cast,
}

/// What a Rust program adds to a definition.
#[derive(Clone, Default)]
pub struct Cast {
    /// For any agent that lists them.
    pub tools: Vec<Arc<dyn Tool>>,
    pub recruits: HashMap<String, Recruit>,
}

/// What one agent was given in Rust.
#[derive(Clone, Default)]
pub struct Recruit {
    pub tools: Vec<Arc<dyn Tool>>,
    pub model: Option<Model>,
    pub summariser: Option<Model>,
}

/// What a run will ask of its team.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Needs {
    Steps,
    /// One agent, or with `None` the default model alone.
    Agent(Option<String>),
}

impl Team {
    pub fn assemble(
        definition: &Arc<Definition>,
        needs: &Needs,
        setup: &Setup<'_>,
    ) -> Result<Self> {
        let resolver = Resolver::new(setup.defaults, setup.environment);
        let mut team = Assembly::new(definition, &[], setup, &resolver).finish(needs)?;
        team.secrets = team.models.iter().flat_map(Model::secrets).collect();
        team.secret_variables.extend(resolver.secret_variables().cloned());
        team.secret_variables.extend(KEY_VARIABLES.iter().map(|name| name.to_string()));
        Ok(team)
    }
}

struct Assembly<'a> {
    definition: &'a Arc<Definition>,
    tables: Vec<&'a ModelTable>,
    setup: &'a Setup<'a>,
    resolver: &'a Resolver<'a>,
    bench: Bench,
    shared_tools: Vec<Arc<dyn Tool>>,
    models: HashMap<Option<String>, Model>,
    team: Team,
}

impl<'a> Assembly<'a> {
    fn new(
        definition: &'a Arc<Definition>,
        inherited: &[&'a ModelTable],
        setup: &'a Setup<'a>,
        resolver: &'a Resolver<'a>,
    ) -> Self {
        let secret_variables =
            definition.models.values().flat_map(|model| model.secret_variables.clone());
        let team = Team {
            definition: definition.clone(),
            roles: HashMap::new(),
            included: HashMap::new(),
            models: Vec::new(),
            secrets: Vec::new(),
            secret_variables: secret_variables.collect(),
        };
        Self {
            definition,
            tables: [&[&definition.models], inherited].concat(),
            setup,
            resolver,
            bench: setup.workshop.bench(),
            shared_tools: setup.cast.tools.iter().cloned().chain(tools::listable()).collect(),
            models: HashMap::new(),
            team,
        }
    }

    fn finish(mut self, needs: &Needs) -> Result<Team> {
        let mut wanted = match needs {
            Needs::Steps => self.staff_steps()?,
            Needs::Agent(agent) => vec![agent.clone()],
        };
        let plain = AgentDef::default();
        while let Some(name) = wanted.pop() {
            if self.team.roles.contains_key(&name) {
                continue;
            }
            let agent = name.as_deref().map_or(Ok(&plain), |name| self.agent(name))?;
            wanted.extend(agent.delegates.iter().cloned().map(Some));
            let role = self.role(name.as_deref(), agent)?;
            self.team.roles.insert(name, Arc::new(role));
        }
        Ok(self.team)
    }

    /// Assembles what the steps include, and returns the agents that they name.
    fn staff_steps(&mut self) -> Result<Vec<Option<String>>> {
        let mut agents = Vec::new();
        let mut teams: HashMap<*const Definition, Arc<Team>> = HashMap::new();
        for (step, may_skip) in
            self.definition.steps.iter().zip(Schedule::may_skip(self.definition))
        {
            match &step.action {
                Action::Prompt(prompt) => {
                    agents.push(prompt.agent.clone());
                    agents.extend(prompt.checks.iter().filter_map(|check| match &check.judge {
                        Judge::Agent { agent, .. } => Some(agent.clone()),
                        Judge::Command(_) => None,
                    }));
                }
                Action::Run(run) if !may_skip => {
                    run.env.as_ref().map(|env| env.expand(self.setup.environment)).transpose()?;
                }
                Action::Uses { workflow, .. } => {
                    let team = match teams.get(&Arc::as_ptr(workflow)) {
                        Some(team) => team.clone(),
                        None => self.include(workflow)?,
                    };
                    teams.insert(Arc::as_ptr(workflow), team.clone());
                    self.team.included.insert(step.name.clone(), team);
                }
                Action::Run(_) | Action::Approve(_) => {}
            }
        }
        Ok(agents)
    }

    fn include(&mut self, workflow: &'a Arc<Definition>) -> Result<Arc<Team>> {
        let team = Assembly::new(workflow, &self.tables, self.setup, self.resolver)
            .finish(&Needs::Steps)?;
        self.team.models.extend(team.models.iter().cloned());
        self.team.secret_variables.extend(team.secret_variables.iter().cloned());
        Ok(Arc::new(team))
    }

    fn agent(&self, name: &str) -> Result<&'a AgentDef> {
        self.definition.agents.get(name).ok_or_else(|| {
            let known: Vec<&str> = self.definition.agents.keys().map(String::as_str).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            Error::invalid(format!(
                "{} has no agent `{name}`; it has: {known}",
                self.definition.name
            ))
        })
    }

    fn role(&mut self, name: Option<&str>, agent: &AgentDef) -> Result<Role> {
        let recruit =
            name.and_then(|name| self.setup.cast.recruits.get(name)).cloned().unwrap_or_default();
        let name = name.unwrap_or(PLAIN);
        let model = self.model(recruit.model, agent.model.as_deref())?;
        let summariser = match (recruit.summariser, agent.context_model.as_deref()) {
            (None, None) => model.clone(),
            (given, named) => self.model(given, named)?,
        };
        let kit = self.bench.kit(KitRequest {
            definition: self.definition,
            agent_name: name,
            agent,
            supplied: [recruit.tools, self.shared_tools.clone()].concat(),
            implicit: self.delegation(agent)?.into_iter().collect(),
            pager: Some(Arc::new(ReadResult::new())),
            environment: self.setup.environment,
        })?;
        let (instructions, settings) = (agent.instructions.clone(), agent.settings.clone());
        let condensers = self.condensers(agent, &kit)?;
        Ok(Role { name: name.into(), instructions, model, summariser, condensers, kit, settings })
    }

    fn delegation(&self, agent: &AgentDef) -> Result<Option<Arc<dyn Tool>>> {
        let describe = |name: &String| Ok((name.clone(), self.agent(name)?.description.clone()));
        let delegates = agent.delegates.iter().map(describe).collect::<Result<Vec<_>>>()?;
        Ok((!delegates.is_empty()).then(|| Arc::new(Delegate::new(&delegates)) as Arc<dyn Tool>))
    }

    fn condensers(&mut self, agent: &AgentDef, kit: &Kit) -> Result<HashMap<String, Model>> {
        let server = |name: &str| name.split_once('.').map(|(server, _)| server.to_string());
        let may_use = |tool: &String| {
            let is_listed = |listed: &String| {
                listed == tool || server(tool).is_some_and(|it| Some(it) == server(listed))
            };
            agent.tools.iter().any(is_listed) || !agent.skills.is_empty() || kit.is_given(tool)
        };
        let tools = self.definition.tools.iter().filter(|(name, _)| may_use(name));
        let names = tools.filter_map(|(_, tool)| tool.summarize.clone());
        names.map(|name| Ok((name.clone(), self.model(None, Some(&name))?))).collect()
    }

    fn model(&mut self, given: Option<Model>, name: Option<&str>) -> Result<Model> {
        let key = name.map(String::from);
        let model = match (given, self.models.get(&key)) {
            (Some(given), _) => given.check().map(|()| given)?,
            (None, Some(known)) => return Ok(known.clone()),
            (None, None) => {
                let model = self.resolver.resolve(name, &self.tables)?;
                self.models.insert(key, model.clone());
                model
            }
        };
        self.team.models.extend(model.chain());
        Ok(model)
    }
}
