//! Keeping a batch's rows in flight. Only those are in memory.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::MissedTickBehavior};
use tokio_util::sync::CancellationToken;

use super::{
    record::{RowStates, abandon},
    roster::Entry,
    runner::Runner,
    session::Session,
    state::{RowRun, RowState},
};
use crate::{
    runtime::Job,
    store::inbox,
    types::{Error, Obstacle, Result, Status},
};

const PUBLISH_EVERY: Duration = Duration::from_millis(250);
/// How many waiting rows are checked for decisions each time. All are, before the batch ends.
const WAITING_ROWS_PER_LOOK: usize = 32;

pub struct Feed<'a> {
    session: &'a mut Session,
    flying: JoinSet<(Entry, RowState, Result<()>)>,
    /// How many rows may be in flight.
    window: usize,
    /// The last row that was looked at to be run, and the last for decisions.
    passed: u64,
    asked: u64,
    decided: VecDeque<Entry>,
    /// Why no more rows may start.
    halt: Option<Result<Status>>,
    /// Interrupts the rows in flight.
    stop_rows: CancellationToken,
}

/// What one row needs on its way.
struct Flight {
    states: RowStates,
    runner: Arc<dyn Runner>,
    stop: CancellationToken,
    entry: Entry,
}

impl<'a> Feed<'a> {
    pub fn new(session: &'a mut Session) -> Self {
        let stop_rows = session.stop.child_token();
        let (flying, passed, asked, decided, halt) = Default::default();
        let (batch, rows) = (&session.plan.batch, session.plan.rows.max(1));
        let row_bytes = batch.rows.metadata().map_or(0, |file| file.len()) / rows;
        let window = session.runner.window(batch.concurrency, row_bytes);
        Self { session, flying, window, passed, asked, decided, halt, stop_rows }
    }

    /// Runs every row that is due, and says what stopped that early, if anything did.
    pub async fn run(mut self) -> Result<Option<Status>> {
        // A caller that drops this future has no other way to stop the rows.
        let _guard = self.stop_rows.clone().drop_guard();
        if let Err(error) = self.feed().await {
            self.stop_rows.cancel();
            while let Some(Ok((entry, state, _))) = self.flying.join_next().await {
                self.session.plan.roster.set_state(entry.number, &state)?;
            }
            return Err(error);
        }
        self.halt.transpose()
    }

    async fn feed(&mut self) -> Result<()> {
        let mut ticks = tokio::time::interval(PUBLISH_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut published = self.session.record.summary.all;
        loop {
            self.fill()?;
            if self.flying.is_empty() && self.halt.is_none() {
                self.asked = 0;
                self.look_for_decisions(usize::MAX).await?;
                self.fill()?;
            }
            tokio::select! {
                landed = self.flying.join_next() => match landed {
                    Some(landed) => {
                        let (entry, state, result) = landed.map_err(Error::failed)?;
                        self.land(&entry, state, result).await?;
                    }
                    None => return Ok(()),
                },
                _ = ticks.tick() => {
                    let now = self.session.record.summary.all;
                    if std::mem::replace(&mut published, now) != now {
                        self.session.publish().await?;
                    }
                    if self.decided.is_empty() {
                        self.look_for_decisions(WAITING_ROWS_PER_LOOK).await?;
                    }
                }
            }
        }
    }

    fn fill(&mut self) -> Result<()> {
        let plan = self.session.plan.clone();
        while self.halt.is_none() && self.flying.len() < self.window {
            if self.stop_rows.is_cancelled() {
                self.halt = Some(Ok(Status::Interrupted));
            } else if let Some(entry) = self.decided.pop_front() {
                self.launch(entry)?;
            } else if self.passed >= plan.last() {
                break;
            } else {
                let next = plan.roster.next_incomplete(self.passed)?;
                let next = next.filter(|entry| entry.number <= plan.last());
                self.passed = next.as_ref().map_or(plan.last(), |entry| entry.number);
                next.filter(|entry| plan.is_due(entry)).map_or(Ok(()), |it| self.launch(it))?;
            }
        }
        Ok(())
    }

    fn launch(&mut self, mut entry: Entry) -> Result<()> {
        let Session { plan, record, runtime, runner, .. } = &*self.session;
        let assigned = plan.assign(&entry, record);
        let state = match (&assigned, &entry.state) {
            (Err(flaw), _) => RowState::unreadable(flaw.clone()),
            (Ok((run, _)), Some(state)) if state.run.as_ref() == Some(run) => {
                state.clone().with_status(Status::Running)
            }
            (Ok((run, _)), _) => RowState::begun(run.clone()),
        };
        let (states, runner) = (record.rows(runtime), runner.clone());
        self.restate(&entry, &state)?;
        let earlier = entry.state.replace(state.clone());
        let flight = Flight { states, runner, stop: self.stop_rows.clone(), entry };
        self.flying.spawn(async move {
            let mut state = state;
            let had_begun =
                earlier.as_ref().is_some_and(|it| it.run == state.run && it.has_begun());
            let result = flight.fly(&mut state, earlier, assigned.ok()).await;
            if state.status == Status::Running {
                state.status = if had_begun { Status::Interrupted } else { Status::Pending };
            }
            (flight.entry, state, result)
        });
        Ok(())
    }

    async fn land(&mut self, entry: &Entry, state: RowState, result: Result<()>) -> Result<()> {
        self.restate(entry, &state)?;
        result?;
        let error = || state.error.as_deref().unwrap_or_default();
        match state.obstacle {
            // An interrupted row may still show what stopped it the time before.
            _ if self.stop_rows.is_cancelled() => self.halt = Some(Ok(Status::Interrupted)),
            Some(Obstacle::NoCredit | Obstacle::Storage) => {
                self.halt = Some(Err(Error::failed(error())));
            }
            Some(Obstacle::SharedCap) => drop(self.halt.get_or_insert(Ok(Status::Exhausted))),
            // The runtime is shutting down.
            None if state.status == Status::Interrupted => self.stop_rows.cancel(),
            None => {}
        }
        let Session { output, plan, .. } = &mut *self.session;
        output.append(plan, entry, &state).await
    }

    fn restate(&mut self, entry: &Entry, state: &RowState) -> Result<()> {
        self.session.record.summary.restate(entry.state.as_ref(), state);
        self.session.plan.roster.set_state(entry.number, state)
    }

    /// Goes on through the waiting rows that this start has passed, and queues those with news.
    async fn look_for_decisions(&mut self, most: usize) -> Result<()> {
        let Session { plan, runner, .. } = &*self.session;
        for _ in 0..most {
            if self.decided.len() >= plan.batch.concurrency || self.stop_rows.is_cancelled() {
                break;
            }
            let next = plan.roster.next_waiting(self.asked)?;
            let Some(entry) = next.filter(|entry| entry.number <= self.passed) else {
                self.asked = 0;
                break;
            };
            self.asked = entry.number;
            for id in entry.state.iter().flat_map(|state| &state.pending) {
                if inbox::decision(&**runner.journals().keyed(), id).await?.is_some() {
                    self.decided.push_back(entry.clone());
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Flight {
    async fn fly(
        &self,
        state: &mut RowState,
        earlier: Option<RowState>,
        assigned: Option<(RowRun, Job)>,
    ) -> Result<()> {
        if earlier.as_ref().is_none_or(|earlier| earlier.run != state.run) {
            self.states.save(&self.entry.name, state).await?;
            if let Some(replaced) = &earlier {
                abandon(self.runner.journals(), replaced).await?;
            }
        }
        let Some((run, job)) = assigned else { return Ok(()) };
        let Some(outcome) = self.runner.run(job, self.stop.clone()).await? else { return Ok(()) };
        *state = RowState::after(run, &outcome);
        self.states.save(&self.entry.name, state).await
    }
}
