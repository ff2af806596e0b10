//! Running subagents together, each on its own share of the budget.

use std::{pin::pin, sync::Arc};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    control::Control,
    run_budget::RunBudget,
    scope_locks::{ScopeGuard, ScopeLocks},
    spec::{ConversationResult, ConversationSpec, StepSpec},
    waits::Waits,
};
use crate::{
    budget::Amount,
    journal::Journal,
    tool::Failure,
    types::{Ending, Record, Scope, Status, Suspend},
};

/// The least that a subagent must be able to read and to write, in tokens.
const LEAST_TOKENS: u64 = 256;

type OnEnd = Box<dyn FnOnce(Result<ConversationResult, Suspend>) + Send>;

/// A conversation as its owner and its supervisor share it, across restarts of its actor.
pub struct Child {
    pub spec: Arc<ConversationSpec>,
    budget: Arc<RunBudget>,
    link: Mutex<Link>,
}

struct Link {
    /// `None` once it has ended or been stopped.
    on_end: Option<OnEnd>,
    kill: Option<Box<dyn FnOnce() + Send>>,
    /// Restarts since its last reply from a model.
    restarts: u32,
}

/// Dropping it stops the conversation, and so all below it.
pub struct ChildGuard(Arc<Child>);

pub struct Delegator {
    pub journal: Arc<Journal>,
    pub budget: Arc<RunBudget>,
    pub waits: Arc<Waits>,
    pub control: Control,
    pub locks: Arc<ScopeLocks>,
    pub supervisor: Supervisor,
}

/// Sends a request to the run's actor, and says whether that is still there.
pub type Supervisor = Box<dyn Fn(Supervise) -> bool + Send + Sync>;

pub enum Supervise {
    /// Start a subagent, or start again a conversation that panicked.
    Conversation(Arc<Child>),
    /// Take a function's step as far as it goes.
    Step(Arc<StepSpec>, oneshot::Sender<Result<Ending, Suspend>>),
    StopStep(Scope),
}

/// A step that a function has started. Dropping it stops the step.
pub struct StepGuard<'a> {
    delegator: &'a Delegator,
    spec: Arc<StepSpec>,
}

impl Child {
    pub fn new(
        spec: Arc<ConversationSpec>,
        budget: Arc<RunBudget>,
        on_end: impl FnOnce(Result<ConversationResult, Suspend>) + Send + 'static,
    ) -> (Arc<Self>, ChildGuard) {
        let link = Mutex::new(Link { on_end: Some(Box::new(on_end)), kill: None, restarts: 0 });
        let child = Arc::new(Self { spec, budget, link });
        (child.clone(), ChildGuard(child))
    }

    pub fn is_over(&self) -> bool {
        self.link.lock().on_end.is_none()
    }

    /// Gives it the way to kill its actor, which is used at once if it has been stopped meanwhile.
    pub fn runs_as(&self, kill: impl FnOnce() + Send + 'static) {
        let mut link = self.link.lock();
        if link.on_end.is_some() { link.kill = Some(Box::new(kill)) } else { kill() }
    }

    pub fn end(&self, result: Result<ConversationResult, Suspend>) {
        let Some(on_end) = self.link.lock().on_end.take() else { return };
        match result {
            Ok(_) => self.budget.close(&self.spec.scope),
            Err(_) => self.budget.stall(&self.spec.scope),
        }
        on_end(result);
    }

    pub fn made_progress(&self) {
        self.link.lock().restarts = 0;
    }

    /// Counts a restart, and says how many there were before it with no progress between them.
    pub fn count_restart(&self) -> u32 {
        let restarts = &mut self.link.lock().restarts;
        std::mem::replace(restarts, *restarts + 1)
    }
}

impl Drop for ChildGuard {
    fn drop(&mut self) {
        let mut link = self.0.link.lock();
        if link.on_end.take().is_some() {
            self.0.budget.close(&self.0.spec.scope);
            link.kill.take().into_iter().for_each(|kill| kill());
        }
    }
}

impl StepGuard<'_> {
    /// Waits until the step has ended, or all of its work is suspended.
    pub async fn advance(&self) -> Result<Ending, Suspend> {
        let (sender, result) = oneshot::channel();
        (self.delegator.supervisor)(Supervise::Step(self.spec.clone(), sender));
        result.await.unwrap_or(Err(Suspend::Stopping))
    }
}

impl Drop for StepGuard<'_> {
    fn drop(&mut self) {
        (self.delegator.supervisor)(Supervise::StopStep(self.spec.scope.clone()));
    }
}

impl Delegator {
    pub fn step(&self, spec: StepSpec) -> StepGuard<'_> {
        StepGuard { delegator: self, spec: Arc::new(spec) }
    }

    /// Waits until nothing at or below `scope` can write any more, and keeps it so.
    pub async fn until_stopped(&self, scope: &Scope) -> Arc<ScopeGuard> {
        let stopped = self.locks.lock(scope).await;
        for below in self.journal.state(|it| scope.descendants_in(&it.open)) {
            self.locks.lock(&below).await;
        }
        stopped
    }

    /// Runs the subagents of the caller at `parent`, and gives their endings in order.
    pub async fn run(
        &self,
        parent: &Scope,
        specs: &[Arc<ConversationSpec>],
    ) -> Result<Vec<Ending>, Failure> {
        self.check(specs)?;
        let scopes: Vec<Scope> = specs.iter().map(|spec| spec.scope.clone()).collect();
        // Children that have begun are taken up with whatever is left.
        let has_begun = scopes.iter().any(|scope| self.journal.has_records(scope));
        let least =
            specs.iter().filter(|_| !has_begun).map(least_for).fold(Amount::ZERO, Amount::max);
        let Some(_budgets) = self.budget.fund(parent, &scopes, least).await? else {
            return Err(Failure::refused(format!(
                "the budget cannot fund {} more agents. Delegate fewer tasks, or finish the work yourself",
                scopes.len()
            )));
        };
        Ok(self.run_funded(specs).await?)
    }

    fn check(&self, specs: &[Arc<ConversationSpec>]) -> Result<(), Failure> {
        let most = self.journal.state(|it| it.limits.max_depth());
        for spec in specs {
            if spec.depth > most {
                let why = format!("delegation is limited to a depth of {most}. Do this yourself");
                return Err(Failure::refused(why));
            }
            if self.budget.has_dollar_cap() {
                spec.workflow.check_prices().map_err(Failure::refused)?;
            }
        }
        Ok(())
    }

    /// A subagent that waits stops no other, and is started again when its decision comes.
    async fn run_funded(&self, specs: &[Arc<ConversationSpec>]) -> Result<Vec<Ending>, Suspend> {
        let start = |position: usize| async move {
            let began = self.waits.cursor();
            (position, began, self.run_one(specs[position].clone()).await)
        };
        let mut running: FuturesUnordered<_> = (0..specs.len()).map(start).collect();
        let mut endings = vec![Ending::new(Status::Waiting); specs.len()];
        let mut parked: Vec<(usize, _, Suspend)> = Vec::new();
        loop {
            let checked = self.waits.cursor();
            let woken = parked.extract_if(.., |(position, cursor, _)| {
                let scope = &specs[*position].scope;
                self.waits.decided_since(cursor).iter().any(|asker| scope.contains(asker))
            });
            running.extend(woken.map(|(position, ..)| start(position)));
            if running.is_empty() {
                let reason = parked.into_iter().map(|(.., why)| why).reduce(Suspend::most_severe);
                return reason.map_or(Ok(endings), Err);
            }
            tokio::select! {
                biased;
                Some((position, began, result)) = running.next() => match result {
                    Ok(ending) => endings[position] = ending,
                    Err(why) => parked.push((position, began, why)),
                },
                () = self.waits.decided_after(checked), if !parked.is_empty() => {}
            }
        }
    }

    /// A cancellation that the journal has accepted stands, even if the subagent ended meanwhile.
    async fn run_one(&self, spec: Arc<ConversationSpec>) -> Result<Ending, Suspend> {
        let scope = spec.scope.clone();
        let result = tokio::select! {
            biased;
            () = self.until_cancelled(&scope) => None,
            result = self.run_conversation(spec) => Some(result),
        };
        match result.filter(|_| !self.is_cancelled(&scope)) {
            Some(result) => result,
            None => Box::pin(self.end_cancelled(&scope)).await,
        }
    }

    fn is_cancelled(&self, scope: &Scope) -> bool {
        self.journal.state(|it| it.steering.is_cancelled(scope))
    }

    async fn until_cancelled(&self, scope: &Scope) {
        loop {
            let mut cancelled = pin!(self.control.subagent_cancelled().notified());
            cancelled.as_mut().enable();
            if self.is_cancelled(scope) {
                return;
            }
            cancelled.await;
        }
    }

    /// Records the end once nothing at or below `scope` can write any more.
    async fn end_cancelled(&self, scope: &Scope) -> Result<Ending, Suspend> {
        let error = Some("a person cancelled it".into());
        let ending = Ending { error, ..Ending::new(Status::Cancelled) };
        self.budget.close(scope);
        let _stopped = self.until_stopped(scope).await;
        if self.journal.state(|it| it.steering.awaits_end(scope)) {
            self.journal.append(scope, vec![Record::Closed(Box::new(ending.clone()))]);
            self.waits.withdraw_settled().await.map_err(Suspend::Storage)?;
        }
        Ok(ending)
    }

    async fn run_conversation(&self, spec: Arc<ConversationSpec>) -> Result<Ending, Suspend> {
        let (sender, result) = oneshot::channel();
        let (child, _guard) = Child::new(spec, self.budget.clone(), |it| drop(sender.send(it)));
        if !(self.supervisor)(Supervise::Conversation(child)) {
            return Err(Suspend::Stopping);
        }
        Ok(result.await.unwrap_or(Err(Suspend::Stopping))?.ending)
    }
}

fn least_for(spec: &Arc<ConversationSpec>) -> Amount {
    let model = &spec.agent.model;
    let input = LEAST_TOKENS + spec.task.text.len() as u64;
    let output = model.configured_max_tokens().unwrap_or(LEAST_TOKENS);
    let cost = model.pricing().unwrap_or_default().ceiling(input, output);
    Amount { iterations: 1, tokens: input + output, cost }
}
