//! What a run is started with, and the services that are made from that.

use std::sync::{Arc, Weak};

use tokio::sync::oneshot;

use crate::{
    actors::conversation::ConversationServices,
    bind::{BindContext, BoundAgent, BoundWorkflow},
    journal::{Journal, RunState, SharedState},
    services::{
        call::{
            Calls, HostServices, SubagentServices, interceptor::ToolInterceptor, once::OnceKeys,
            replay::Replay,
        },
        control::Control,
        copies::Copies,
        deferred::{Deferring, Outbox},
        delegation::{Delegator, Supervisor},
        lifecycle::Lifecycle,
        opening::Opener,
        provider::Providers,
        request::Requests,
        reuse::SourceRun,
        run_budget::{RunBudget, SharedCap},
        scope_locks::ScopeLocks,
        shared_budget::Spender,
        spec::PriorHistory,
        time_budget::TimeBudget,
        turn::Turns,
        waits::Waits,
    },
    store::{Log, Store},
    tool::{ConfiguredTool, Workspace},
    types::{Message, RunId, Scope, SharedBudget, Sleep, Start, User},
    workflow::Schema,
};

/// A claimed run whose start or resumption has been journalled.
pub struct Launch {
    pub id: RunId,
    pub start: Arc<Start>,
    pub is_resumed: bool,
    pub journal: Arc<Journal>,
    pub state: SharedState,
    pub workspace: Arc<Workspace>,
    pub shared_cap: Option<Arc<dyn SharedCap>>,
    pub outbox: Option<Arc<Outbox>>,
    pub spender: Arc<Spender>,
    /// Those that a program gave it.
    pub shared_budgets: Vec<SharedBudget>,
    pub interceptor: Option<Arc<dyn ToolInterceptor>>,
    pub replay: Option<Arc<dyn Replay>>,
    pub work: Work,
    /// The run that it reuses.
    pub source: Option<Box<SourceRun>>,
    pub sleep: Sleep,
    pub bind_context: Weak<BindContext>,
    /// The claim on its session, which ends when the run stops.
    pub session: Option<Box<dyn Log>>,
}

pub enum Work {
    /// A workflow's steps.
    Steps(Arc<BoundWorkflow>),
    /// One turn of one agent.
    Turn {
        workflow: Arc<BoundWorkflow>,
        agent: Arc<BoundAgent>,
        task: User,
        prior: PriorHistory,
        output: Option<Schema>,
    },
    /// A function of the program's, which delegates.
    Code { workflow: Arc<BoundWorkflow>, code: Arc<ConfiguredTool> },
    /// Only the notifications that a stopped run owes.
    Notifications(Arc<BoundWorkflow>),
}

/// What the orchestrator lends a run.
pub struct RunDeps {
    pub providers: Providers,
    pub store: Arc<dyn Store>,
    pub control: Control,
    pub finished: oneshot::Sender<Box<Finished>>,
}

/// A run that has stopped and been released.
pub struct Finished {
    pub state: RunState,
    /// The history of a [`Work::Turn`] that reached its end.
    pub messages: Option<Vec<Message>>,
}

impl Work {
    pub fn workflow(&self) -> &Arc<BoundWorkflow> {
        match self {
            Self::Steps(workflow)
            | Self::Notifications(workflow)
            | Self::Turn { workflow, .. }
            | Self::Code { workflow, .. } => workflow,
        }
    }
}

impl Launch {
    pub(super) fn into_services(
        self,
        RunDeps { providers, store, control, .. }: &RunDeps,
        supervisor: Supervisor,
    ) -> (Work, ConversationServices, Lifecycle) {
        let Self { journal, state, workspace, shared_cap, interceptor, bind_context, work, .. } =
            self;
        let kv = workspace.kv.clone();
        let budget =
            Arc::new(RunBudget::new(journal.clone(), shared_cap, self.spender, control.clone()));
        budget.join(&Scope::default(), self.shared_budgets);
        let time = Arc::new(TimeBudget::new(&journal));
        let waits = Arc::new(Waits::new(journal.clone(), kv.clone()));
        let locks = Arc::new(ScopeLocks::default());
        let deferring = self.outbox.map(|outbox| Arc::new(Deferring::new(outbox)));
        let requests = Requests {
            deferring: deferring.clone(),
            providers: providers.clone(),
            budget: budget.clone(),
            time: time.clone(),
            journal: journal.clone(),
        };
        let requests = Arc::new(requests);
        let host = HostServices {
            journal: journal.clone(),
            store: store.clone(),
            state: Arc::new(state),
            waits: waits.clone(),
            subagents: Arc::new(SubagentServices {
                delegator: Delegator {
                    journal: journal.clone(),
                    budget: budget.clone(),
                    waits: waits.clone(),
                    control: control.clone(),
                    locks: locks.clone(),
                    supervisor,
                },
                time: time.clone(),
                control: control.clone(),
                bind_context,
                keys: workspace.keys.clone(),
                sleep: self.sleep,
                deferring,
            }),
        };
        let calls = Calls {
            journal: journal.clone(),
            control: control.clone(),
            waits: waits.clone(),
            once_keys: OnceKeys::new(journal.clone(), waits.clone(), store.clone(), &workspace),
            requests: requests.clone(),
            workspace: workspace.clone(),
            copies: Arc::new(Copies::new(journal.clone(), locks.clone(), workspace.clone())),
            host: Arc::new(host),
            interceptor,
            replay: self.replay.clone(),
        };
        let services = ConversationServices {
            opener: Opener {
                journal: journal.clone(),
                store: store.clone(),
                workspace,
                replay: self.replay.clone(),
            },
            turns: Turns { requests, control: control.clone(), replay: self.replay },
            calls: Arc::new(calls),
            locks: locks.clone(),
        };
        (
            work,
            services,
            Lifecycle {
                journal,
                kv,
                control: control.clone(),
                budget,
                time,
                waits,
                locks,
                notifier: None,
                session: self.session.into(),
            },
        )
    }
}
