//! One attempt of a program's function. All that flows from the run into it is journalled, and a
//! later attempt is given the same, in the same order.

use std::{
    collections::HashMap,
    pin::pin,
    sync::{Arc, OnceLock},
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::Notify, task};
use tokio_util::sync::CancellationToken;

use super::{description::Call, subagents::Subagents};
use crate::{
    agent::replay::{Access, Replay, unused},
    journal::{Journal, SharedState, Write},
    services::spec::ConversationSpec,
    store::Store,
    system::instant,
    tool::{ChildTask, FunctionHost, StartedChild, SubagentTask},
    types::{Answered, Ending, Error, Observation, Observed, Record, Result, StateAccess, Status},
};

/// Answers to different tasks are this far apart, so that each task acts on its own in turn.
const SPACING: Duration = Duration::from_millis(1);
/// Likewise in a replay, where nothing else keeps them apart.
const REPLAY_SPACING: Duration = Duration::from_millis(10);
/// Shorter than the least patience of a replay, so that no divergence is declared first.
const STALL: Duration = Duration::from_secs(1);

pub struct Function {
    pub(super) journal: Arc<Journal>,
    pub(super) store: Arc<dyn Store>,
    shared: Arc<SharedState>,
    call: Arc<Call>,
    pub(super) subagents: Arc<Subagents>,
    began: Instant,
    /// Keeps the ids of its writes apart from earlier attempts'. It is empty if they observed
    /// nothing, as in format 1, where a write that is made again is known by its id alone.
    write_suffix: String,
    state: Mutex<State>,
    /// The threads that are polling a step's work. A replay skips that, so it may ask the run nothing.
    in_steps: Mutex<Vec<ThreadId>>,
    changed: Notify,
    ended: CancellationToken,
    divergence: OnceLock<String>,
}

struct State {
    replay: Replay,
    writes: u32,
    /// How many steps of each name have begun.
    steps: HashMap<String, u32>,
    /// The task that had the newest answer, and when.
    last_answered: Option<(Option<task::Id>, Instant)>,
    /// The delegation that last answered each of the function's tasks.
    last_answers: HashMap<Option<task::Id>, String>,
    /// How many answers that the replay may wait for are being read back, or made anew.
    loading: u32,
}

impl Function {
    pub fn new(
        journal: Arc<Journal>,
        store: Arc<dyn Store>,
        shared: Arc<SharedState>,
        call: Arc<Call>,
        subagents: Arc<Subagents>,
    ) -> Self {
        subagents.allow_grace();
        let (log, seq) =
            journal.state(|it| (it.observations(&call.scope, call.number).to_vec(), it.last_seq));
        let write_suffix = if log.is_empty() { String::new() } else { format!(" {seq}") };
        let replay = Replay::new(log);
        Self {
            journal,
            store,
            shared,
            call,
            subagents,
            began: instant(),
            write_suffix,
            state: Mutex::new(State {
                replay,
                writes: 0,
                steps: HashMap::new(),
                last_answered: None,
                last_answers: HashMap::new(),
                loading: 0,
            }),
            in_steps: Mutex::default(),
            changed: Notify::new(),
            ended: CancellationToken::new(),
            divergence: OnceLock::new(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.divergence.get() {
            Some(divergence) => Err(Error::failed(divergence)),
            None if self.ended.is_cancelled() => Err(over()),
            None if self.in_steps.lock().contains(&thread::current().id()) => Err(Error::invalid(
                "a step's work cannot delegate, call, wait, use the shared state or have steps of its own",
            )),
            None => Ok(()),
        }
    }

    fn diverge(&self, state: &State, instead: &str) -> Error {
        let error = Error::failed(self.divergence.get_or_init(|| state.replay.divergence(instead)));
        self.ended.cancel();
        error
    }

    fn record_of(&self, what: Observed) -> Record {
        let ms = (instant() - self.began).as_millis().try_into().unwrap_or(u64::MAX);
        let observation = Box::new(Observation { what, ms, is_in_place: false });
        Record::Observed { call: self.call.number, observation }
    }

    fn record_answer(&self, state: &State, what: Observed) {
        let mut record = self.record_of(what);
        if let Record::Observed { observation, .. } = &mut record {
            observation.is_in_place = !state.replay.has_caught_up();
        }
        self.journal.append(&self.call.scope, vec![record]);
    }

    pub(super) fn record(&self, what: Observed) {
        self.journal.append(&self.call.scope, vec![self.record_of(what)]);
    }

    /// Waits until `is_due` says yes. If the replay stalls meanwhile, the function has diverged.
    async fn wait(&self, instead: &str, mut is_due: impl FnMut(&mut Replay) -> bool) -> Result<()> {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let (position, patience) = {
                let replay = &mut self.state.lock().replay;
                if is_due(replay) {
                    return Ok(());
                }
                (replay.position(), replay.patience())
            };
            if tokio::time::timeout(patience, changed).await.is_err() {
                let state = self.state.lock();
                if state.replay.position() == position && state.loading == 0 {
                    return Err(self.diverge(&state, instead));
                }
            }
        }
    }

    /// Waits until the function may do `name`, which is once it has caught up. Work whose failure
    /// was retracted goes earlier if the replay stalls, since the rest may follow from its answer.
    pub(super) async fn until_free(&self, verb: &str, name: &str) -> Result<Option<Loading<'_>>> {
        loop {
            let changed = self.changed.notified();
            if !self.state.lock().replay.may_need_answer_to(name) {
                break;
            }
            let is_stalled = tokio::time::timeout(STALL, changed).await.is_err();
            if is_stalled && self.state.lock().loading == 0 {
                return Ok(Some(Loading::begin(self)));
            }
        }
        self.wait(&format!("{verb} {name}"), |replay| replay.has_caught_up()).await?;
        Ok(None)
    }

    async fn delegate_in_order(&self, specs: Vec<Arc<ConversationSpec>>) -> Result<Vec<Ending>> {
        let Some(first) = specs.first() else { return Ok(Vec::new()) };
        let name = first.scope.name();
        let (is_repeat, answer) = self.look_up(name);
        if let Some(answer) = answer {
            let endings = self.read_back(&specs, answer).await;
            self.answer_again(name).await?;
            return endings;
        }
        let _early = self.until_free("delegate to", name).await?;
        if !is_repeat {
            self.record(Observed::Delegated(name.into()));
        }
        let endings = self.subagents.run(&specs).await.map_err(|it| Error::failed(it.message));
        self.answer(name, endings.as_deref()).await;
        endings
    }

    /// Says whether `name` is a repeat, and what it was answered if it was.
    pub(super) fn look_up(&self, name: &str) -> (bool, Option<Answered>) {
        let replay = &mut self.state.lock().replay;
        let is_repeat = replay.delegated(name);
        if is_repeat {
            self.changed.notify_waiters();
        }
        (is_repeat, replay.answer_to(name).cloned())
    }

    /// Records a new answer, and waits for its turn.
    pub(super) async fn answer(&self, name: &str, endings: Result<&[Ending], &Error>) {
        let all = endings.into_iter().flatten().enumerate();
        let failures = all.filter(|(_, it)| it.status != Status::Completed);
        let answer = Answered {
            name: name.into(),
            refusal: endings.err().map(Error::to_string),
            failures: failures.map(|(position, ending)| (position, ending.clone())).collect(),
        };
        self.hand_over(name, SPACING, |it| self.record_answer(it, Observed::Answered(answer)))
            .await;
    }

    /// Waits for the turn that an earlier attempt's answer had.
    pub(super) async fn answer_again(&self, name: &str) -> Result<()> {
        self.wait(&format!("wait for {name}"), |replay| replay.is_next_answer(name)).await?;
        self.hand_over(name, REPLAY_SPACING, |state| state.replay.give_answer(name)).await;
        Ok(())
    }

    /// A task that the function spawned outlives the call, and its work must not.
    pub(super) async fn unless_ended<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.ended.cancelled() => Err(self.check().err().unwrap_or_else(over)),
            result = work => result,
        }
    }

    async fn step_in_order(
        &self,
        name: &str,
        mut work: BoxFuture<'_, Result<Value, String>>,
    ) -> Result<Value> {
        let (is_repeat, result) = {
            let replay = &mut self.state.lock().replay;
            (replay.delegated(name), replay.result_of(name).cloned())
        };
        if is_repeat {
            self.changed.notify_waiters();
        }
        let _working = self.subagents.keep_running();
        if let Some(result) = result {
            self.answer_again(name).await?;
            return result.map_err(Error::failed);
        }
        let _early = self.until_free("begin", name).await?;
        if !is_repeat {
            self.record(Observed::StepBegan(name.into()));
        }
        // What led to the work must be the same after a crash.
        self.journal.sync_for(&self.call.scope).await?;
        let work = std::future::poll_fn(|context| {
            let _polling = Polling::begin(self);
            work.poll_unpin(context)
        });
        let result = work.await.map_err(|why| format!("{name} failed: {why}"));
        let ended = Observed::StepEnded { name: name.into(), result: result.clone() };
        self.hand_over(name, SPACING, |it| self.record_answer(it, ended)).await;
        result.map_err(Error::failed)
    }

    /// The endings that `answer` stands for. The subagents that completed answer from the journal.
    pub(super) async fn read_back(
        &self,
        specs: &[Arc<ConversationSpec>],
        answer: Answered,
    ) -> Result<Vec<Ending>> {
        if let Some(refusal) = answer.refusal {
            return Err(Error::failed(refusal));
        }
        let has_failed = |position: &usize| answer.failures.iter().any(|(it, _)| it == position);
        let completed: Vec<_> =
            (0..specs.len()).filter(|it| !has_failed(it)).map(|it| specs[it].clone()).collect();
        if completed.is_empty() {
            return Ok(answer.failures.into_iter().map(|(_, ending)| ending).collect());
        }
        let _loading = Loading::begin(self);
        let mut endings =
            self.subagents.run(&completed).await.map_err(|it| Error::failed(it.message))?;
        for (position, ending) in answer.failures {
            endings.insert(position.min(endings.len()), ending);
        }
        Ok(endings)
    }

    /// Gives an answer its place in the order. The function must receive it with no further wait.
    async fn hand_over(&self, name: &str, spacing: Duration, place: impl FnOnce(&mut State)) {
        let task = task::try_id();
        // No lock is held across the wait, since the function may stop polling this future.
        loop {
            let due = {
                let state = &mut *self.state.lock();
                let other = state.last_answered.filter(|(last, _)| *last != task);
                match other.map(|(_, at)| at + spacing).filter(|due| *due > instant()) {
                    Some(due) => due,
                    None => {
                        place(state);
                        state.last_answers.insert(task, name.into());
                        state.last_answered = Some((task, instant()));
                        return self.changed.notify_waiters();
                    }
                }
            };
            tokio::time::sleep_until(due.into()).await;
        }
    }
}

impl FunctionHost for Function {
    fn state(&self, key: &str) -> Result<Arc<Value>> {
        self.check()?;
        let state = &mut *self.state.lock();
        let after = state.last_answers.get(&task::try_id()).cloned();
        if let Some(version) = state.replay.state(Access::Read, key, after.as_deref()) {
            return Ok(self.shared.version(key, version));
        }
        let current = self.shared.get(key);
        self.record(Observed::Read(StateAccess {
            key: key.into(),
            version: current.version,
            after,
        }));
        Ok(current.value)
    }

    fn update_state(
        &self,
        key: &str,
        change: &mut dyn FnMut(&Value) -> Result<Value>,
    ) -> Result<Arc<Value>> {
        self.check()?;
        let (repeated, after, nth, has_caught_up) = {
            let state = &mut *self.state.lock();
            let after = state.last_answers.get(&task::try_id()).cloned();
            let repeated = state.replay.state(Access::Write, key, after.as_deref());
            state.writes += 1;
            (repeated, after, state.writes - 1, state.replay.has_caught_up())
        };
        if let Some(version) = repeated {
            self.changed.notify_waiters();
            // The function may keep something of the value that it replaced.
            change(&self.shared.version(key, version - 1))?;
            return Ok(self.shared.version(key, version));
        }
        if !has_caught_up {
            // An update that failed left no record, and fails again.
            change(&self.shared.get(key).value)?;
            return Err(self.diverge(&self.state.lock(), &format!("update the state's {key:?}")));
        }
        let id = self.call.key(&self.journal, &format!("write {nth}{}", self.write_suffix));
        let wrote = |version| {
            self.record_of(Observed::Wrote(StateAccess {
                key: key.into(),
                version,
                after: after.clone(),
            }))
        };
        let mut current = self.shared.get(key);
        loop {
            let value = change(&current.value)?;
            let write =
                Write { key, value, replaces: current.version, id: &id, by: &self.call.scope };
            match self.shared.put_with(write, &self.journal, |version| Some(wrote(version))) {
                Ok(_) if self.journal.is_sealed() => return Err(over()),
                Ok(written) => return Ok(written.value),
                Err(newer) => current = newer,
            }
        }
    }

    fn delegate(&self, tasks: Vec<SubagentTask>) -> BoxFuture<'_, Result<Vec<Ending>>> {
        async move {
            self.check()?;
            let specs = self.subagents.name(tasks).map_err(|it| Error::invalid(it.message))?;
            self.unless_ended(self.delegate_in_order(specs)).await
        }
        .boxed()
    }

    fn start(self: Arc<Self>, task: ChildTask) -> Result<StartedChild> {
        self.start_child(task)
    }

    fn step<'a>(
        &'a self,
        name: &'a str,
        work: BoxFuture<'a, Result<Value, String>>,
    ) -> BoxFuture<'a, Result<Value>> {
        async move {
            self.check()?;
            let count =
                *self.state.lock().steps.entry(name.into()).and_modify(|it| *it += 1).or_insert(1);
            let name = match count {
                1 => format!("the step {name:?}"),
                _ => format!("the step {name:?} (number {count})"),
            };
            self.unless_ended(self.step_in_order(&name, work)).await
        }
        .boxed()
    }

    fn ended(&self) -> &CancellationToken {
        &self.ended
    }

    fn divergence(&self) -> Option<&str> {
        self.divergence.get().map(String::as_str)
    }

    fn finish(&self, error: Option<&str>) {
        self.ended.cancel();
        if error.is_none() && !self.subagents.had_outage() {
            return;
        }
        let Call { scope, number, .. } = &*self.call;
        let positions = self.journal.state(|it| unused(it.observations(scope, *number), error));
        if !positions.is_empty() && self.state.lock().replay.has_caught_up() {
            self.journal.append(scope, vec![Record::Retracted { call: *number, positions }]);
        }
    }
}

struct Polling<'a>(&'a Function, ThreadId);

impl<'a> Polling<'a> {
    fn begin(function: &'a Function) -> Self {
        let thread = thread::current().id();
        function.in_steps.lock().push(thread);
        Self(function, thread)
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.0.in_steps.lock().retain(|thread| *thread != self.1);
    }
}

pub(super) struct Loading<'a>(&'a Function);

impl<'a> Loading<'a> {
    pub(super) fn begin(function: &'a Function) -> Self {
        function.state.lock().loading += 1;
        Self(function)
    }
}

impl Drop for Loading<'_> {
    fn drop(&mut self) {
        self.0.state.lock().loading -= 1;
        self.0.changed.notify_waiters();
    }
}

pub(super) fn over() -> Error {
    Error::failed("the call that this context belongs to is over")
}
