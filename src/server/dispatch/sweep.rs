//! Finding the runs that can go on: after a restart, or after a decision made anywhere.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::{Dispatcher, Ticket, tickets};
use crate::{
    runtime::queued::Survey,
    store::inbox,
    types::{Decision, ErrorKind, Pending, Result, RunId, Status},
};

const SWEEP_EVERY: Duration = Duration::from_millis(400);
/// However many runs wait, sweeping takes no more than about one part in this many of the time.
const REST_FACTOR: u32 = 20;

impl Dispatcher {
    /// Records a decision, and wakes the runs that it settles.
    pub async fn decide(&self, id: &str, decision: Decision) -> Result<Vec<Pending>> {
        let settled = self.0.runtime.decide(id, decision).await?;
        for pending in &settled {
            let survey = self.0.runtime.survey(&pending.run_id).await?;
            if let Some(ticket) = self.ticket_for(&survey).await? {
                tickets::add(&**self.0.runtime.keyed(), &ticket, &[]).await?;
                self.review(ticket).await?;
            }
        }
        Ok(settled)
    }

    /// Whether this server takes the run up after a decision made through it.
    pub async fn looks_after(&self, survey: &Survey) -> Result<bool> {
        Ok(self.ticket_for(survey).await?.is_some())
    }

    pub(super) async fn recover(&self) -> Result<()> {
        for ticket in self.own_tickets().await? {
            self.review_or_warn(ticket).await;
        }
        Ok(())
    }

    pub(super) async fn keep_sweeping(self) {
        let mut rest = SWEEP_EVERY;
        while self.0.closing.run_until_cancelled(tokio::time::sleep(rest)).await.is_some() {
            let began = Instant::now();
            if let Err(error) = self.sweep().await {
                tracing::warn!(%error, "cannot look for runs to take up");
            }
            rest = SWEEP_EVERY.max(began.elapsed() * REST_FACTOR);
        }
    }

    async fn sweep(&self) -> Result<()> {
        let mut idle = self.own_tickets().await?;
        idle.retain(|ticket| !self.holds(&ticket.run));
        if idle.is_empty() {
            return Ok(());
        }
        let mut has_news = HashMap::<RunId, bool>::new();
        for (pending, decided) in inbox::posted(&**self.0.runtime.keyed()).await? {
            *has_news.entry(pending.run_id).or_default() |= decided.is_some();
        }
        for ticket in idle.into_iter().filter(|it| has_news.get(&it.run) != Some(&false)) {
            self.review_or_warn(ticket).await;
        }
        Ok(())
    }

    async fn own_tickets(&self) -> Result<Vec<Ticket>> {
        let mut tickets = tickets::all(&**self.0.runtime.keyed()).await?;
        tickets.retain(|ticket| self.is_own(ticket));
        Ok(tickets)
    }

    fn is_own(&self, ticket: &Ticket) -> bool {
        self.0.catalog.workflows().any(|workflow| workflow.name() == ticket.workflow)
    }

    /// Its ticket, or a new one for a waiting run that the command began with a file served here.
    /// A batch's row is left to its batch, which has the cap that it shares.
    async fn ticket_for(&self, survey: &Survey) -> Result<Option<Ticket>> {
        let (id, start) = (&survey.listing.id, &survey.start);
        if let Some(ticket) = tickets::find(&**self.0.runtime.keyed(), id).await? {
            return Ok(self.is_own(&ticket).then_some(ticket));
        }
        let is_free = start.group.is_none() && survey.status() == Status::Waiting;
        let origin = self.0.catalog.origin_of(start).filter(|_| is_free);
        Ok(origin.map(|workflow| Ticket::new(id.clone(), workflow.name(), start.session.clone())))
    }

    /// One damaged run must not keep the others from going on.
    async fn review_or_warn(&self, ticket: Ticket) {
        let id = ticket.run.clone();
        if let Err(error) = self.review(ticket).await {
            tracing::warn!(run_id = %id, %error, "cannot take up the run");
        }
    }

    /// Puts the run in the line if it can go on, and forgets it if it is over.
    async fn review(&self, ticket: Ticket) -> Result<()> {
        let runtime = &self.0.runtime;
        let standing = match runtime.survey(&ticket.run).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            found => found.map(|survey| Some((survey.status(), survey.has_news)))?,
        };
        match standing {
            Some((Status::Interrupted, _) | (Status::Waiting, true)) => self.hold(ticket, None),
            Some((status, _)) if !status.is_finished() => {}
            _ => tickets::remove(&**runtime.keyed(), &ticket.run).await?,
        }
        Ok(())
    }
}
