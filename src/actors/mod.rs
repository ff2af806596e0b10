//! The actors that carry out what the pure machines decide. No other module names ractor.
//!
//! ```text
//! orchestrator
//! ├── providers ── provider       one for each model
//! └── run                         the steps, the budget, the shared state
//!     └── conversation            one for each agent and subagent
//!         ├── tool worker         one for each of several calls
//!         └── compressor          one for each summary
//! ```
//!
//! Everything in memory is a cache of the journal, so any actor can be killed at any `await`. That
//! is the one way in which work is stopped, and replaying is the one way in which it is taken up.

mod call;
mod compressor;
mod context;
mod control;
mod conversation;
mod crew;
mod desk;
mod errand;
mod lifecycle;
mod orchestrator;
mod provider;
mod run;
pub mod session;
mod steps;
mod treasury;

use std::sync::Arc;

pub use call::stand_in::Intercepted;
pub use call::{once, stand_in::StandIn};
pub use control::Control;
pub use conversation::Earlier;
pub use orchestrator::{CANCELLATIONS, Orchestrator};
pub use treasury::SharedCap;

use crate::{
    state::SharedState,
    store::{Journal, Log, Progress},
    team::{Role, Team},
    tool::{Equipped, Lender, Workspace},
    types::{Message, RunId, Start, User},
    workflow::Shape,
};

/// A claimed run whose start or resumption has been journalled.
pub struct Launch {
    pub id: RunId,
    pub start: Arc<Start>,
    pub journal: Arc<Journal>,
    pub state: SharedState,
    pub workspace: Arc<Workspace>,
    pub shared_cap: Option<Arc<dyn SharedCap>>,
    pub stand_in: Option<Arc<dyn StandIn>>,
    pub work: Work,
    pub lender: Lender,
    /// The claim on its session, which ends when the run stops.
    pub session: Option<Box<dyn Log>>,
}

pub enum Work {
    /// A workflow's steps.
    Steps(Arc<Team>),
    /// One turn of one agent.
    Turn { team: Arc<Team>, role: Arc<Role>, task: User, earlier: Earlier, output: Option<Shape> },
    /// A function of the program's, which delegates.
    Code { team: Arc<Team>, code: Arc<Equipped> },
}

impl Work {
    pub fn team(&self) -> &Arc<Team> {
        match self {
            Self::Steps(team) | Self::Turn { team, .. } | Self::Code { team, .. } => team,
        }
    }
}

/// A run that has stopped and been released.
pub struct Finished {
    pub progress: Progress,
    /// The history of a [`Work::Turn`] that reached its end.
    pub messages: Option<Vec<Message>>,
}
