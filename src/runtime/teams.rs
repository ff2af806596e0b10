//! Assembling a definition's team once, for all of its runs.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::Shared;
use crate::{
    team::{Cast, Defaults, Needs, Setup, Team},
    types::Result,
    workflow::Definition,
};

const CONFIG_FILE: &str = "config.yaml";

/// Runs that share a team share its tools' breakers and rate limits. A clone starts empty, because
/// it is made in order to change what the teams were built from.
#[derive(Default)]
pub struct Teams(Mutex<Vec<Assembled>>);

struct Assembled {
    runtime: Weak<Shared>,
    needs: Needs,
    model_name: Option<String>,
    team: Arc<Team>,
}

impl Shared {
    pub(super) fn defaults(&self, model_name: Option<&str>) -> Defaults {
        Defaults {
            name: model_name.map(String::from),
            model: self.model.clone(),
            config: self.home.join(CONFIG_FILE),
        }
    }
}

impl Clone for Teams {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Teams {
    pub(super) fn get(
        &self,
        runtime: &Arc<Shared>,
        needs: Needs,
        model_name: Option<&str>,
        parts: impl FnOnce() -> Result<(Arc<Definition>, Cast)>,
    ) -> Result<Arc<Team>> {
        let mut teams = self.0.lock();
        teams.retain(|known| known.runtime.strong_count() > 0);
        let fits = |known: &&Assembled| {
            known.runtime.as_ptr() == Arc::as_ptr(runtime)
                && known.needs == needs
                && known.model_name.as_deref() == model_name
        };
        if let Some(known) = teams.iter().find(fits) {
            return Ok(known.team.clone());
        }
        let (definition, cast) = parts()?;
        let defaults = runtime.defaults(model_name);
        let model_name = model_name.map(String::from);
        let environment = &|name: &str| std::env::var(name).ok();
        let setup =
            Setup { workshop: &runtime.workshop, defaults: &defaults, environment, cast: &cast };
        let team = Arc::new(Team::assemble(&definition, &needs, &setup)?);
        teams.push(Assembled {
            runtime: Arc::downgrade(runtime),
            needs,
            model_name,
            team: team.clone(),
        });
        Ok(team)
    }
}
