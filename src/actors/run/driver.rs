//! Carrying out the commands of one machine: the run's own, or that of a function's step.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use futures_util::FutureExt;
use ractor::{ActorProcessingErr, ActorRef};
use tokio_util::task::AbortOnDropHandle;
use tracing::Span;

use super::{
    conversations::Conversations,
    message::{ChildId, RunMessage, TaskAddress},
    state_view::{View, enter_workflow},
    tasks::{BoundTask, TaskBinder},
};
use crate::{
    actors::worker::{self, RunCall, WorkerGuard},
    flow::{Command, Input, Machine, Task, TaskId, TaskResult},
    services::{
        call::{Call, Calls},
        delegation::{Child, ChildGuard},
        scope_locks::ScopeGuard,
    },
    telemetry::spans,
    types::{Ending, Message, Record, Scope, Suspend},
};

/// Without a bound, a loop of steps that need no task would never heed a time limit or a stop.
const COMMANDS_AT_A_TIME: usize = 8192;

pub struct Driver {
    pub machine: Machine,
    pub binder: TaskBinder,
    /// For a function's step, with the lock on its scope.
    child: Option<(ChildId, Arc<ScopeGuard>)>,
    /// Dropping a task stops it.
    tasks: BTreeMap<TaskId, Running>,
}

/// What the drivers of one run share.
pub struct RunParts {
    pub myself: ActorRef<RunMessage>,
    pub calls: Arc<Calls>,
    pub conversations: Conversations,
    pub spans: HashMap<Scope, Span>,
    /// The addresses of each state and of each definition that has given it its first values.
    pub seeded: HashSet<(usize, usize)>,
}

enum Running {
    Conversation { _guard: ChildGuard },
    Call { _guard: WorkerGuard },
    Future { _task: AbortOnDropHandle<()> },
}

impl RunParts {
    fn span_of(&self, scope: &Scope) -> Span {
        scope.ancestors().find_map(|it| self.spans.get(&it).cloned()).unwrap_or_else(Span::none)
    }
}

impl Driver {
    pub fn new(
        machine: Machine,
        binder: TaskBinder,
        child: Option<(ChildId, Arc<ScopeGuard>)>,
    ) -> Self {
        Self { machine, binder, child, tasks: BTreeMap::new() }
    }

    pub fn child_id(&self) -> Option<&ChildId> {
        self.child.as_ref().map(|(id, _)| id)
    }

    /// Carries out commands until the machine has no more. False if it stopped to give way.
    pub async fn drive(&mut self, run: &mut RunParts) -> Result<bool, ActorProcessingErr> {
        for _ in 0..COMMANDS_AT_A_TIME {
            let Some(command) = self.machine.next(&View(&run.calls)) else { return Ok(true) };
            self.carry_out(run, command).await?;
            // Timers, signals and other runs may have no other thread.
            tokio::task::consume_budget().await;
        }
        Ok(false)
    }

    pub fn finished(&mut self, id: TaskId, result: Result<TaskResult, Suspend>) {
        self.tasks.remove(&id);
        self.machine.apply(Input::Finished(id, result));
    }

    /// The task may have been stopped meanwhile.
    pub async fn connected(
        &mut self,
        run: &RunParts,
        id: TaskId,
        call: Call,
    ) -> Result<(), ActorProcessingErr> {
        if self.tasks.contains_key(&id) { self.start_call(run, id, call).await } else { Ok(()) }
    }

    pub fn stop(&mut self) {
        self.tasks.clear();
    }

    async fn carry_out(
        &mut self,
        run: &mut RunParts,
        command: Command,
    ) -> Result<(), ActorProcessingErr> {
        match command {
            Command::Record(scope, record) => {
                let has_items = matches!(
                    record,
                    Record::StepStarted { items: Some(_), .. } | Record::RoundDue { .. }
                );
                run.calls.journal.append(&scope, vec![record]);
                if has_items {
                    run.calls.requests.budget.count_items();
                }
            }
            Command::SeedState(instance) => {
                // A child's definition may be freed, and its address given to another.
                let mut once = HashSet::new();
                let seeded = if self.child.is_some() { &mut once } else { &mut run.seeded };
                enter_workflow(&run.calls, &instance, seeded);
            }
            Command::Start(id, scope, task) => self.start(run, id, scope, *task).boxed().await?,
            Command::Stop(id) => drop(self.tasks.remove(&id)),
            Command::Enter(scope) => {
                let span = run.span_of(&scope).in_scope(|| spans::step(&scope));
                run.spans.insert(scope, span);
            }
            Command::Leave(scope, status) => {
                if let Some((span, status)) = run.spans.remove(&scope).zip(status) {
                    spans::ended(&span, status);
                }
            }
        }
        Ok(())
    }

    async fn start(
        &mut self,
        run: &mut RunParts,
        id: TaskId,
        scope: Scope,
        task: Task,
    ) -> Result<(), ActorProcessingErr> {
        let (span, finish) = (run.span_of(&scope), self.finisher(run, id));
        if let Some(result) = run.calls.replay.as_ref().and_then(|it| it.task(&scope, &task)) {
            finish(result, None);
            return Ok(());
        }
        let spawn =
            |future| Running::Future { _task: AbortOnDropHandle::new(tokio::spawn(future)) };
        let running = match span.in_scope(|| self.binder.bind(scope.clone(), task)) {
            Ok(BoundTask::Conversation(spec)) => {
                let budget = run.calls.requests.budget.clone();
                let (child, _guard) = Child::new(spec.into(), budget, move |result| match result {
                    Ok(it) => finish(Ok(TaskResult::Ended(it.ending)), it.messages),
                    Err(why) => finish(Err(why), None),
                });
                run.conversations.start(&run.myself, child).await?;
                Running::Conversation { _guard }
            }
            Ok(BoundTask::Call(call)) => return self.start_call(run, id, *call).await,
            Ok(BoundTask::ToolCall(connect)) => {
                let (myself, address) = (run.myself.clone(), self.address(id));
                let connected = connect.map(move |call| match call {
                    Ok(call) => drop(myself.cast(RunMessage::Connected(address, Box::new(call)))),
                    Err(error) => finish(Ok(TaskResult::Ended(Ending::failed(error))), None),
                });
                spawn(connected.boxed())
            }
            Ok(BoundTask::Wait(task)) => {
                let (waits, guard) = (run.calls.waits.clone(), self.guard());
                let wait = async move {
                    let _guard = guard;
                    waits.wait(&scope, task).await
                };
                spawn(wait.map(move |it| finish(it.map(TaskResult::Decided), None)).boxed())
            }
            Ok(BoundTask::Copy(copy)) => {
                spawn(copy.map(move |it| finish(Ok(TaskResult::Copied(it)), None)).boxed())
            }
            Ok(BoundTask::Merge) => {
                let copies = run.calls.copies.clone();
                let merge = async move { copies.merge(&scope).await };
                spawn(merge.map(move |it| finish(it.map(TaskResult::Merge), None)).boxed())
            }
            Ok(BoundTask::Timer(limit)) => {
                let timer = run.calls.requests.time.timer(scope, limit);
                spawn(timer.map(move |()| finish(Ok(TaskResult::Elapsed), None)).boxed())
            }
            Err(error) => {
                finish(Ok(TaskResult::Ended(Ending::failed(error))), None);
                return Ok(());
            }
        };
        self.tasks.insert(id, running);
        Ok(())
    }

    async fn start_call(
        &mut self,
        run: &RunParts,
        id: TaskId,
        call: Call,
    ) -> Result<(), ActorProcessingErr> {
        let worker = worker::spawn(&run.myself, run.calls.clone()).await;
        let worker = WorkerGuard(worker.map_err(|_| "the run is being stopped")?);
        let (span, finish) = (run.span_of(&call.scope), self.finisher(run, id));
        let guard = Some(self.guard().unwrap_or_else(|| run.conversations.services.locks.share()));
        let on_end = Box::new(move |end: Result<_, _>| finish(end.map(TaskResult::Called), None));
        let work = RunCall { call: call.into(), span, guard, on_end };
        worker.0.cast(Box::new(work)).map_err(|_| "a worker has gone")?;
        self.tasks.insert(id, Running::Call { _guard: worker });
        Ok(())
    }

    fn guard(&self) -> Option<Arc<ScopeGuard>> {
        self.child.as_ref().map(|(_, guard)| guard.clone())
    }

    fn address(&self, id: TaskId) -> TaskAddress {
        TaskAddress { child: self.child_id().cloned(), id }
    }

    /// What reports the end of a task.
    fn finisher(
        &self,
        run: &RunParts,
        id: TaskId,
    ) -> impl FnOnce(Result<TaskResult, Suspend>, Option<Vec<Message>>) + use<> {
        let (myself, address) = (run.myself.clone(), self.address(id));
        move |result, messages| {
            drop(myself.cast(RunMessage::Finished(address, Box::new(result), messages)))
        }
    }
}
