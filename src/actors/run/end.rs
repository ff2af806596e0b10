//! A run's end, however it comes.

use std::sync::Arc;

use dashmap::DashMap;
use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::oneshot;
use tracing::Span;

use super::launch::Finished;
use crate::{
    services::{control::Control, lifecycle::Lifecycle, spec::ConversationResult},
    telemetry::{self, spans},
    types::{RunId, Start, Status, Suspend},
};

pub type LiveRuns = Arc<DashMap<RunId, Control>>;

/// Waits for the run's end beside the actor, so that nothing in its mailbox can delay a halt.
pub struct RunEnd {
    pub lifecycle: Lifecycle,
    pub start: Arc<Start>,
    pub on_failure: Option<Value>,
}

impl RunEnd {
    /// `stop_work` is called as soon as the end is known.
    pub async fn wait_for(
        self,
        ended: oneshot::Receiver<ConversationResult>,
        on_decision: impl Fn(),
        stop_work: impl FnOnce(),
    ) -> Box<Finished> {
        let Self { lifecycle, start, on_failure } = self;
        let _active = telemetry::runs::ActiveRun::of(&start.name);
        let result = tokio::select! {
            biased;
            () = lifecycle.until_halted(on_decision) => None,
            result = ended => result.ok(),
        };
        stop_work();
        let halt = lifecycle.control.halted_with().map(ConversationResult::from);
        let ConversationResult { mut ending, messages } =
            halt.or(result).unwrap_or_else(|| Suspend::Stopping.ending().into());
        if let (Status::Failed, Some(output)) = (ending.status, on_failure) {
            ending.output = output;
        }
        let state = lifecycle.stop(ending).boxed().await;
        if let Some(ending) = &state.ending {
            spans::ended(&Span::current(), ending.status);
            telemetry::runs::run_stopped(&start.name, ending, state.worked(), state.usage);
        }
        Box::new(Finished { state, messages })
    }
}

/// Lists a run as live until it has stopped, however that happens.
pub struct LiveRunGuard {
    id: RunId,
    control: Control,
    live: LiveRuns,
}

impl LiveRunGuard {
    pub fn new(id: RunId, control: Control, live: LiveRuns) -> Self {
        live.insert(id.clone(), control.clone());
        Self { id, control, live }
    }
}

impl Drop for LiveRunGuard {
    fn drop(&mut self) {
        self.live.remove_if(&self.id, |_, control| control.is(&self.control));
        self.control.mark_stopped();
    }
}
