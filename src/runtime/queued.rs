//! Runs that are recorded now and worked on later, as a server's are.
//!
//! Unlike running a job again, nothing here retries a run that has failed.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use super::{
    Events, Job, Message, Outcome, Run, Runtime, Subject, Workflow,
    launch::{Audience, Cleared, difference},
};
use crate::{
    store::{Claim, Journal, Listing, Progress, Store, inbox},
    types::{Ending, Error, ErrorKind, Origin, Record, Result, RunId, Scope, Start, Status},
};

const LOOK_EVERY: Duration = Duration::from_millis(10);

/// A stored run, as its journal and the decisions made so far show it.
pub struct Survey {
    pub start: Arc<Start>,
    pub listing: Listing,
    /// Whether a decision has been made that the run has yet to pick up.
    pub has_news: bool,
    progress: Progress,
    is_claimed: bool,
}

/// Lets any number of readers follow a run that this process works on.
#[derive(Clone)]
pub struct Tap {
    store: Arc<dyn Store>,
    journal: Weak<Journal>,
    began_at: u64,
}

impl Runtime {
    /// Checks `job` and records it as run `id` of `name`, durably, without starting it. If that
    /// run exists, it must be the same job under one of the names that `is_same_name` accepts.
    pub(crate) async fn enlist(
        &self,
        id: &RunId,
        name: &str,
        job: &Job,
        is_same_name: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let start = Start { name: name.into(), ..job.start()? };
        self.work(job, &start, &start.limits)?;
        let claim = loop {
            let stored = self.store().read(id, 0, Some(&Scope::default())).await?;
            if let Some(stored) = Progress::of(&stored).start {
                let name = if is_same_name(&stored.name) { &stored.name } else { name };
                // The defaults may have changed since, with the workflow.
                let mut inputs = stored.inputs.clone();
                inputs.extend(start.inputs.into_iter().filter(|it| job.inputs.contains_key(&it.0)));
                let wanted = Start { name: name.into(), inputs, ..start };
                return difference(&stored, &wanted).map_or(Ok(()), |difference| {
                    Err(Error::conflict(format!(
                        "this idempotency key already began run {id}, {difference}. Give this \
                         request a key of its own"
                    )))
                });
            }
            match self.store().claim(id).await? {
                Some(claim) if claim.entries.is_empty() => break claim,
                _ => tokio::time::sleep(LOOK_EVERY).await,
            }
        };
        if let Some(workflow) = job.workflow() {
            self.store_workflow(workflow).await?;
        }
        let journal = Journal::new(id.clone(), self.store().clone(), claim, None);
        journal.append(&Scope::default(), vec![Record::RunStarted(Arc::new(start))]);
        if let Some(listing) = journal.progress(|progress| Listing::of(id, progress)) {
            let listing = Listing { status: Status::Pending, ..listing };
            tokio::try_join!(listing.save(&**self.keyed()), journal.sync())?;
        }
        journal.release().await
    }

    /// Sets a stored run going, unless it has finished. It need not be read from the store if it
    /// began with one of the `loaded` workflows. A run that cannot be set going is failed.
    pub(crate) async fn take_up(
        &self,
        id: &RunId,
        loaded: &[Workflow],
        history: Vec<Message>,
    ) -> Result<Run> {
        let claim = self.claim(id).await?;
        let progress = Progress::of(&claim.entries);
        if progress.ending.as_ref().is_some_and(|ending| ending.status.is_finished()) {
            return self.stored(id.clone(), claim, progress).await;
        }
        let job = Job::resume(id.as_str()).history(history);
        match Box::pin(self.go_on(id, claim, progress, job, loaded)).await {
            Err(error) if error.kind() == ErrorKind::Invalid => {
                self.end_claimed(id.clone(), self.claim(id).await?, Ending::failed(error)).await?;
                Ok(Run::new(self.clone(), id.clone(), None))
            }
            other => other,
        }
    }

    pub(crate) async fn survey(&self, id: &RunId) -> Result<Survey> {
        let is_claimed = self.store().is_claimed(id).await?;
        let mut progress = Progress::of(&self.entries(id).await?);
        let asked = progress.pending.len();
        for pending in Vec::from_iter(progress.pending.keys().cloned()) {
            if inbox::decision(&**self.keyed(), &pending).await?.is_some() {
                progress.pending.shift_remove(&pending);
            }
        }
        let (Some(start), Some(listing)) = (progress.start.clone(), Listing::of(id, &progress))
        else {
            return Err(Error::storage(format!("run {id} has lost its first record")));
        };
        let has_news = progress.pending.len() < asked;
        Ok(Survey { start, listing, has_news, progress, is_claimed })
    }

    async fn go_on(
        &self,
        id: &RunId,
        claim: Claim,
        progress: Progress,
        mut job: Job,
        loaded: &[Workflow],
    ) -> Result<Run> {
        let start = progress.start.map_or_else(|| job.start().map(Arc::new), Ok)?;
        if let Some(workflow) = loaded.iter().find(|workflow| workflow.began(&start)).cloned() {
            job.subject = match start.turn.clone() {
                Some(turn) => {
                    Subject::Ask { workflow, agent: turn.agent, prompt: turn.prompt.to_string() }
                }
                None => Subject::Steps(workflow),
            };
        }
        self.recall(&mut job, id, &start).await?;
        let work = self.work(&job, &start, &progress.limits)?;
        let first_record = Record::RunResumed { limits: progress.limits };
        let cleared = Cleared { start, work, first_record };
        self.set_going(id.clone(), claim, cleared, job, Audience::Live).await
    }
}

impl Workflow {
    /// Whether a run began with this very file, unchanged.
    pub(crate) fn began(&self, start: &Start) -> bool {
        matches!(&start.origin, Origin::Workflow(digest) if *digest == self.snapshot().1)
    }
}

impl Survey {
    pub fn status(&self) -> Status {
        let unfinished = if self.is_claimed { Status::Running } else { Status::Interrupted };
        self.progress.ending.as_ref().map_or(unfinished, |ending| ending.status)
    }

    pub fn iteration_cap(&self) -> u64 {
        self.progress.limits.iteration_cap(self.progress.items)
    }

    /// Shows the run as running, because it is about to be, unless it has finished.
    pub fn about_to_run(mut self) -> Self {
        self.progress.ending.take_if(|ending| !ending.status.is_finished());
        Self { is_claimed: true, ..self }
    }

    pub fn into_outcome(mut self) -> Outcome {
        let status = self.status();
        if !self.is_claimed {
            self.progress.charge_holds();
        }
        Outcome::new(self.listing.id, self.progress, status, Vec::new())
    }
}

impl Run {
    /// `None` if the run had already ended. Later calls of `events` read only the journal, and
    /// the run keeps no news while nobody follows it.
    pub(crate) fn tap(&mut self, store: Arc<dyn Store>) -> Option<Tap> {
        let live = self.live.as_mut()?;
        live.news = None;
        Some(Tap { store, journal: live.journal.0.clone(), began_at: live.journal.1 })
    }

    /// Stops the run so that it can be resumed, even after the handle is gone.
    pub(crate) fn interrupter(&self) -> impl FnOnce() + use<> {
        let control = self.live.as_ref().map(|live| live.control.clone());
        move || control.into_iter().for_each(|it| it.halt(Ending::new(Status::Interrupted)))
    }
}

impl Tap {
    /// The number of the entry with which this process took the run up.
    pub fn began_at(&self) -> u64 {
        self.began_at
    }

    /// The events after entry number `after`, until the run stops. `None` if it has stopped.
    pub fn events(&self, after: u64) -> Option<Events> {
        let journal = self.journal.upgrade()?;
        let (missed, news) = journal.subscribe()?;
        Some(Events::joining(self.store.clone(), journal.run().clone(), after, missed, Some(news)))
    }
}
