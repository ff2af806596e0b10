//! Making the notifications that a claimed run owes, one at a time and in order.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures_util::future::BoxFuture;
use tokio::sync::Notify;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};
use tracing::Instrument;

use super::due::{NOTIFYING, due};
use crate::{
    bind::BoundWorkflow,
    services::call::{Call, Caller, Calls},
    telemetry,
    types::{
        CallEnd, CallResult, CallStatus, Ending, Error, Notification, Record, Result, Scope,
        Status, Suspend,
    },
    workflow::Variables,
};

/// It begins at once with what an earlier process left owed. Dropping it cuts off the call under way.
pub struct Notifier {
    shared: Arc<Shared>,
    /// Set when it has made all that it is going to.
    finished: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

/// Makes a call on a worker, which keeps the guard until the call has ended or is gone.
type Perform = Box<dyn Fn(Call, Arc<DropGuard>) -> Performing + Send + Sync>;
type Performing = BoxFuture<'static, Result<CallEnd, Suspend>>;

struct Shared {
    perform: Perform,
    calls: Arc<Calls>,
    workflow: Arc<BoundWorkflow>,
    /// Holds `inputs` and `run`.
    variables: Variables,
    changed: Notify,
    /// No more will be due.
    is_closed: AtomicBool,
}

impl Notifier {
    /// `None` if the run will notify nobody, as in a backtest.
    pub fn start(
        calls: &Arc<Calls>,
        workflow: &Arc<BoundWorkflow>,
        variables: &Variables,
        perform: impl Fn(Call, Arc<DropGuard>) -> Performing + Send + Sync + 'static,
    ) -> Option<Arc<Self>> {
        // An edit may have removed the rule since.
        let owes = calls.journal.state(|it| it.notifications.are_owed());
        if calls.replay.is_some() || (workflow.definition.notify.is_empty() && !owes) {
            return None;
        }
        telemetry::runs::notifier_started(&workflow.definition.name);
        let shared = Arc::new(Shared {
            perform: Box::new(perform),
            calls: calls.clone(),
            workflow: workflow.clone(),
            variables: variables.clone(),
            changed: Notify::new(),
            is_closed: false.into(),
        });
        let finished = CancellationToken::new();
        let (own, guard) = (shared.clone(), Arc::new(finished.clone().drop_guard()));
        let work = async move {
            tokio::select! {
                biased;
                () = own.until_told_to_stop() => {}
                // The run meets a failure of the store by itself, and reports it.
                _ = own.make_all(&guard) => {}
            }
        };
        let _task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        Some(Arc::new(Self { shared, finished, _task }))
    }

    /// For a run whose work all waits, and that stays to sleep through a timer.
    pub fn tell_of_questions(&self) {
        if let Some(record) = self.due(&Ending::new(Status::Waiting)) {
            self.shared.calls.journal.append(&Scope::default(), vec![record]);
            self.shared.changed.notify_one();
        }
    }

    /// The record that goes into the entry which stops the run.
    pub async fn before_stop(&self, ending: &Ending) -> Option<Record> {
        let (Calls { journal, workspace, .. }, due) = (&*self.shared.calls, self.due(ending));
        let (start, owes) = journal.state(|it| (it.start.clone(), it.notifications.are_owed()));
        if let Some(start) = start.filter(|it| it.group.is_none() && (owes || due.is_some())) {
            // Without it a server does not find the run, but a resume still makes what is owed.
            let _ = workspace.kv.put(NOTIFYING, journal.run().as_str(), &start.name).await;
        }
        due
    }

    /// Waits until the stopped run owes nothing, or is interrupted.
    pub async fn finish(&self) {
        let Shared { calls, changed, is_closed, .. } = &*self.shared;
        is_closed.store(true, Ordering::Release);
        changed.notify_one();
        self.finished.cancelled().await;
        let is_done = calls.journal.state(|it| {
            let is_listed = it.start.as_ref().is_some_and(|start| start.group.is_none());
            is_listed && it.notifications.were_ever_due() && !it.notifications.are_owed()
        });
        if is_done && self.sync().await.is_ok() {
            let _ = calls.workspace.kv.remove(NOTIFYING, calls.journal.run().as_str()).await;
        }
    }

    /// It works after the run has stopped.
    pub async fn sync(&self) -> Result<()> {
        self.shared.calls.journal.sync_for(&Scope::of_notification(0)).await
    }

    fn due(&self, ending: &Ending) -> Option<Record> {
        let Shared { calls, workflow, .. } = &*self.shared;
        calls.journal.state(|state| due(&workflow.definition, calls.journal.run(), state, ending))
    }
}

impl Shared {
    /// A completed run cannot be cancelled, so an attempt at that changes nothing.
    async fn until_told_to_stop(&self) {
        let Calls { control, journal, .. } = &*self.calls;
        let cancelled = async {
            control.until_cancelled().await;
            if journal
                .state(|it| it.ending.as_ref().is_some_and(|it| it.status == Status::Completed))
            {
                std::future::pending().await
            }
        };
        tokio::select! {
            biased;
            () = control.until_interrupted() => {}
            () = cancelled => {}
        }
    }

    async fn make_all(&self, guard: &Arc<DropGuard>) -> Result<(), Suspend> {
        loop {
            let is_closed = self.is_closed.load(Ordering::Acquire);
            match self.first_owed() {
                Some((number, notification)) => self.make(number, notification, guard).await?,
                None if is_closed => return Ok(()),
                None => self.changed.notified().await,
            }
        }
    }

    fn first_owed(&self) -> Option<(u32, Notification)> {
        self.calls.journal.state(|it| it.notifications.owed().next().map(|(n, it)| (n, it.clone())))
    }

    async fn make(
        &self,
        number: u32,
        notification: Notification,
        guard: &Arc<DropGuard>,
    ) -> Result<(), Suspend> {
        let (journal, scope) = (&self.calls.journal, Scope::of_notification(number));
        journal.sync_for(&scope).await.map_err(Suspend::Storage)?;
        let failure = |why: &str| CallResult::error(CallStatus::Failed, why);
        let result = match self.call(&scope, &notification).await {
            Err(why) => failure(&why.to_string()),
            Ok(call) => match (self.perform)(call, guard.clone()).await {
                Ok(end) => end.result,
                // The notification stays owed, for whoever takes up the run next.
                Err(why @ (Suspend::Storage(_) | Suspend::Stopping)) => return Err(why),
                Err(Suspend::Waiting) => failure(
                    "an attempt may or may not have had its effect, so it is not made again",
                ),
                Err(why) => {
                    failure(why.ending().error.as_deref().unwrap_or("it cannot start other work"))
                }
            },
        };
        telemetry::runs::notified(
            journal.run(),
            &self.workflow.definition.name,
            &notification.tool,
            &result,
        );
        if self.first_owed().is_some_and(|(first, _)| first == number) {
            let ended =
                Record::CallEnded { call: 0, tool: notification.tool, result: Box::new(result) };
            journal.append(&scope, vec![ended]);
        }
        Ok(())
    }

    async fn call(&self, scope: &Scope, notification: &Notification) -> Result<Call> {
        notification.error.as_ref().map_or(Ok(()), |why| Err(Error::invalid(why)))?;
        let tool = self.workflow.tool(&notification.tool)?.connect(&self.calls.workspace).await?;
        let arguments = tool.conform((*notification.arguments).clone()).map_err(Error::invalid)?;
        Ok(Call {
            caller: Caller::ToolStep { state_at: self.calls.journal.state(|it| it.last_seq) },
            scope: scope.clone(),
            number: 0,
            workflow: self.workflow.clone(),
            variables: self.variables.clone(),
            tool,
            arguments: Arc::new(arguments),
        })
    }
}
