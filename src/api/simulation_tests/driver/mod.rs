//! Takes a case to its end as an operator would: starts processes, has the person decide, raises a
//! cap that is spent, and resumes.
//!
//! Each process has a Tokio runtime of its own, which is dropped only after its store is dead. So
//! no destructor writes anything.

mod review;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;

use super::{
    context::NAMED_MODELS,
    generator::{Cap, Case, Work, one_in},
    hooks,
    merges::{self, Inspector},
    nemesis::{Event, Nemesis},
    person, steering,
    world::{FILLER, World},
};
use crate::{
    Job, Result, Runtime, Status,
    journal::{RunFilter, RunState, list_runs},
    services::control::Control,
    store::{Memory, Store, WriteFault},
    system::System,
    types::{Ending, Entry, PendingKind, RunId, StopCause},
};

const MOST_STARTS: u32 = 150;
/// A run may sleep for as long as the clock has been moved back.
const LONGEST_START: Duration = Duration::from_secs(20 * 86_400);
/// After a run has stopped. It lets stray work show itself, and outages pass.
const REST: Duration = Duration::from_secs(10);

/// One case, taken to its end.
pub struct Trial {
    pub world: World,
    pub turns: Vec<Turn>,
    pub disk: Memory,
    pub shares_cap: bool,
}

/// A job or a batch.
#[derive(Default)]
pub struct Turn {
    pub cap: Option<Cap>,
    /// As they were last read, since a run may be pruned later.
    pub journals: BTreeMap<RunId, Vec<Entry>>,
    /// How much filler each of them takes up in the store.
    pub stored: BTreeMap<RunId, usize>,
    /// The outputs in a batch's file, once it has completed.
    pub rows: Option<Vec<String>>,
}

/// How a job or a batch stopped.
struct Stop {
    status: Status,
    error: String,
    is_storage: bool,
    is_of_a_shared_budget: bool,
    has_pending: bool,
    has_timer: bool,
}

impl Trial {
    pub fn trace(&self) -> String {
        let entries = self
            .turns
            .iter()
            .flat_map(|turn| turn.journals.values())
            .flatten()
            .filter(|it| it.seq > 1);
        let line = |it: &Entry| {
            let records = serde_json::to_string(&it.records).unwrap();
            format!("{} {} {} {records:.400}", it.seq, it.at, it.scope)
        };
        let lines = self.world.log().trace.clone().into_iter().chain(entries.map(line));
        Vec::from_iter(lines).join("\n")
    }
}

pub fn run(case: &Case, nemesis: Nemesis, seed: u64) -> Trial {
    crate::tool::BLOCKS_IN_PLACE.set(true);
    if let Work::Merges(_) = case.work {
        // An earlier seed of this case may have left them.
        let _ = ["work", "home/copies"].map(|it| std::fs::remove_dir_all(case.path(it)));
        merges::prepare(&case.path("work"));
    }
    let mut driver = Driver {
        case,
        world: World::new(nemesis, seed),
        disk: Memory::new(),
        rng: Rng::with_seed(seed),
        turns: vec![Turn { cap: case.cap, ..Turn::default() }],
        starts: 0,
        kills: 0,
        asked: Asked::default(),
        failures: BTreeSet::new(),
        has_failed_rows: false,
        inspector: Inspector::default(),
        is_over: false,
    };
    while !driver.is_over {
        driver.process();
    }
    if driver.asked.edit {
        case.files.restore();
    }
    Trial {
        world: driver.world,
        turns: driver.turns,
        disk: driver.disk,
        shares_cap: case.shares_cap,
    }
}

struct Driver<'a> {
    case: &'a Case,
    world: World,
    /// A process that only reads, and is never killed.
    disk: Memory,
    rng: Rng,
    turns: Vec<Turn>,
    starts: u32,
    kills: u32,
    asked: Asked,
    /// What a function has failed with, under each cap. Nothing may fail it twice.
    failures: BTreeSet<String>,
    has_failed_rows: bool,
    inspector: Inspector,
    is_over: bool,
}

/// What the nemesis has asked for.
#[derive(Default)]
struct Asked {
    /// In this start.
    stop: bool,
    decision: bool,
    /// In this trial.
    cancel: bool,
    edit: bool,
    clock_move: bool,
}

#[derive(PartialEq)]
enum Next {
    SameProcess,
    NewProcess,
}

impl Driver<'_> {
    fn process(&mut self) {
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        let tokio = tokio.enable_time().start_paused(true).build().unwrap();
        let store = self.store();
        tokio.block_on(async {
            self.world.log().begin_process();
            tokio::select! {
                biased;
                () = store.killed() => self.kills += 1,
                () = self.operate(&store) => {}
            }
            self.world.log().end_process();
            store.kill();
        });
    }

    fn store(&mut self) -> Memory {
        let (store, world, mut rng) = (self.disk.process(), self.world.clone(), self.rng.fork());
        store.on_kill(move |_, unsynced| rng.usize(..=unsynced));
        store.on_call(world.log().nemesis.store_delays());
        store.on_write(move |write| {
            let log = &mut *world.log();
            let fault = log.nemesis.write_fault()?;
            log.note(format_args!("write {write}: {fault:?}"));
            if fault == WriteFault::Fail {
                log.is_store_broken = true;
                log.cut();
            } else {
                log.end_process();
            }
            Some(fault)
        });
        store
    }

    async fn operate(&mut self, store: &Memory) {
        let (world, clock) = (self.world.clone(), self.world.clone());
        let clock = move || clock.log().wall_clock();
        let system = System::simulated(self.rng.u64(..), clock, Some(Arc::new(world.clone())));
        let builder =
            Runtime::builder().home(self.case.path("home")).model(world.default_model(self.case));
        let builder =
            if self.case.has_hooks { hooks::added_to_runtime(builder, &world) } else { builder };
        let runtime = builder.store(Arc::new(store.clone())).system(system).build().await.unwrap();
        for name in NAMED_MODELS {
            runtime.engine().stand_in(name, world.model(self.case, name));
        }
        // Whether all of the run's work waited when it last stopped, and nobody has decided since.
        let mut is_parked = false;
        while self.find_work().await {
            let cap = self.turn().cap;
            {
                let log = &mut *world.log();
                (log.is_store_broken, log.cap) = (false, cap);
            }
            (self.asked.stop, self.asked.decision) = (false, false);
            if world.log().nemesis.prunes_first() {
                world.log().note("Prune");
                drop(runtime.prune(Duration::ZERO).await);
            }
            if world.log().nemesis.tells_first() {
                steering::tell(&runtime, &world, &self.run_id(), &mut self.rng).await;
            }
            let activity = self.world.log().activity();
            let started = tokio::time::timeout(LONGEST_START, self.start(&runtime, store)).await;
            let Ok(outcome) = started else { return self.give_up("the run hangs".into()) };
            let is_undisturbed = !self.asked.decision && !world.log().is_store_broken;
            // A move of the clock may have passed a function's deadline.
            let may_be_due = self.asked.clock_move && matches!(self.case.work, Work::Code(_));
            let is_unchanged = is_parked && is_undisturbed && !may_be_due;
            if is_unchanged && world.log().activity() > activity {
                return self.give_up("the run waited though it had work to do".into());
            }
            self.rest().await;
            if let Ok(Stop { status: Status::Waiting, has_timer: false, .. }) = outcome
                && world.log().has_unfinished_batch()
            {
                return self.give_up("the batch did not wait for its provider".into());
            }
            let next = self.review(&outcome);
            let has_timer = outcome.as_ref().is_ok_and(|it| it.has_timer);
            let is_waiting = outcome.is_ok_and(|it| it.status == Status::Waiting);
            let retries_rows = self.case.work.is_batch() && self.has_failed_rows;
            is_parked = is_waiting
                && is_undisturbed
                && !is_parked
                && !retries_rows
                && !self.case.has_deadlines()
                && one_in(&mut self.rng, 4)
                && !has_timer;
            if is_waiting && !is_parked {
                // A failed write leaves the decision for the next stop.
                let _ = person::decide_all(&runtime, &world).await;
            }
            if next == Next::NewProcess {
                break;
            }
        }
    }

    fn turn(&mut self) -> &mut Turn {
        self.turns.last_mut().unwrap()
    }

    fn run_id(&self) -> RunId {
        RunId::parse(&format!("t{}", self.turns.len() - 1)).unwrap()
    }

    /// Goes on to the next turn if this one has ended for good. False if nothing is left to do.
    async fn find_work(&mut self) -> bool {
        self.read_journals().await;
        let id = self.run_id();
        let turn = self.turn();
        let state = turn.journals.get(&id).map(RunState::of).unwrap_or_default();
        let status = state.ending.as_ref().map(|it| it.status);
        let has_rows = turn.rows.is_some();
        if let Work::Merges(_) = self.case.work
            && let Err(why) =
                self.inspector.inspect(&self.case.path("work"), status == Some(Status::Completed))
        {
            self.give_up(why);
        }
        let has_ended = matches!(status, Some(Status::Completed | Status::Cancelled));
        if has_rows || (has_ended && !state.notifications.are_owed()) {
            if self.turns.len() == self.case.turns {
                self.is_over = true;
            } else {
                self.world.log().turn += 1;
                self.turns.push(Turn { cap: self.case.cap, ..Turn::default() });
            }
        }
        self.starts += 1;
        if self.starts > MOST_STARTS {
            self.give_up("the run never ends".into());
        }
        !self.is_over
    }

    async fn read_journals(&mut self) {
        let mut ids = vec![self.run_id()];
        if self.case.work.is_batch() {
            let rows = list_runs(&self.disk, RunFilter::All, "", usize::MAX).await.unwrap();
            ids = rows.into_iter().map(|it| it.id).collect();
        }
        for id in ids {
            let known = self.turn().journals.get(&id).map_or(0, Vec::len);
            let news = self.disk.read(&id, known as u64, None).await.unwrap();
            if !news.is_empty() {
                let stored = self.disk.stored_text(&id).matches(FILLER).count();
                self.turn().stored.insert(id.clone(), stored);
                self.turn().journals.entry(id).or_default().extend(news);
            }
        }
    }

    async fn start(&mut self, runtime: &Runtime, store: &Memory) -> Result<Stop> {
        let (id, cap) = (self.run_id(), self.turn().cap);
        let has_begun = !self.turn().journals.is_empty();
        let job = match &self.case.work {
            #[cfg(feature = "batch")]
            Work::Batch(workflow, width) => {
                return self.start_batch(runtime, store, workflow, *width).await;
            }
            Work::Steps(_) | Work::Chat(_) | Work::Merges(_) | Work::Agent(..)
                if has_begun && self.asked.edit =>
            {
                Job::resume(id.as_str())
            }
            _ => self.case.job(self.turns.len() - 1, &self.world).id(id.as_str()),
        };
        let job = if self.case.has_deadlines() && self.rng.bool() { job.no_wait() } else { job };
        let run = runtime.start(self.case.capped(job, id.as_str(), cap)).await?;
        let control = run.0.control();
        let outcome = tokio::select! {
            biased;
            outcome = run.outcome() => outcome?,
            never = self.disturb(runtime, store, Some(control)) => never,
        };
        Ok(Stop {
            status: outcome.status(),
            error: outcome.error().unwrap_or_default().into(),
            is_storage: outcome.stop_cause == Some(StopCause::Storage),
            is_of_a_shared_budget: outcome.stop_cause == Some(StopCause::SharedBudget),
            has_pending: !outcome.pending().is_empty(),
            has_timer: outcome.pending().iter().any(|it| it.kind == PendingKind::Timer),
        })
    }

    #[cfg(feature = "batch")]
    async fn start_batch(
        &mut self,
        runtime: &Runtime,
        store: &Memory,
        workflow: &crate::Workflow,
        width: usize,
    ) -> Result<Stop> {
        let (rows, out) =
            (self.case.path(super::generator::ROWS_FILE), self.case.path("out.jsonl"));
        if self.starts == 1 {
            // An earlier seed of this case may have left it.
            let _ = std::fs::remove_file(&out);
        }
        let mut batch = crate::Batch::new(workflow.clone(), rows, &out).concurrency(width);
        if let Some(Cap::Cents(cents)) = self.turn().cap {
            batch = batch.max_cost_usd(cents as f64 / 100.0);
        }
        if self.has_failed_rows {
            batch = batch.retry_failed();
        }
        // Any start collects, and some leave that to the next.
        let leaves_early = self.case.is_deferred && one_in(&mut self.rng, 4);
        if self.case.is_deferred && !one_in(&mut self.rng, 10) {
            batch = batch.deferred();
        }
        if leaves_early {
            batch = batch.no_wait();
        }
        if self.case.is_deferred && self.world.log().nemesis.cancels_submissions() {
            self.world.log().note("CancelSubmissions");
            drop(batch.clone().cancel_deferred(runtime).await);
        }
        let report = tokio::select! {
            biased;
            report = batch.run(runtime) => report?,
            never = self.disturb(runtime, store, None) => never,
        };
        if report.status() == Status::Completed {
            let output =
                |row: &str| row.parse::<serde_json::Value>().unwrap()["output"].to_string();
            self.turn().rows =
                Some(std::fs::read_to_string(out).unwrap().lines().map(output).collect());
        }
        let error = report.error().unwrap_or_default();
        Ok(Stop {
            status: report.status(),
            error: error.into(),
            is_storage: error.contains("made this write fail"),
            is_of_a_shared_budget: false,
            has_pending: report.waiting() > 0 || (leaves_early && report.0.deferred.is_some()),
            has_timer: leaves_early,
        })
    }

    /// Never returns. A batch has no `control`.
    async fn disturb<T>(
        &mut self,
        runtime: &Runtime,
        store: &Memory,
        control: Option<Control>,
    ) -> T {
        if control.is_none() {
            // Time stands still while a batch reads its rows on a thread, which must not be raced.
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        loop {
            let Some(pause) = self.world.log().nemesis.pause() else { break };
            tokio::time::sleep(pause).await;
            let Some(event) = self.world.log().nemesis.event() else { continue };
            self.world.log().note(format_args!("{event:?}"));
            self.asked.stop |= matches!(event, Event::Interrupt | Event::Drain);
            match event {
                Event::Kill => {
                    self.world.log().end_process();
                    store.kill();
                    break;
                }
                Event::Interrupt => runtime.shutdown().await,
                Event::Drain => control.iter().for_each(Control::drain),
                Event::Cancel => {
                    self.asked.cancel = true;
                    control.iter().for_each(|it| it.halt(Ending::new(Status::Cancelled)));
                }
                // It spares a run that ends at this moment, which the judge has yet to read.
                Event::Prune => {
                    self.read_journals().await;
                    drop(runtime.prune(Duration::from_millis(1)).await);
                }
                Event::EditFiles => {
                    self.asked.edit = true;
                    self.case.files.edit(&mut self.rng);
                }
                Event::MoveClock(millis) => {
                    self.asked.clock_move = true;
                    self.world.log().move_clock(millis);
                }
                Event::Tell => {
                    steering::tell(runtime, &self.world, &self.run_id(), &mut self.rng).await;
                }
                Event::CancelSubagent => {
                    self.asked.decision = true;
                    steering::cancel(runtime, &self.world, &self.run_id(), &mut self.rng).await;
                }
                Event::Decide => {
                    self.asked.decision = true;
                    drop(person::decide_all(runtime, &self.world).await);
                }
            }
        }
        std::future::pending().await
    }

    async fn rest(&mut self) {
        let activity = self.world.log().activity();
        tokio::time::sleep(Duration::from_millis(1)).await;
        let was_idle = self.world.log().is_idle();
        tokio::time::sleep(REST).await;
        if !was_idle || self.world.log().activity() > activity {
            self.give_up("work went on after its run had stopped".into());
        }
    }

    fn give_up(&mut self, why: String) {
        self.world.log().violate(why);
        self.is_over = true;
    }
}
