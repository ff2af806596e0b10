//! The run's loop: it does what the machine says, and tells the machine what came of it.

use std::{collections::HashMap, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::{
    children::ChildSteps,
    conversations::Conversations,
    driver::{Driver, RunParts},
    end::{LiveRunGuard, LiveRuns, RunEnd},
    launch::{Finished, Launch, RunDeps, Work},
    message::{RunMessage, TaskAddress},
    state_view::replay,
    tasks::TaskBinder,
};
use crate::{
    actors::worker,
    flow::Input,
    services::{
        call::panic_text,
        delegation::Supervise,
        notify::Notifier,
        spec::ConversationResult,
        time_budget::{Activity, ActivityGuard},
        waits::DecisionCursor,
    },
    telemetry::spans,
    types::{Ending, Message, Scope, Sleep, Suspend},
};

pub struct RunActor;

pub struct RunActorState {
    own: Driver,
    children: ChildSteps,
    run: RunParts,
    decisions: DecisionCursor,
    sleep: Sleep,
    /// Stops the run's stopwatch while it sleeps.
    asleep: Option<ActivityGuard>,
    notifier: Option<Arc<Notifier>>,
    messages: Option<Vec<Message>>,
    /// `None` once the run is over.
    on_end: Option<oneshot::Sender<ConversationResult>>,
    _lifecycle: AbortOnDropHandle<()>,
}

impl RunActorState {
    /// Carries out commands until the machines wait for tasks, or the run has stopped.
    async fn advance(&mut self) -> Result<(), ActorProcessingErr> {
        self.asleep = None;
        loop {
            self.hear_decisions();
            if (self.children.are_due() && !self.children.drive(&mut self.run).boxed().await?)
                || !self.own.drive(&mut self.run).await?
            {
                return self.give_way().boxed().await;
            }
            let ending = match self.own.machine.result() {
                None => return Ok(()),
                Some(Ok(ending)) => ending,
                // A decision may have been made too recently to be announced.
                Some(Err(why)) => match self.run.calls.waits.collect().boxed().await {
                    Ok(()) if self.hear_decisions() => continue,
                    Ok(())
                        if why == Suspend::Waiting
                            && !self.run.calls.control.is_draining()
                            && self.run.calls.waits.calls_for_sleep(self.sleep) =>
                    {
                        let time = &self.run.calls.requests.time;
                        self.asleep = Some(time.begin(&Scope::default(), Activity::Waiting));
                        self.notifier.iter().for_each(|it| it.tell_of_questions());
                        return Ok(());
                    }
                    Ok(()) if !self.run.calls.waits.close_unless_decided(self.decisions) => {
                        continue;
                    }
                    Ok(()) => why.ending(),
                    Err(error) => Suspend::Storage(error).ending(),
                },
            };
            let result = ConversationResult { ending, messages: self.messages.take() };
            if let Some(on_end) = self.on_end.take() {
                let _ = on_end.send(result);
            }
            return Ok(());
        }
    }

    /// Lets the journal catch up and other messages in, and then goes on.
    async fn give_way(&mut self) -> Result<(), ActorProcessingErr> {
        if let Err(error) = self.run.calls.journal.sync().await {
            self.run.calls.control.halt_if_fatal(&Suspend::Storage(error));
        }
        Ok(self.run.myself.cast(RunMessage::Advance)?)
    }

    /// Passes on the decisions that have come, and says whether any had.
    fn hear_decisions(&mut self) -> bool {
        let askers = self.run.calls.waits.decided_since(&mut self.decisions);
        let has_news = !askers.is_empty();
        for asker in askers {
            self.run.conversations.wake(&asker);
            self.children.hear_decision(&asker);
            self.own.machine.apply(Input::Decided(asker));
        }
        has_news
    }

    async fn handle(&mut self, message: RunMessage) -> Result<(), ActorProcessingErr> {
        match message {
            RunMessage::Stop => {
                self.on_end = None;
                self.own.stop();
                self.children = ChildSteps::default();
                self.run.spans.clear();
                self.run.conversations.kill_all();
                Ok(())
            }
            _ if self.on_end.is_none() || self.run.calls.control.is_halted() => Ok(()),
            RunMessage::Advance => self.advance().await,
            RunMessage::Finished(TaskAddress { child, id }, result, messages) => {
                if let Err(why) = &*result {
                    self.run.calls.control.halt_if_fatal(why);
                }
                self.messages = messages;
                let driver = child.map_or(Some(&mut self.own), |it| self.children.driver(&it));
                if let Some(driver) = driver {
                    driver.finished(id, *result);
                }
                self.advance().await
            }
            RunMessage::Connected(TaskAddress { child, id }, call) => {
                match child.map_or(Some(&mut self.own), |child| self.children.driver(&child)) {
                    Some(driver) => driver.connected(&self.run, id, *call).boxed().await,
                    None => Ok(()),
                }
            }
            RunMessage::Supervise(Supervise::Conversation(child)) => {
                self.run.conversations.start(&self.run.myself, child).boxed().await
            }
            RunMessage::Supervise(Supervise::Step(spec, on_stop)) => {
                self.children.start(&spec, on_stop, &self.own.binder, &self.run);
                self.advance().await
            }
            RunMessage::Supervise(Supervise::StopStep(scope)) => {
                self.children.stop(&scope, &mut self.run);
                Ok(())
            }
        }
    }

    /// A fault of Petasos itself fails the run, which can then be resumed.
    fn fail(&self, why: impl std::fmt::Display) {
        self.run.calls.control.halt(Ending::failed(format!("Petasos panicked: {why}")));
    }
}

impl Actor for RunActor {
    type Msg = RunMessage;
    type State = Box<RunActorState>;
    type Arguments = Box<(Launch, RunDeps, LiveRuns)>;

    async fn pre_start(
        &self,
        myself: ActorRef<RunMessage>,
        arguments: Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        let (mut launch, deps, live) = *arguments;
        let (start, actor) = (launch.start.clone(), myself.clone());
        let span = spans::run(&launch.id, &start.name);
        let listed = LiveRunGuard::new(launch.id.clone(), deps.control.clone(), live);
        let supervise = Box::new(move |it| actor.cast(RunMessage::Supervise(it)).is_ok());
        let (sleep, source) = (launch.sleep, launch.source.take());
        let (work, services, mut lifecycle) = launch.into_services(&deps, supervise);
        let calls = services.calls.clone();
        let binder = TaskBinder::new(work, start, source, &calls);
        let machine = replay(&binder, &calls);
        let (parent, own_calls) = (myself.get_cell(), calls.clone());
        let perform = move |call, guard| {
            worker::perform(parent.clone(), own_calls.clone(), call, guard).boxed()
        };
        let notifier = span.in_scope(|| {
            Notifier::start(&calls, binder.work.workflow(), &binder.variables, perform)
        });
        lifecycle.notifier.clone_from(&notifier);
        let has_stopped = matches!(binder.work, Work::Notifications(_));

        let (on_end, ended) = oneshot::channel();
        let ending = RunEnd {
            lifecycle,
            start: binder.start.clone(),
            on_failure: match &binder.work {
                Work::Steps(workflow) => workflow.definition.on_failure.clone(),
                Work::Turn { .. } | Work::Code { .. } | Work::Notifications(_) => None,
            },
        };
        let actor = myself.clone();
        let life = async move {
            let finished = match has_stopped {
                true => {
                    let state = ending.lifecycle.only_notify().boxed().await;
                    Box::new(Finished { state, messages: None })
                }
                false => {
                    let send = |message| drop(actor.cast(message));
                    ending
                        .wait_for(ended, || send(RunMessage::Advance), || send(RunMessage::Stop))
                        .await
                }
            };
            drop(listed);
            let _ = deps.finished.send(finished);
            actor.stop(None);
        };
        myself.cast(RunMessage::Advance)?;
        Ok(Box::new(RunActorState {
            own: Driver::new(machine, binder, None),
            children: ChildSteps::default(),
            decisions: DecisionCursor::default(),
            sleep,
            asleep: None,
            notifier,
            messages: None,
            on_end: (!has_stopped).then_some(on_end),
            _lifecycle: AbortOnDropHandle::new(tokio::spawn(life.instrument(span.clone()))),
            run: RunParts {
                myself,
                calls,
                conversations: Conversations::new(services),
                spans: HashMap::from([(Scope::default(), span)]),
                seeded: Default::default(),
            },
        }))
    }

    async fn handle(
        &self,
        _: ActorRef<RunMessage>,
        message: RunMessage,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match AssertUnwindSafe(state.handle(message)).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(why)) => state.fail(why),
            Err(panic) => state.fail(panic_text(&*panic)),
        }
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<RunMessage>,
        event: SupervisionEvent,
        state: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorTerminated(actor, ..) => {
                drop(state.run.conversations.remove(actor.get_id()))
            }
            SupervisionEvent::ActorFailed(actor, why) => {
                match state.run.conversations.remove(actor.get_id()) {
                    Some(child) => {
                        if let Some(wait) = state.run.conversations.after_panic(&child, &why) {
                            let again = Supervise::Conversation(child);
                            myself.send_after(wait, move || RunMessage::Supervise(again));
                        }
                    }
                    None => state.fail(why),
                }
            }
            _ => {}
        }
        Ok(())
    }
}
