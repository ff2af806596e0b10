//! Which agents, tools and models a step can come to use.

use indexmap::{IndexMap, IndexSet};

use super::{
    Read,
    models::{self, Names},
    steps::PartialStep,
};
use crate::workflow::{Action, AgentDef, ToolDef};

pub struct Parts<'a> {
    pub agents: &'a IndexMap<String, Read<AgentDef>>,
    pub tools: &'a IndexMap<String, Read<ToolDef>>,
}

/// By delegation and handoffs too.
#[derive(Default)]
pub struct Reachable<'a> {
    pub agents: IndexSet<&'a str>,
    /// Those of them that may run on their own model, and not only on one that a step names.
    on_own_model: IndexSet<&'a str>,
    /// The entries under `tools` that may apply.
    pub tools: IndexSet<&'a str>,
}

impl Parts<'_> {
    /// What these steps and their groups' steps reach. With none, any agent may be asked.
    pub fn reach_of_all<'r>(&'r self, steps: &'r [PartialStep<'_>]) -> Reachable<'r> {
        match steps {
            [] => {
                let agents: IndexSet<_> = self.agents.keys().map(String::as_str).collect();
                self.extend(Reachable {
                    on_own_model: agents.clone(),
                    agents,
                    tools: IndexSet::new(),
                })
            }
            _ => self.reach(PartialStep::all_in(steps)),
        }
    }

    /// What the actions of these steps themselves reach.
    pub fn reach<'r, 'c: 'r>(
        &'r self,
        steps: impl IntoIterator<Item = &'r PartialStep<'c>>,
    ) -> Reachable<'r> {
        let mut reach = Reachable::default();
        for step in steps.into_iter().filter_map(|partial| partial.step.as_ref()) {
            match &step.action {
                Action::Prompt(prompt) => {
                    reach.agents.extend(prompt.judges().chain([prompt.agent.as_deref()]).flatten());
                    let agent = prompt.agent.as_deref().filter(|_| prompt.model.is_none());
                    reach.on_own_model.extend(prompt.judges().chain([agent]).flatten());
                }
                Action::Tool(call) => reach.tools.extend(self.settings_for(&call.tool)),
                _ => {}
            }
        }
        self.extend(reach)
    }

    /// Apart from those that steps name themselves.
    pub fn models_in_use(&self, steps: &[PartialStep<'_>]) -> Names {
        let reach = self.reach_of_all(steps);
        let agents = reach.agents.iter().filter_map(|name| {
            let Read { value: agent, models, .. } = self.agents.get(*name)?;
            let mut models = models.clone();
            if !reach.on_own_model.contains(*name) {
                models.retain(|model, _| agent.context_model.as_ref() == Some(model));
            }
            Some(models)
        });
        let tools = reach.tools.iter().filter_map(|name| Some(&self.tools.get(*name)?.models));
        let asks_the_default =
            |partial: &&PartialStep<'_>| match partial.step.as_ref().map(|it| &it.action) {
                Some(Action::Prompt(it)) => {
                    (it.agent.is_none() && it.model.is_none()) || it.judges().any(|it| it.is_none())
                }
                _ => false,
            };
        let default = PartialStep::all_in(steps).into_iter().find(asks_the_default);
        let default = default.map(|partial| (models::DEFAULT.to_owned(), partial.at.span()));
        agents.chain(tools.cloned()).flatten().chain(default).collect()
    }

    fn extend<'r>(&'r self, mut reach: Reachable<'r>) -> Reachable<'r> {
        let mut at = 0;
        while let Some(name) = reach.agents.get_index(at) {
            if let Some(Read { value: agent, .. }) = self.agents.get(*name) {
                let others = agent.delegates.iter().chain(&agent.handoffs).map(String::as_str);
                reach.agents.extend(others.clone());
                reach.on_own_model.extend(others);
                for tool in &agent.tools {
                    reach.tools.extend(self.settings_for(tool));
                }
            }
            at += 1;
        }
        reach
    }

    /// The entries under `tools` that may apply to a tool that an agent lists.
    pub fn settings_for<'r>(&'r self, listed: &'r str) -> Vec<&'r str> {
        let Some((server, _)) = listed.split_once('.') else { return vec![listed] };
        let applies = |name: &&str| {
            name.split_once('.').is_some_and(|(own, tool)| {
                own == server && (tool == "*" || listed.ends_with('*') || *name == listed)
            })
        };
        self.tools.keys().map(String::as_str).filter(applies).collect()
    }
}
