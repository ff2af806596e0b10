//! Claiming a run and setting it going, whether it is new or is being taken up.

use std::{sync::Arc, time::Duration};

use tokio::sync::broadcast;

use super::{
    Job, Run, Runtime,
    job::{Footing, Subject},
    run::Live,
};
use crate::{
    actors::{CANCELLATIONS, Control, Launch, Work},
    state::{SharedState, Write},
    store::{Claim, Journal, Listing, Log, Progress},
    telemetry::audit,
    tool::Workspace,
    types::{Ending, Error, Limits, Record, Result, RunId, Scope, Start, Status},
};

/// A watcher that falls further behind than this catches up from the journal.
const BACKLOG: usize = 512;
const LOOK_FOR_SESSION_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    None,
    Live,
}

/// A run that may be set going.
pub(super) struct Cleared {
    pub start: Arc<Start>,
    pub work: Work,
    pub first_record: Record,
}

impl Runtime {
    pub(crate) async fn launch(&self, mut job: Job, audience: Audience) -> Result<Run> {
        let id = RunId::parse(
            &job.id.clone().unwrap_or_else(|| format!("{:012x}", fastrand::u64(..1 << 48))),
        )?;
        let wanted = if matches!(job.subject, Subject::Stored) { None } else { Some(job.start()?) };
        let claim = self.claim(&id).await?;
        let progress = Progress::of(&claim.entries);
        let cleared = match (progress.start.clone(), wanted) {
            (Some(mut start), wanted) => {
                // A batch compares its rows itself, and lets their workflow be renamed or extended.
                let wanted = wanted.filter(|it| it.group.is_none() || it.group != start.group);
                if let Some(difference) = wanted.and_then(|wanted| difference(&start, &wanted)) {
                    return Err(Error::invalid(format!(
                        "run {id} already exists, {difference}. Give this one an id of its own"
                    )));
                }
                let limits = job.budget.0.or(progress.limits);
                if is_settled(&progress, &limits, job.footing) {
                    return self.stored(id, claim, progress).await;
                }
                if job.history.is_empty() && lacks_its_history(&start, &claim) {
                    return Err(Error::invalid(format!(
                        "run {id} continues a history that it has not stored yet. Only the server \
                         or the program that began it can resume it"
                    )));
                }
                if job.footing == Footing::Original {
                    self.recall(&mut job, &id, &start).await?;
                } else {
                    Arc::make_mut(&mut start).workdir = job.canonical_workdir()?;
                }
                let work = self.work(&job, &start, &limits)?;
                Cleared { start, work, first_record: Record::RunResumed { limits } }
            }
            (None, wanted) => {
                let start = Arc::new(wanted.map_or_else(|| job.start(), Ok)?);
                let work = self.work(&job, &start, &start.limits)?;
                if let Some(workflow) = job.workflow().filter(|_| job.footing == Footing::Original)
                {
                    self.store_workflow(workflow).await?;
                }
                Cleared { start: start.clone(), work, first_record: Record::RunStarted(start) }
            }
        };
        self.set_going(id, claim, cleared, job, audience).await
    }

    pub(super) async fn claim(&self, id: &RunId) -> Result<Claim> {
        let claim = self.store().claim(id).await?;
        claim.ok_or_else(|| {
            Error::conflict(format!("run {id} is running now, in this process or another"))
        })
    }

    pub(super) async fn stored(&self, id: RunId, claim: Claim, progress: Progress) -> Result<Run> {
        // A crash may have come between the run's last record and its place in the list.
        if let Some(listing) = Listing::of(&id, &progress) {
            listing.save(&**self.keyed()).await?;
        }
        claim.log.release().await?;
        Ok(Run::new(self.clone(), id, None))
    }

    pub(super) async fn set_going(
        &self,
        id: RunId,
        claim: Claim,
        cleared: Cleared,
        job: Job,
        audience: Audience,
    ) -> Result<Run> {
        let Cleared { start, work, first_record } = cleared;
        if !start.workdir.is_dir() {
            return Err(Error::invalid(format!(
                "the run's work directory {} is gone",
                start.workdir.display()
            )));
        }
        let session = match &start.session {
            Some(session) => Some(self.enter_session(session).await?),
            None => None,
        };
        let is_new = claim.entries.is_empty();
        let is_cancelled =
            !is_new && self.keyed().get_raw(CANCELLATIONS, id.as_str()).await?.is_some();
        let (sender, news) =
            (audience == Audience::Live).then(|| broadcast::channel(BACKLOG)).unzip();
        let state = SharedState::replay(&claim.entries);
        let journal = Arc::new(Journal::new(id.clone(), self.store().clone(), claim, sender));
        let root = Scope::default();
        audit::charged_unsettled(&journal);
        journal.append(&root, vec![first_record]);
        for (key, value) in job.state {
            let _ = state
                .put(Write { key: &key, value, replaces: 0, id: "first", by: &root }, &journal);
        }
        if let Some(listing) = journal.progress(|progress| Listing::of(&id, progress)) {
            tokio::try_join!(listing.save(&**self.keyed()), journal.sync())?;
        }
        let team = work.team();
        let workspace = Arc::new(Workspace {
            workdir: start.workdir.clone(),
            home: self.0.home.clone(),
            hidden_variables: team.secret_variables.clone(),
            secrets: team.secrets.clone(),
            keyed: self.keyed().clone(),
        });
        let control = Control::default();
        if is_cancelled {
            control.halt(Ending::new(Status::Cancelled));
        }
        let (shared_cap, lender) = (job.shared_cap, Arc::<super::Shared>::downgrade(&self.0));
        let watched = (Arc::downgrade(&journal), journal.progress(|it| it.last_seq));
        let launch = Launch {
            id: id.clone(),
            start,
            journal,
            state,
            workspace,
            shared_cap,
            work,
            session,
            lender,
            stand_in: job.stand_in,
        };
        let finished = self.0.orchestrator.launch(launch, control.clone()).await?;
        let live = Live { control, finished, news, journal: watched };
        Ok(Run::new(self.clone(), id, Some(live)))
    }

    async fn enter_session(&self, session: &str) -> Result<Box<dyn Log>> {
        let name = RunId::reserved("session", session);
        loop {
            if !self.store().is_claimed(&name).await?
                && let Some(claim) = self.store().claim(&name).await?
            {
                return Ok(claim.log);
            }
            tokio::time::sleep(LOOK_FOR_SESSION_EVERY).await;
        }
    }
}

/// Whether running it again under `limits` could change nothing.
fn is_settled(progress: &Progress, limits: &Limits, footing: Footing) -> bool {
    progress.ending.as_ref().is_some_and(|ending| match ending.status {
        Status::Completed | Status::Cancelled => true,
        Status::Exhausted => ending.calls_for_retry() && *limits == progress.limits,
        Status::Failed => ending.obstacle.is_none() && footing.keeps_failure(),
        _ => false,
    })
}

/// A run stores the history that it was given when its conversation opens.
fn lacks_its_history(start: &Start, claim: &Claim) -> bool {
    let mut records = claim.entries.iter().flat_map(|entry| &entry.records);
    start.turn.as_ref().is_some_and(|turn| turn.history.is_some())
        && !records.any(|record| matches!(record, Record::Opened(_)))
}

/// How the run that exists differs from the one that is wanted, if it does.
pub(super) fn difference(stored: &Start, wanted: &Start) -> Option<String> {
    let history = |start: &Start| start.turn.as_ref().and_then(|turn| turn.history.clone());
    Some(if stored.name != wanted.name || stored.turn.is_some() != wanted.turn.is_some() {
        format!("as a run of `{}`", stored.name)
    } else if stored.inputs != wanted.inputs {
        "with other inputs".into()
    } else if history(stored) != history(wanted) {
        "with other earlier messages".into()
    } else if stored.turn != wanted.turn {
        "with another prompt or agent".into()
    } else if stored.session != wanted.session {
        "in another session".into()
    } else {
        return None;
    })
}
