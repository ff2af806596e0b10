//! Who does what: a definition's agents joined to real models and tools, and the tools through
//! which agents work together.
//!
//! A team holds only what its run can reach, so an unset variable elsewhere in a file is no error.

mod assemble;
mod models;
mod tools;

use std::{collections::HashMap, sync::Arc};

pub use assemble::{Cast, Needs, Recruit, Setup};
pub use models::{Defaults, ModelTable, Resolver};
pub use tools::DELEGATE_TASK;

use crate::{
    model::Model,
    tool::Kit,
    types::{AgentSettings, Error, Result, Secret},
    workflow::{Definition, Template},
};

/// The name of the role that a step without an `agent` has.
pub const PLAIN: &str = "assistant";

pub struct Team {
    pub definition: Arc<Definition>,
    /// `None` is the default model with no tools.
    roles: HashMap<Option<String>, Arc<Role>>,
    /// The teams of the `uses` steps, by step.
    included: HashMap<String, Arc<Team>>,
    /// Every model that this team or an included one may call, fallbacks too.
    pub models: Vec<Model>,
    pub secrets: Vec<Secret>,
    pub secret_variables: Vec<String>,
}

pub struct Role {
    pub name: String,
    pub instructions: Option<Template>,
    pub model: Model,
    pub summariser: Model,
    /// The models that condense long results, by the name that tools give them.
    pub condensers: HashMap<String, Model>,
    pub kit: Kit,
    pub settings: AgentSettings,
}

impl Team {
    pub fn role(&self, agent: Option<&str>) -> Result<Arc<Role>> {
        let role = self.roles.get(&agent.map(String::from)).cloned();
        role.ok_or_else(|| {
            Error::invalid(format!("there is no agent `{}`", agent.unwrap_or(PLAIN)))
        })
    }

    pub fn included(&self, step: &str) -> Result<Arc<Self>> {
        let team = self.included.get(step).cloned();
        team.ok_or_else(|| Error::invalid(format!("the step `{step}` uses no workflow")))
    }

    /// A dollar cap can be kept only if every model has a price.
    pub fn check_prices(&self) -> Result<()> {
        self.models.iter().find(|model| model.pricing().is_none()).map_or(Ok(()), |model| {
            Err(Error::invalid(format!(
                "a dollar cap needs a `price` for every model, and `{}` has none. Add one, such as \
                 `price: {{input: 3, output: 15}}` (dollars per million tokens), to its entry under \
                 `models`. A bare `provider/name` has no entry: write one, and use its name",
                model.label()
            )))
        })
    }
}
