//! The subagents and other children of one attempt of a call. One that waits stops no other, and the call is
//! suspended only when none of them can go on.

use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::TryFutureExt;
use parking_lot::Mutex;
use serde_json::Map;
use tokio::sync::Notify;

use super::description::{Call, Caller};
use crate::{
    bind::{BindContext, BoundWorkflow, EntryPoint},
    budget::Amount,
    services::{
        control::Control,
        deferred::Deferring,
        delegation::Delegator,
        spec::{ConversationSpec, PriorHistory, StepSpec},
        time_budget::{Activity, ActivityGuard, TimeBudget},
    },
    system::instant,
    tool::{Blueprint, Cause, ChildTask, ChildWork, Failure, HiddenKeys, SubagentTask},
    types::{
        Ending, ParentHistory, SUBAGENT_HASH_CHARS, Scope, Sleep, Suspend, User, digest,
        legal_tool_name,
    },
    workflow::{Action, Step},
};

/// Between one delegation's end and the next one's start, a function's task may be on its way.
const GRACE: Duration = Duration::from_millis(50);

pub struct SubagentServices {
    pub delegator: Delegator,
    pub time: Arc<TimeBudget>,
    pub control: Control,
    /// Weak, so that dropping a runtime ends its MCP servers at once.
    pub bind_context: Weak<BindContext>,
    pub keys: Arc<HiddenKeys>,
    pub sleep: Sleep,
    pub deferring: Option<Arc<Deferring>>,
}

/// A function's child, with its place and its models and tools.
#[derive(Clone)]
pub enum BoundChild {
    Agent(Arc<ConversationSpec>),
    Step { scope: Scope, step: Box<Step>, workflow: Arc<BoundWorkflow> },
}

impl BoundChild {
    pub fn scope(&self) -> &Scope {
        match self {
            Self::Agent(spec) => &spec.scope,
            Self::Step { scope, .. } => scope,
        }
    }
}

pub struct Subagents {
    services: Arc<SubagentServices>,
    call: Arc<Call>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// How often each task has been delegated, so that a repeat is a new child.
    repeats: HashMap<String, u32>,
    children: Vec<Scope>,
    /// The delegations under way, each with why it is parked if it is.
    delegations: BTreeMap<u64, Option<Suspend>>,
    begun: u64,
    /// How many of a function's own steps are under way.
    steps: u32,
    /// Counts the changes to `delegations` and `steps`.
    version: u64,
    delegating: Option<ActivityGuard>,
    last_ended: Option<Instant>,
    had_outage: bool,
    /// They are a function's, whose own tasks cannot be seen.
    needs_grace: bool,
}

impl Subagents {
    pub fn new(services: Arc<SubagentServices>, call: Arc<Call>) -> Self {
        Self { services, call, state: Mutex::default(), changed: Notify::new() }
    }

    pub fn allow_grace(&self) {
        self.state.lock().needs_grace = true;
    }

    /// A child is named by its task, so a call that runs again finds it in whatever order it asks.
    pub fn name(&self, tasks: Vec<SubagentTask>) -> Result<Vec<Arc<ConversationSpec>>, Failure> {
        let name = |task: SubagentTask| {
            let scope = match &task.continues {
                Some(id) => self.call.scope.child(id),
                None => self.place(&task.agent, digest([&task.agent, &task.goal])),
            };
            self.conversation(scope, task).map(Arc::new)
        };
        tasks.into_iter().map(name).collect()
    }

    /// Like [`Self::name`].
    pub fn bind(
        &self,
        ChildTask { label, identity, work }: ChildTask,
    ) -> Result<BoundChild, Failure> {
        let scope = self.place(&label, digest([identity]));
        match work {
            ChildWork::Agent { task, history, attachments, inputs } => {
                let mut spec = ConversationSpec { attachments, ..self.conversation(scope, task)? };
                if !history.is_empty() {
                    spec.prior = PriorHistory::Given(history);
                }
                if !inputs.is_empty() {
                    let all: Map<_, _> =
                        spec.variables.inputs().into_iter().chain(inputs).collect();
                    spec.variables = spec.variables.with("inputs", &all);
                }
                Ok(BoundChild::Agent(Arc::new(spec)))
            }
            ChildWork::Step { step, blueprint } => {
                let mut workflow = self.workflow(blueprint.as_ref(), EntryPoint::Steps)?;
                if let Action::Uses { .. } = step.action {
                    if self.services.delegator.budget.has_dollar_cap() {
                        workflow.check_prices().map_err(Failure::refused)?;
                    }
                    workflow = Arc::new(workflow.user());
                }
                self.state.lock().children.push(scope.clone());
                Ok(BoundChild::Step { scope, step, workflow })
            }
        }
    }

    /// Runs subagents together, and gives their endings in order. It stays pending while they wait.
    pub async fn run(&self, specs: &[Arc<ConversationSpec>]) -> Result<Vec<Ending>, Failure> {
        let is_within = |asker: &Scope| specs.iter().any(|spec| spec.scope.contains(asker));
        let run = || self.services.delegator.run(&self.call.scope, specs);
        let endings = self.until_ended(&Delegation::begin(self), is_within, run).await?;
        self.state.lock().had_outage |= endings.iter().any(|it| it.is_outage);
        Ok(endings)
    }

    /// Like [`Self::run`].
    pub async fn run_child(&self, child: BoundChild) -> Result<Ending, Failure> {
        let (scope, step, workflow) = match child {
            BoundChild::Agent(spec) => return Ok(self.run(&[spec]).await?.swap_remove(0)),
            BoundChild::Step { scope, step, workflow } => (scope, *step, workflow),
        };
        let (delegation, delegator) = (Delegation::begin(self), &self.services.delegator);
        // Its agents draw on the whole budget, and must not wait for the caller's share.
        let scopes = [scope.clone()];
        let _delegating = delegator.budget.fund(&self.call.scope, &scopes, Amount::ZERO).await?;
        delegator.budget.close(&scope);
        let (variables, guard) = (self.call.variables.clone(), delegator.locks.lock(&scope).await);
        let step = delegator.step(StepSpec { scope, step, workflow, variables, guard });
        let advance = || step.advance().err_into();
        let ending =
            self.until_ended(&delegation, |asker| scopes[0].contains(asker), advance).await?;
        self.state.lock().had_outage |= ending.is_outage;
        Ok(ending)
    }

    /// Ends a child that its function has given up, and withdraws its questions.
    pub async fn give_up(&self, child: &Scope) {
        let (_running, delegator) = (self.keep_running(), &self.services.delegator);
        let _stopped = delegator.until_stopped(child).await;
        delegator.journal.drop_within(child, "the function that started it gave it up");
        if let Err(error) = delegator.waits.withdraw_settled().await {
            self.services.control.halt_if_fatal(&Suspend::Storage(error));
        }
    }

    /// Tries `work` again after each decision within it, for as long as it is suspended.
    async fn until_ended<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        delegation: &Delegation<'_>,
        is_within: impl Fn(&Scope) -> bool,
        work: impl Fn() -> F,
    ) -> Result<T, Failure> {
        let waits = &self.services.delegator.waits;
        loop {
            let mut cursor = waits.cursor();
            match work().await {
                Err(Failure { cause: Cause::Suspended(why), .. }) => delegation.set(Some(why)),
                ended => return ended,
            }
            while !waits.decided_since(&mut cursor).iter().any(&is_within) {
                waits.decided_after(cursor).await;
            }
            delegation.set(None);
        }
    }

    /// Waits until the call must be suspended. One that is not `repeatable` cannot be started
    /// again, so it waits for a person in place, and for anything else stops the whole run.
    pub async fn suspension(&self, is_repeatable: bool) -> Suspend {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            let Some((why, version, needs_grace)) = self.idle() else {
                changed.await;
                continue;
            };
            if why == Suspend::Waiting && (!is_repeatable || self.sleeps_in_place()) {
                let _waiting = self.services.time.begin(&self.call.scope, Activity::Waiting);
                tokio::select! {
                    biased;
                    () = changed => {}
                    () = self.services.control.until_draining(), if is_repeatable => {}
                }
                continue;
            }
            if needs_grace {
                tokio::time::sleep(GRACE).await;
            }
            if self.state.lock().version == version {
                if !is_repeatable {
                    self.services.control.halt(why.clone().ending());
                }
                return why;
            }
        }
    }

    /// The call is not suspended until this is dropped.
    pub fn keep_running(&self) -> impl Send + '_ {
        self.count_steps(|steps| steps + 1);
        RunningStep(self)
    }

    /// When the call last came back from its subagents; now, if it is waiting for some.
    pub fn last_delegated(&self) -> Option<Instant> {
        let state = self.state.lock();
        if state.delegations.is_empty() { state.last_ended } else { Some(instant()) }
    }

    /// Whether an outage has stopped one of them.
    pub fn had_outage(&self) -> bool {
        self.state.lock().had_outage
    }

    /// Ends those that the attempt has left unfinished, as after a time-out.
    pub fn drop_unfinished(&self) {
        for child in std::mem::take(&mut self.state.lock().children) {
            self.services
                .delegator
                .journal
                .drop_within(&child, "the call that delegated to it ended");
        }
    }

    /// Why no delegation can go on, if there are some and all are parked.
    fn idle(&self) -> Option<(Suspend, u64, bool)> {
        let state = self.state.lock();
        if state.steps > 0 {
            return None;
        }
        let reasons: Option<Vec<Suspend>> = state.delegations.values().cloned().collect();
        Some((reasons?.into_iter().reduce(Suspend::most_severe)?, state.version, state.needs_grace))
    }

    /// A function that leads its run sleeps in place, since a replay after each timer would take
    /// ever longer.
    fn sleeps_in_place(&self) -> bool {
        let SubagentServices { delegator, control, sleep, .. } = &*self.services;
        matches!(self.call.caller, Caller::Unrecorded)
            && !control.is_draining()
            && delegator.waits.calls_for_sleep(*sleep)
    }

    /// `what` is a digest of the task.
    fn place(&self, label: &str, what: String) -> Scope {
        let repeats =
            *self.state.lock().repeats.entry(what.clone()).and_modify(|it| *it += 1).or_insert(1);
        let hash = digest([what, format!("{} {repeats}", self.call.number)]);
        let name = format!("{}.{}", legal_tool_name(label), &hash[..SUBAGENT_HASH_CHARS]);
        let scope = self.call.scope.child(name);
        if let Some(deferring) = &self.services.deferring
            && !(self.call.tool.effect().is_repeatable()
                && matches!(self.call.once_key(), Ok(None)))
        {
            deferring.keep_live(scope.clone());
        }
        scope
    }

    /// With no `blueprint`, the caller's own.
    fn workflow(
        &self,
        blueprint: Option<&Arc<Blueprint>>,
        entry_point: EntryPoint,
    ) -> Result<Arc<BoundWorkflow>, Failure> {
        let Some(blueprint) = blueprint else { return Ok(self.call.workflow.clone()) };
        let context = self.services.bind_context.upgrade().ok_or(Suspend::Stopping)?;
        let workflow =
            context.bind(blueprint, entry_point, (None, None)).map_err(Failure::refused)?;
        self.services.keys.add(&workflow.keys);
        Ok(workflow)
    }

    fn conversation(&self, scope: Scope, task: SubagentTask) -> Result<ConversationSpec, Failure> {
        let call = &self.call;
        let entry_point = EntryPoint::Agent(Some(task.agent.clone()));
        let workflow = self.workflow(task.blueprint.as_ref(), entry_point)?;
        let agent = workflow.agent(Some(&task.agent)).map_err(Failure::refused)?;
        let continued_by = task.continues.as_ref().map(|_| call.number);
        self.state.lock().children.push(scope.clone());
        let depth = match call.caller {
            Caller::Agent { depth, .. } => depth + 1,
            Caller::Step | Caller::ToolStep { .. } | Caller::Unrecorded => 0,
        };
        // Its caller has not acted on its ending, so a later attempt of the run may take it up.
        let attempt = self.services.delegator.journal.state(|it| it.attempt);
        // Only an agent has a history.
        let prior = match agent.settings.inherit_history && call.id().is_some() {
            true => PriorHistory::Parent(ParentHistory {
                run: self.services.delegator.journal.run().clone(),
                scope: call.scope.clone(),
                call: call.number,
            }),
            false => PriorHistory::Nothing,
        };
        let goal = User { text: task.goal.into(), images: Vec::new() };
        let spec = ConversationSpec::new(scope, workflow, agent, goal, call.variables.clone());
        Ok(ConversationSpec { output: task.output, depth, attempt, prior, continued_by, ..spec })
    }

    fn count_steps(&self, count: impl FnOnce(u32) -> u32) {
        let state = &mut *self.state.lock();
        (state.steps, state.version) = (count(state.steps), state.version + 1);
        self.changed.notify_waiters();
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let state = &mut *self.state.lock();
        change(state);
        state.version += 1;
        if state.delegations.is_empty() {
            (state.delegating, state.last_ended) = (None, Some(instant()));
        } else if state.delegating.is_none() {
            state.delegating =
                Some(self.services.time.begin(&self.call.scope, Activity::Delegating));
        }
        self.changed.notify_waiters();
    }
}

struct RunningStep<'a>(&'a Subagents);

impl Drop for RunningStep<'_> {
    fn drop(&mut self) {
        self.0.count_steps(|steps| steps - 1);
    }
}

/// Ends when it is dropped, even if its caller gave up on it.
struct Delegation<'a>(&'a Subagents, u64);

impl<'a> Delegation<'a> {
    fn begin(subagents: &'a Subagents) -> Self {
        let mut number = 0;
        subagents.change(|state| {
            state.begun += 1;
            number = state.begun;
            state.delegations.insert(number, None);
        });
        Self(subagents, number)
    }

    fn set(&self, parked: Option<Suspend>) {
        self.0.change(|state| drop(state.delegations.insert(self.1, parked)));
    }
}

impl Drop for Delegation<'_> {
    fn drop(&mut self) {
        self.0.change(|state| drop(state.delegations.remove(&self.1)));
    }
}
