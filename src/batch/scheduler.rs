//! Keeping a batch's rows in flight. Only those are in memory.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{task::JoinSet, time::MissedTickBehavior};

use super::{
    batch_run::BatchRun,
    deferred::{self, Answers, News},
    duplicates,
    plan::{Plan, row_name},
    record::{RowStates, abandon},
    row_table::Entry,
    runner::Runner,
    state::{RowRun, RowState},
};
use crate::{
    engine::{Dispatcher, RunRequest, Slot, Slots, Wakeups},
    services::deferred::Stored,
    store::inbox,
    types::{Error, Result, Reuse, RunId, Status, StopCause},
};

const PUBLISH_EVERY: Duration = Duration::from_millis(250);

pub struct Scheduler<'a> {
    batch_run: &'a mut BatchRun,
    dispatcher: Dispatcher,
    /// A row keeps its slot until its result has been written, which bounds the memory.
    in_flight: JoinSet<(Entry, RowState, Result<()>, Slot)>,
    /// The number of the last row that was looked at to be run.
    passed: u64,
    /// `None` until a row waits. Those that waited before this start are all run again anyway.
    wakeups: Option<Wakeups>,
    /// The names of the waiting rows that can go on, by their numbers.
    woken: BTreeMap<u64, String>,
    /// Likewise, the rows whose timers the batch is to sleep through.
    asleep: BTreeMap<u64, String>,
    /// A row has been woken from a timer, so the next slot is for one that this start has not passed.
    is_turn_of_new_row: bool,
    /// Whether the wake index may list a row that is not in `woken`.
    is_wake_due: bool,
    /// Whether the index listed a row that was in flight, and that may yet stop as waiting.
    has_skipped_a_wake: bool,
    /// Why no more rows may start.
    halt: Option<Result<Status>>,
    /// A shared budget has stopped a row, which stops no other.
    is_short: bool,
    /// For a batch with an outbox.
    answers: Option<Answers>,
}

/// What one row needs on its way.
struct RowTask {
    plan: Arc<Plan>,
    states: RowStates,
    runner: Arc<dyn Runner>,
    dispatcher: Dispatcher,
    deferred: Option<Stored>,
    entry: Entry,
}

impl<'a> Scheduler<'a> {
    pub fn new(batch_run: &'a mut BatchRun) -> Self {
        let BatchRun { plan, runner, stop, .. } = &*batch_run;
        let row_bytes = plan.batch.rows.metadata().map_or(0, |file| file.len()) / plan.rows.max(1);
        let slots = Slots::new(runner.window(plan.batch.concurrency, row_bytes));
        let dispatcher = Dispatcher::new(runner.journals().engine().clone(), slots, stop);
        Self {
            batch_run,
            // Someone may have resumed a row by itself.
            dispatcher: dispatcher.waiting_for_owners(),
            in_flight: JoinSet::new(),
            passed: 0,
            wakeups: None,
            woken: BTreeMap::new(),
            asleep: BTreeMap::new(),
            is_turn_of_new_row: false,
            is_wake_due: false,
            has_skipped_a_wake: false,
            halt: None,
            is_short: false,
            answers: None,
        }
    }

    /// Runs every row that is due, and says what stopped that early, if anything did.
    pub async fn run(mut self) -> Result<Option<Status>> {
        if let Err(error) = self.schedule().await {
            self.dispatcher.interrupt();
            while let Some(Ok((entry, state, ..))) = self.in_flight.join_next().await {
                self.batch_run.plan.row_table.set_state(entry.number, &state)?;
            }
            return Err(error);
        }
        let left = self.answers.map(|answers| answers.what_is_left()).transpose()?.flatten();
        Ok(self.halt.transpose()?.or(left).or(self.is_short.then_some(Status::Exhausted)))
    }

    async fn schedule(&mut self) -> Result<()> {
        if let Some(outbox) = self.batch_run.outbox.clone() {
            self.answers = Some(Answers::open(outbox, &self.batch_run.plan).await?);
        }
        let mut ticks = tokio::time::interval(PUBLISH_EVERY);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut published = self.batch_run.record.summary.all;
        loop {
            self.fill()?;
            // A watch may lag, so the index is always read before the batch ends.
            let is_wake_due = self.is_wake_due || self.in_flight.is_empty();
            if is_wake_due && self.woken.is_empty() && self.halt.is_none() {
                self.wake_rows().await?;
                self.fill()?;
            }
            if self.answers.is_some() {
                Box::pin(self.take_answers()).await?;
            }
            let is_idle = self.in_flight.is_empty();
            let is_over =
                self.asleep.is_empty() && self.answers.as_ref().is_none_or(Answers::are_over);
            if is_idle && (is_over || self.halt.is_some()) {
                return Ok(());
            }
            let news = async {
                match self.answers.as_mut().filter(|_| self.halt.is_none()) {
                    Some(answers) => answers.news().await,
                    None => std::future::pending().await,
                }
            };
            let woken = async {
                match &mut self.wakeups {
                    Some(wakeups) => wakeups.changed().await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                _ = ticks.tick(), if published != self.batch_run.record.summary.all => {
                    published = self.batch_run.record.summary.all;
                    self.batch_run.publish().await?;
                }
                () = self.dispatcher.interrupted().cancelled(), if is_idle => {}
                // Before the rows, of which one is nearly always ready.
                news = news => match news {
                    Ok(News::Progress) => {}
                    Ok(News::Note(note)) => self.batch_run.note(note).await?,
                    Ok(News::AskedToStop) => self.dispatcher.interrupt(),
                    Err(error) => self.halt = Some(Err(error)),
                },
                Some(stopped) = self.in_flight.join_next() => {
                    let (entry, state, result, _slot) = stopped.map_err(Error::failed)?;
                    self.record_result(&entry, state, result).await?;
                }
                () = woken => self.is_wake_due = true,
            }
        }
    }

    /// Wakes rows whose answers have come until the slots are full. Once no row can go on, what
    /// they have deferred is sent.
    async fn take_answers(&mut self) -> Result<()> {
        while self.halt.is_none()
            && self.woken.is_empty()
            && let Some(answers) = &mut self.answers
        {
            let is_idle = self.in_flight.is_empty();
            match answers.next_rows(self.batch_run, self.passed).await? {
                Some(rows) => self.woken.extend(rows),
                None if is_idle && answers.retry_held_up() => {}
                None if is_idle => return answers.send().await,
                None => break,
            }
            self.fill()?;
        }
        Ok(())
    }

    fn fill(&mut self) -> Result<()> {
        while self.halt.is_none()
            && let Some(slot) = self.dispatcher.slots().try_acquire()
            && let Some(entry) = self.next_row()?
        {
            self.launch(entry, slot)?;
        }
        Ok(())
    }

    /// A woken row, or else the next one that is due. Rows that slept take turns with those, or a
    /// few that poll would keep every slot.
    fn next_row(&mut self) -> Result<Option<Entry>> {
        let plan = &self.batch_run.plan;
        loop {
            if self.dispatcher.interrupted().is_cancelled()
                || self.batch_run.runtime.engine().is_draining()
            {
                self.halt = Some(Ok(Status::Interrupted));
                return Ok(None);
            }
            if !self.is_turn_of_new_row
                && let Some((number, name)) = self.woken.pop_first()
            {
                self.asleep.remove(&number);
                let entry = plan.row_table.named(&name)?;
                let state = entry.as_ref().and_then(|entry| entry.state.as_ref());
                self.is_turn_of_new_row = state.is_some_and(|state| state.is_asleep);
                return Ok(entry);
            }
            if let Some(answers) = &mut self.answers
                && let Some(entry) = answers.next_held_up()?
            {
                return Ok(Some(entry));
            }
            if self.passed >= plan.last()
                || self.answers.as_ref().is_some_and(Answers::fill_the_cap)
            {
                if std::mem::take(&mut self.is_turn_of_new_row) {
                    continue;
                }
                return Ok(None);
            }
            let next = plan.row_table.next_incomplete(self.passed)?;
            let next = next.filter(|entry| entry.number <= plan.last());
            self.passed = next.as_ref().map_or(plan.last(), |entry| entry.number);
            if let Some(entry) = next.filter(|it| plan.is_due(it) && !deferred::must_wait(plan, it))
            {
                self.is_turn_of_new_row = false;
                return Ok(Some(entry));
            }
        }
    }

    fn launch(&mut self, mut entry: Entry, slot: Slot) -> Result<()> {
        // A woken row may have come up in its turn as a new one.
        self.woken.remove(&entry.number);
        let BatchRun { plan, record, runtime, runner, .. } = &*self.batch_run;
        let assigned = plan.assign(&entry, record);
        let state = match (&assigned, &entry.state) {
            (Err(flaw), _) => RowState::unreadable(flaw.clone()),
            (Ok((run, _)), Some(state)) if state.run.as_ref() == Some(run) => {
                state.clone().with_status(Status::Running)
            }
            (Ok((run, _)), _) => RowState::begun(run.clone()),
        };
        let state = plan.annotate(&entry, state);
        let (plan, states, runner) = (plan.clone(), record.rows(runtime.engine()), runner.clone());
        self.restate(&entry, &state)?;
        let earlier = entry.state.replace(state.clone());
        let deferred = self.answers.as_ref().map(|it| it.launching(entry.number)).transpose()?;
        let task =
            RowTask { plan, states, runner, dispatcher: self.dispatcher.clone(), deferred, entry };
        self.in_flight.spawn(async move {
            let mut state = state;
            let had_begun =
                earlier.as_ref().is_some_and(|it| it.run == state.run && it.has_begun());
            let result = task.run(&mut state, earlier, assigned.ok()).await;
            if state.status == Status::Running {
                state.status = if had_begun { Status::Interrupted } else { Status::Pending };
            }
            (task.entry, state, result, slot)
        });
        Ok(())
    }

    async fn record_result(
        &mut self,
        entry: &Entry,
        state: RowState,
        result: Result<()>,
    ) -> Result<()> {
        self.restate(entry, &state)?;
        result?;
        let is_held_up =
            self.answers.as_mut().map(|it| it.stopped(entry.number, &state)).transpose()?;
        let is_held_up = is_held_up == Some(true);
        let error = || state.error.as_deref().unwrap_or_default();
        match state.stop_cause {
            // An interrupted row may still show what stopped it the time before.
            _ if self.dispatcher.interrupted().is_cancelled() => {
                self.halt = Some(Ok(Status::Interrupted))
            }
            Some(StopCause::NoCredit | StopCause::Storage) => {
                self.halt = Some(Err(Error::failed(error())));
            }
            _ if is_held_up => {}
            Some(StopCause::SharedBudget) => self.is_short = true,
            Some(StopCause::SharedCap) => drop(self.halt.get_or_insert(Ok(Status::Exhausted))),
            None if state.status == Status::Interrupted
                && self.batch_run.runtime.engine().is_draining() =>
            {
                self.halt = Some(Ok(Status::Interrupted))
            }
            // The runtime is shutting down.
            None if state.status == Status::Interrupted => self.dispatcher.interrupt(),
            None => {}
        }
        if state.status == Status::Waiting && !state.awaits_only_answers() {
            if state.is_asleep && self.batch_run.plan.batch.sleeps {
                self.asleep.insert(entry.number, entry.name.clone());
            }
            self.is_wake_due |= self.has_skipped_a_wake || self.wakeups.is_none();
            let engine = self.batch_run.runner.journals().engine();
            self.wakeups.get_or_insert_with(|| Wakeups::new(engine));
        }
        // Otherwise each of its turns would add a line.
        let has_line = !is_held_up && !state.awaits_only_answers();
        let BatchRun { output, plan, record, .. } = &mut *self.batch_run;
        if has_line {
            output.append(plan, entry, &state).await?;
        }
        if !plan.batch.dedupes {
            return Ok(());
        }
        for duplicate in plan.row_table.duplicates_of(entry.number) {
            let duplicate = duplicate?;
            let copy = duplicates::copy(plan, &state, &duplicate);
            record.summary.restate(duplicate.state.as_ref(), &copy);
            plan.amend(&duplicate, &copy)?;
            if has_line {
                output.append(plan, &duplicate, &copy).await?;
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }

    fn restate(&mut self, entry: &Entry, state: &RowState) -> Result<()> {
        self.batch_run.record.summary.restate(entry.state.as_ref(), state);
        self.batch_run.plan.row_table.set_state(entry.number, state)
    }

    /// Queues the waiting rows that this start has passed, and that the wake index lists.
    async fn wake_rows(&mut self) -> Result<()> {
        let BatchRun { plan, record, .. } = &*self.batch_run;
        let Some(wakeups) = &mut self.wakeups else { return Ok(()) };
        (self.is_wake_due, self.has_skipped_a_wake) = (false, false);
        for (run, ended) in wakeups.due().await? {
            let Some(name) = row_name(&record.id, run.as_str()) else { continue };
            let entry = plan.row_table.named(name)?.filter(|entry| entry.number <= self.passed);
            let Some(Entry { number, name, state: Some(state), .. }) = entry else { continue };
            self.has_skipped_a_wake |= state.status == Status::Running;
            // Checked, so that an entry which the run no longer waits for cannot wake it for ever.
            if state.status == Status::Waiting && ended.iter().any(|id| state.pending.contains(id))
            {
                self.woken.insert(number, name);
            }
        }
        if self.woken.is_empty() && self.in_flight.is_empty() {
            self.wake_released_rows().await?;
        }
        Ok(())
    }

    /// Queues the sleeping rows that someone else has cancelled or resumed, up to the first that
    /// still waits. That one is reason enough to sleep.
    async fn wake_released_rows(&mut self) -> Result<()> {
        let BatchRun { plan, runner, .. } = &*self.batch_run;
        let kv = &**runner.journals().engine().kv();
        while let Some((&number, name)) = self.asleep.first_key_value() {
            let state = plan.row_table.named(name)?.and_then(|entry| entry.state);
            if let Some(RowState { run: Some(run), pending, .. }) = state
                && inbox::are_posted(kv, &RunId::parse(&run.id)?, &pending).await?
            {
                break;
            }
            self.woken.extend(self.asleep.remove_entry(&number));
        }
        Ok(())
    }
}

impl RowTask {
    async fn run(
        &self,
        state: &mut RowState,
        earlier: Option<RowState>,
        mut assigned: Option<(RowRun, RunRequest)>,
    ) -> Result<()> {
        if earlier.as_ref().is_none_or(|earlier| earlier.run != state.run) {
            if let Some(((run, request), replaced)) = assigned.as_mut().zip(earlier.as_ref())
                && let Some(started) = Box::pin(self.last_started_run(replaced)).await?
            {
                run.reuses = Some(started.as_str().into());
                request.reuse = Some(Reuse { run: started, from: Vec::new() });
                state.run = Some(run.clone());
            }
            self.states.save(&self.entry.name, state).await?;
            if let Some(replaced) = &earlier {
                abandon(self.runner.journals().engine(), replaced).await?;
            }
        }
        let Some((run, request)) = assigned else { return Ok(()) };
        let Some(outcome) = self.runner.run(request, &self.dispatcher).await? else {
            return Ok(());
        };
        *state = self.plan.annotate(&self.entry, RowState::after(run, &outcome));
        let saved = self.states.save(&self.entry.name, state);
        match self.deferred.as_ref().zip(earlier.as_ref()) {
            Some((stored, earlier)) => {
                let removed = Box::pin(deferred::remove_closed(stored, earlier, state));
                tokio::try_join!(biased; saved, removed).map(drop)
            }
            None => saved.await,
        }
    }

    /// The run that has the effects of a row that has not completed. Its status cannot tell, since
    /// a worker also reports a run that it could not start as failed or interrupted.
    async fn last_started_run(&self, state: &RowState) -> Result<Option<RunId>> {
        let Some(run) = state.run.as_ref().filter(|_| !state.has_completed()) else {
            return Ok(None);
        };
        let id = RunId::parse(&run.id)?;
        if self.runner.journals().engine().has_started(&id).await? {
            return Ok(Some(id));
        }
        run.reuses.as_deref().map(RunId::parse).transpose()
    }
}
