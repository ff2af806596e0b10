//! The actor of one run. It supervises every conversation in the run's tree, and restarts one that
//! panics from the journal while the others go on.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
    time::Instant,
};

use parking_lot::Mutex;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::{sync::oneshot, task::JoinSet};
use tracing::Instrument;

use super::{
    Control, Finished, Launch, Work,
    context::{Clock, Paused, RunContext, Tenancies},
    conversation::{Brief, Conclusion, ConversationActor, ConversationMessage},
    desk::Desk,
    lifecycle,
    orchestrator::LiveRuns,
    provider::Providers,
    treasury::Treasury,
};
use crate::{
    policy::backoff,
    store::Store,
    telemetry,
    types::{Ending, RunId, Scope},
};

/// Restarts in a row, with no reply from a model between them.
const MAX_RESTARTS: u32 = 5;
/// A panic needs no rest as a provider does; the pause only keeps a broken loop from spinning.
const RESTART_SPEEDUP: u32 = 20;

/// Runs the conversation that `brief` describes, or takes it up where the journal leaves it.
/// Dropping the future stops it and all below it.
pub async fn converse(run: &RunContext, brief: Brief) -> Result<Conclusion, Paused> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
    let (sender, conclusion) = oneshot::channel();
    let mut dismissal = Dismissal { run, id, scope: brief.scope.clone(), is_paused: false };
    let engagement =
        Engagement { brief, sender: Mutex::new(Some(sender)), restarts: AtomicU32::new(0) };
    run.actor.cast(RunMessage::Engage(id, Arc::new(engagement))).map_err(|_| Paused)?;
    let conclusion = conclusion.await.unwrap_or(Err(Paused));
    dismissal.is_paused = conclusion.is_err();
    conclusion
}

/// One conversation, across its restarts.
pub struct Engagement {
    pub brief: Brief,
    sender: Mutex<Option<oneshot::Sender<Result<Conclusion, Paused>>>>,
    restarts: AtomicU32,
}

impl Engagement {
    pub fn conclude(&self, conclusion: Result<Conclusion, Paused>) {
        if let Some(sender) = self.sender.lock().take() {
            let _ = sender.send(conclusion);
        }
    }

    pub fn made_progress(&self) {
        self.restarts.store(0, Ordering::Relaxed);
    }
}

struct Dismissal<'a> {
    run: &'a RunContext,
    id: u64,
    scope: Scope,
    is_paused: bool,
}

impl Drop for Dismissal<'_> {
    fn drop(&mut self) {
        let _ = self.run.actor.cast(RunMessage::Dismiss(self.id));
        if self.is_paused {
            self.run.treasury.stall(&self.scope);
        } else {
            self.run.treasury.close(&self.scope);
        }
    }
}

pub struct RunActor;

pub enum RunMessage {
    Engage(u64, Arc<Engagement>),
    Restart(u64),
    Dismiss(u64),
    /// A person has decided something.
    Wake,
}

/// What the orchestrator lends a run.
pub struct Setting {
    pub providers: Providers,
    pub store: Arc<dyn Store>,
    pub live: LiveRuns,
    pub control: Control,
    pub finished: oneshot::Sender<Finished>,
}

pub struct Supervision {
    run: Arc<RunContext>,
    engagements: HashMap<u64, (Arc<Engagement>, Option<ActorRef<ConversationMessage>>)>,
    /// Owns the task that walks the steps, so that it ends with this actor.
    _lifecycle: JoinSet<()>,
}

impl Actor for RunActor {
    type Msg = RunMessage;
    type State = Supervision;
    type Arguments = Box<(Launch, Setting)>;

    async fn pre_start(
        &self,
        myself: ActorRef<RunMessage>,
        arguments: Self::Arguments,
    ) -> Result<Supervision, ActorProcessingErr> {
        let (mut launch, setting) = *arguments;
        let session = launch.session.take();
        let (run, work) = open(launch, &setting, myself.clone());
        let presence = Presence::enter(&run, setting.live);
        let (context, span) = (run.clone(), run.span.clone());
        let mut lifecycle = JoinSet::new();
        let live = async move {
            let finished = lifecycle::run(&context, work).await;
            drop((session, presence, context));
            let _ = setting.finished.send(finished);
            myself.stop(None);
        };
        lifecycle.spawn(live.instrument(span));
        Ok(Supervision { run, engagements: HashMap::new(), _lifecycle: lifecycle })
    }

    async fn handle(
        &self,
        myself: ActorRef<RunMessage>,
        message: RunMessage,
        state: &mut Supervision,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            RunMessage::Engage(id, engagement) => {
                state.engagements.insert(id, (engagement, None));
                state.spawn(id, &myself).await?;
            }
            RunMessage::Restart(id) => state.spawn(id, &myself).await?,
            RunMessage::Dismiss(id) => {
                if let Some((_, Some(actor))) = state.engagements.remove(&id) {
                    actor.kill();
                }
            }
            RunMessage::Wake => {
                for actor in state.engagements.values().filter_map(|(_, actor)| actor.as_ref()) {
                    let _ = actor.cast(ConversationMessage::Advance);
                }
            }
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<RunMessage>,
        event: SupervisionEvent,
        state: &mut Supervision,
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorFailed(actor, why) = event {
            state.restart(actor.get_id(), &why, &myself);
        }
        Ok(())
    }
}

impl Supervision {
    async fn spawn(
        &mut self,
        id: u64,
        myself: &ActorRef<RunMessage>,
    ) -> Result<(), ActorProcessingErr> {
        if let Some((engagement, actor)) = self.engagements.get_mut(&id) {
            let arguments = (self.run.clone(), engagement.clone());
            *actor = Some(myself.spawn_linked(None, ConversationActor, arguments).await?.0);
        }
        Ok(())
    }

    fn restart(
        &mut self,
        failed: ActorId,
        why: &ActorProcessingErr,
        myself: &ActorRef<RunMessage>,
    ) {
        let is_failed =
            |actor: &Option<ActorRef<_>>| actor.as_ref().is_some_and(|it| it.get_id() == failed);
        let Some((&id, (engagement, actor))) =
            self.engagements.iter_mut().find(|(_, it)| is_failed(&it.1))
        else {
            return;
        };
        *actor = None;
        let restarts = engagement.restarts.fetch_add(1, Ordering::Relaxed);
        if restarts >= MAX_RESTARTS {
            let ending = Ending::failed(format!(
                "the agent panicked {} times in a row: {why}",
                restarts + 1
            ));
            return engagement.conclude(Ok(Conclusion { ending, messages: None }));
        }
        let span = &self.run.span;
        tracing::warn!(parent: span, path = %engagement.brief.scope, %why, "restarting a conversation");
        telemetry::runs::conversation_restarted();
        myself.send_after(backoff(restarts, fastrand::f64()) / RESTART_SPEEDUP, move || {
            RunMessage::Restart(id)
        });
    }
}

fn open(launch: Launch, setting: &Setting, actor: ActorRef<RunMessage>) -> (Arc<RunContext>, Work) {
    let Launch { id, start, journal, state, workspace, shared_cap, work, lender, .. } = launch;
    let (limits, attempt, worked) = journal.progress(|it| (it.limits, it.attempt, it.worked()));
    let span = telemetry::spans::run(&id, &start.name);
    let run = RunContext {
        treasury: Treasury::new(journal.clone(), shared_cap, setting.control.clone()),
        desk: Desk::new(journal.clone(), workspace.keyed.clone()),
        clock: Clock { limit: limits.time, used_before: worked, since: Instant::now() },
        providers: setting.providers.clone(),
        store: setting.store.clone(),
        control: setting.control.clone(),
        pause: OnceLock::new(),
        tenancies: Tenancies::default(),
        once_tickets: Mutex::default(),
        id,
        start,
        limits,
        attempt,
        journal,
        state,
        workspace,
        actor,
        lender,
        stand_in: launch.stand_in,
        span,
    };
    (Arc::new(run), work)
}

/// Lists a run as live until it has stopped, however that happens.
struct Presence {
    id: RunId,
    control: Control,
    live: LiveRuns,
}

impl Presence {
    fn enter(run: &RunContext, live: LiveRuns) -> Self {
        live.insert(run.id.clone(), run.control.clone());
        Self { id: run.id.clone(), control: run.control.clone(), live }
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.live.remove_if(&self.id, |_, control| control.is(&self.control));
        self.control.mark_stopped();
    }
}
