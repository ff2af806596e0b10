//! A person's message to a conversation, or cancellation of a subagent.
//!
//! Invariant: only the holder of the run's claim accepts one, by journalling it while the
//! conversation is open. Others post a request. The holder marks that as taken, so that it cannot
//! be withdrawn, and deletes it once the journal durably shows whether it was accepted.

use std::convert::Infallible;

use serde::{Deserialize, Serialize};

use super::{control::Control, waits::Waits};
use crate::{
    journal::{Journal, Open, RunState},
    store::{KvStore, Namespace, Stored},
    types::{Error, Record, Result, RunId, Scope, Text, delegate_of},
};

/// By a random id.
pub const STEERING: Namespace = Namespace("steer");

#[derive(Clone, Serialize, Deserialize)]
pub struct SteeringRequest {
    pub run: RunId,
    pub action: SteeringAction,
    pub is_taken: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SteeringAction {
    /// Without `agent`, it is for the outermost conversations.
    Tell {
        agent: Option<Scope>,
        text: Text,
    },
    Cancel {
        agent: Scope,
    },
}

impl SteeringRequest {
    /// Journals it, unless it is there already or is refused.
    pub fn record(&self, id: &str, journal: &Journal) {
        journal.append_decided(|state| {
            let record = || match &self.action {
                SteeringAction::Tell { text, .. } => {
                    Record::Told { id: id.into(), text: text.clone() }
                }
                SteeringAction::Cancel { .. } => Record::CancelAsked { id: id.into() },
            };
            let is_new = state.steering.reached_by(id).is_empty();
            let targets = self.targets(state).ok().filter(|_| is_new);
            targets.into_iter().flatten().map(|scope| (scope, record())).collect()
        });
    }

    /// The conversations that it reached, or why it was refused.
    pub fn outcome(&self, id: &str, state: &RunState) -> Result<Vec<Scope>> {
        match state.steering.reached_by(id) {
            [] => Err(Error::conflict(self.targets(state).err().unwrap_or_else(|| {
                format!("the conversation in run {} was not under way; try again", self.run)
            }))),
            reached => Ok(reached.to_vec()),
        }
    }

    fn targets(&self, state: &RunState) -> Result<Vec<Scope>, String> {
        let run = &self.run;
        if let Some(ending) = &state.ending
            && ending.status.is_finished()
            && ending.stop_cause.is_none()
        {
            return Err(format!("run {run} has ended ({})", ending.status));
        }
        let is_cancelled = |it: &Scope| it.ancestors().any(|it| state.steering.is_cancelled(&it));
        let agent = match &self.action {
            SteeringAction::Tell { agent: Some(agent), .. } | SteeringAction::Cancel { agent } => {
                agent
            }
            SteeringAction::Tell { agent: None, .. } => {
                let is_agent = |it: Scope| state.opened.contains_key(&it);
                let open = state.open.iter().filter(|(scope, open)| {
                    **open == Open::Conversation
                        && !is_cancelled(scope)
                        && !scope.ancestors().skip(1).any(is_agent)
                });
                let outermost: Vec<_> = open.map(|(scope, _)| scope.clone()).collect();
                return match outermost.is_empty() {
                    true => Err(format!("run {run} has no conversation that can read a message")),
                    false => Ok(outermost),
                };
            }
        };
        let path = agent.as_str();
        if !state.opened.contains_key(agent) {
            return Err(format!(
                "run {run} has no conversation {path:?}; `petasos show --json` gives their paths"
            ));
        }
        let is_subagent = delegate_of(agent.name()).is_some();
        match (&self.action, state.open.get(agent)) {
            (_, None) => Err(format!("the conversation {path} has ended")),
            (SteeringAction::Cancel { .. }, _) if !is_subagent => {
                Err(format!("{path} is no subagent, so only its whole run can be cancelled"))
            }
            (SteeringAction::Cancel { .. }, Some(Open::Closing))
                if state.copies.contains_key(agent) =>
            {
                Err(format!(
                    "the conversation {path} is ending, and its changes may be half merged"
                ))
            }
            (SteeringAction::Tell { .. }, _) if is_cancelled(agent) => {
                Err(format!("the conversation {path} has been cancelled"))
            }
            (SteeringAction::Tell { .. }, Some(Open::Closing)) => {
                Err(format!("the conversation {path} is ending, and makes no further request"))
            }
            _ => Ok(vec![agent.clone()]),
        }
    }
}

/// Takes the requests for a live run as they come, for as long as the store works.
pub async fn keep_taking(
    journal: &Journal,
    kv: &dyn KvStore,
    control: &Control,
    waits: &Waits,
) -> Result<Infallible> {
    loop {
        control.steering_posted().notified().await;
        Box::pin(take_all(journal, kv, control, waits)).await?;
    }
}

async fn take_all(
    journal: &Journal,
    kv: &dyn KvStore,
    control: &Control,
    waits: &Waits,
) -> Result<()> {
    let mut posted = kv.list::<SteeringRequest>(STEERING, "").await?;
    posted.retain(|stored| stored.value.run == *journal.run());
    for Stored { key: id, value, revision } in posted {
        let request = SteeringRequest { is_taken: true, ..value };
        if !kv.swap(STEERING, &id, Some(revision), &request).await? {
            continue;
        }
        request.record(&id, journal);
        if let SteeringAction::Cancel { agent } = &request.action
            && journal.state(|it| it.steering.awaits_end(agent))
        {
            control.subagent_cancelled().notify_waiters();
            waits.wake(agent);
        }
        journal.sync().await?;
        kv.remove(STEERING, &id).await?;
    }
    Ok(())
}

/// Deletes what a killed sender left for a run that has since been pruned.
pub async fn forget_pruned(kv: &dyn KvStore, is_pruned: impl Fn(&RunId) -> bool) -> Result<()> {
    for stored in kv.list::<SteeringRequest>(STEERING, "").await? {
        if is_pruned(&stored.value.run) {
            kv.remove(STEERING, &stored.key).await?;
        }
    }
    Ok(())
}
