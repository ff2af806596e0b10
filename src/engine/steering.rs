//! Telling a conversation something, and cancelling a subagent, whichever process holds the run.

use std::{pin::pin, time::Duration};

use super::shared::Engine;
use crate::{
    journal::RunState,
    services::{
        steering::{STEERING, SteeringAction, SteeringRequest},
        time_budget::TimeBudget,
    },
    store::{Claim, inbox},
    types::{Decision, Error, ErrorKind, MAX_RESULT_CHARS, Pending, Result, RunId, Scope},
};

/// How long the run's owner has to take a request, which is then withdrawn.
const PATIENCE: Duration = Duration::from_secs(20);

impl Engine {
    /// Stores a message for `agent`, or for the outermost conversations. Returns those that have it.
    pub async fn tell(&self, run: &RunId, agent: Option<&str>, text: &str) -> Result<Vec<Scope>> {
        if text.trim().is_empty() || text.chars().nth(MAX_RESULT_CHARS).is_some() {
            let why = format!("a message must have 1 to {MAX_RESULT_CHARS} characters of text");
            return Err(Error::invalid(why));
        }
        let action = SteeringAction::Tell { agent: agent.map(Scope::from), text: text.into() };
        Ok(self.steer(run, action).await?.0)
    }

    /// Ends one subagent, and all below it. Returns the waits that this settles.
    pub async fn cancel_agent(&self, run: &RunId, agent: &str) -> Result<Vec<Pending>> {
        let agent = Scope::from(agent);
        let (_, state) = self.steer(run, SteeringAction::Cancel { agent: agent.clone() }).await?;
        // This takes its questions off the list, and has a server or a batch wake the run.
        let rejection = Decision::Reject("its agent was cancelled".into());
        let mut settled = Vec::new();
        for (asker, pending) in state.pending.values() {
            if !agent.contains(asker) {
                continue;
            }
            if !pending.kind.accepts(&rejection) {
                inbox::abandon(&**self.kv(), pending).await?;
                settled.push(pending.clone());
            } else {
                match self.decide(&pending.id, &rejection).await {
                    Err(error) if error.kind() == ErrorKind::Storage => return Err(error),
                    // It may have been decided or withdrawn meanwhile.
                    decided => settled.extend(decided.unwrap_or_default()),
                }
            }
        }
        Ok(settled)
    }

    async fn steer(&self, run: &RunId, action: SteeringAction) -> Result<(Vec<Scope>, RunState)> {
        self.entries(run).await?;
        let request = SteeringRequest { run: run.clone(), action, is_taken: false };
        let id = format!("{:032x}", self.system().random());
        let state = match self.post_unless_unclaimed(&id, &request).await? {
            Some(claim) => self.record_in_claimed(&id, &request, claim).await?,
            None => RunState::of(&self.entries(run).await?),
        };
        Ok((request.outcome(&id, &state)?, state))
    }

    /// Returns the claim if the run has no owner or loses it, and `None` once an owner has
    /// accepted or refused the request.
    async fn post_unless_unclaimed(
        &self,
        id: &str,
        request: &SteeringRequest,
    ) -> Result<Option<Claim>> {
        let (store, kv, run) = (self.store(), &**self.kv(), &request.run);
        let (mut owner, mut requests) = (store.watch_run(run), kv.watch(STEERING));
        let mut deadline = pin!(tokio::time::sleep(PATIENCE));
        let (mut is_posted, mut is_late) = (false, false);
        loop {
            if !store.is_claimed(run).await?
                && let Some(claim) = store.claim(run).await?
            {
                if is_posted {
                    kv.remove(STEERING, id).await?;
                }
                return Ok(Some(claim));
            }
            if !std::mem::replace(&mut is_posted, true) {
                kv.put(STEERING, id, request).await?;
            }
            let Some(posted) = kv.get::<SteeringRequest>(STEERING, id).await? else {
                return Ok(None);
            };
            if is_late
                && !posted.value.is_taken
                && kv.swap_raw(STEERING, id, Some(posted.revision), None).await?
            {
                return Err(Error::conflict(format!(
                    "the process that holds run {run} does not respond, so nothing was changed. \
                     If it is paused, let it go on and try again"
                )));
            }
            tokio::select! {
                biased;
                () = &mut deadline, if !is_late => is_late = true,
                () = requests.changed() => {}
                () = owner.changed() => {}
            }
        }
    }

    async fn record_in_claimed(
        &self,
        id: &str,
        request: &SteeringRequest,
        claim: Claim,
    ) -> Result<RunState> {
        let journal = self.journal(&request.run, claim);
        // Or the time since a kill would count as work.
        if journal.state(|it| it.start.is_some() && it.ending.is_none()) {
            journal.append(&Scope::default(), vec![TimeBudget::new(&journal).record()]);
        }
        request.record(id, &journal);
        journal.release().await?;
        Ok(journal.state(Clone::clone))
    }
}
