//! What only a fleet asks of a runtime.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{Outcome, Runtime, RuntimeBuilder};
use crate::{
    store::{Calls, Progress, Store, Usher},
    types::{Ending, Obstacle, Pending, Result, RunId, Scope, Status, Usage},
};

/// As much of an [`Outcome`] as a batch needs, fit to send. This is a stored format.
#[derive(Serialize, Deserialize)]
pub struct Gist {
    pub run: RunId,
    pub ending: Ending,
    usage: Usage,
    worked_ms: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    tools: BTreeMap<String, Calls>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pending: Vec<Pending>,
}

impl Gist {
    pub fn of(outcome: &Outcome) -> Result<Self> {
        Ok(Self {
            run: RunId::parse(outcome.run_id())?,
            ending: Ending {
                status: outcome.status(),
                output: outcome.output().clone(),
                error: outcome.error().map(String::from),
                obstacle: outcome.obstacle,
            },
            usage: outcome.usage(),
            worked_ms: outcome.effort.worked.as_millis() as u64,
            tools: outcome.effort.tools.clone(),
            pending: outcome.pending().to_vec(),
        })
    }

    pub fn unstarted(run: RunId, ending: Ending) -> Self {
        let (usage, worked_ms, tools, pending) = Default::default();
        Self { run, ending, usage, worked_ms, tools, pending }
    }

    /// Gives a run that has not ended by itself the ending of the one that stopped the batch.
    pub fn stopped_by(mut self, cause: &Ending) -> Self {
        let Ending { status, obstacle, .. } = self.ending;
        if matches!(status, Status::Running | Status::Interrupted) || obstacle.is_some() {
            let status = match cause.obstacle {
                Some(Obstacle::SharedCap) => Status::Exhausted,
                _ => Status::Failed,
            };
            self.ending = Ending { status, output: Default::default(), ..cause.clone() };
        }
        self
    }

    pub fn into_outcome(self) -> Outcome {
        let mut progress = Progress::default();
        (progress.ending, progress.usage, progress.tools) =
            (Some(self.ending), self.usage, self.tools);
        let asked = |pending: Pending| (pending.id.clone(), (Scope::default(), pending));
        progress.pending = self.pending.into_iter().map(asked).collect();
        let mut outcome = Outcome::new(self.run, progress, Status::Interrupted, Vec::new());
        outcome.effort.worked = Duration::from_millis(self.worked_ms);
        outcome
    }
}

impl RuntimeBuilder {
    /// Keeps the journals here, and not in the home.
    pub(crate) fn store(self, store: Arc<dyn Store>) -> Self {
        Self { store: Some(store), ..self }
    }
}

impl Runtime {
    /// Splits every configured rate limit among this many workers.
    pub(crate) fn share_limits(&self, workers: u32, usher: &Arc<dyn Usher>) {
        self.0.orchestrator.providers().share_limits(workers, usher);
    }

    /// Interrupts a run at the next point where that cuts nothing off.
    pub(crate) fn wind_down(&self, run: &RunId) {
        if let Some(control) = self.0.orchestrator.control(run) {
            control.wind_down();
        }
    }
}
