//! The actor of one conversation: it asks the machine what is next, and does it.

mod ask;
mod brief;
mod calls;
mod fit;

use std::sync::Arc;

use futures_util::FutureExt;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};
use serde_json::Value;
use tracing::Instrument;

pub use self::brief::{Brief, Conclusion, Earlier};
use self::calls::Slot;
use super::{
    context::{Paused, RunContext, Tenancy},
    run::Engagement,
};
use crate::{
    agent::{Machine, Next, Rules, compress::Pressure},
    telemetry,
    types::{Ending, Record},
};

pub struct ConversationActor;

pub enum ConversationMessage {
    Advance,
    /// A worker has journalled this record of its call's end, or its call has paused.
    CallStopped(u32, Result<Record, Paused>),
}

pub struct Conversation {
    run: Arc<RunContext>,
    engagement: Arc<Engagement>,
    myself: ActorRef<ConversationMessage>,
    machine: Machine,
    /// Taken, and the journal replayed, at the first message.
    tenancy: Option<Arc<Tenancy>>,
    /// The open calls that have been handed out, in the model's order.
    slots: Vec<Slot>,
    pressure: Pressure,
    span: tracing::Span,
}

impl Conversation {
    /// The loop. It returns `None` to wait for the tool workers.
    async fn advance(&mut self) -> Result<Option<Ending>, Paused> {
        if self.tenancy.is_none()
            && let Err(ending) = self.take_up().boxed().await?
        {
            return Ok(Some(ending));
        }
        loop {
            match self.next() {
                Next::Open => match self.opening().boxed().await? {
                    Ok(records) => self.record(records),
                    Err(ending) => return Ok(Some(ending)),
                },
                Next::Record(records) => self.record(records),
                Next::Ask => self.ask().boxed().await?,
                Next::Call if self.hand_out_calls().await? => return Ok(None),
                Next::Call => {}
                Next::Done(ending) => return Ok(Some(ending)),
            }
        }
    }

    fn next(&self) -> Next {
        let brief = self.brief();
        let read_answer = |text: &str| {
            brief.output.as_ref().map_or_else(|| Ok(Value::from(text)), |it| it.read(text))
        };
        self.machine.next(&Rules {
            settings: &brief.role.settings,
            read_answer: &read_answer,
            attempt: brief.attempt,
            rework: brief.rework.as_ref().map(|(count, feedback)| (*count, feedback)),
        })
    }

    fn record(&mut self, records: Vec<Record>) {
        for record in &records {
            self.count(record);
            self.machine.apply(record);
        }
        self.run.journal.append(&self.engagement.brief.scope, records);
    }

    fn count(&self, record: &Record) {
        match record {
            Record::Opened(opening) => telemetry::runs::conversation_opened(opening),
            Record::Closed(ending) => {
                let role = &self.brief().role;
                let guard = self.machine.tripped_guard(&role.settings);
                telemetry::spans::ended(&self.span, ending.status);
                telemetry::runs::conversation_closed(&role.name, ending.status, guard);
            }
            _ => {}
        }
    }

    fn close(&mut self, ending: Ending) {
        self.record(vec![Record::Closed(Box::new(ending))]);
    }

    fn brief(&self) -> &Brief {
        &self.engagement.brief
    }

    fn conclusion(&self, ending: Ending) -> Conclusion {
        let messages = self.brief().is_whole_run().then(|| self.machine.past().messages);
        Conclusion { ending, messages }
    }
}

impl Actor for ConversationActor {
    type Msg = ConversationMessage;
    type State = Box<Conversation>;
    type Arguments = (Arc<RunContext>, Arc<Engagement>);

    async fn pre_start(
        &self,
        myself: ActorRef<ConversationMessage>,
        (run, engagement): Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        myself.cast(ConversationMessage::Advance)?;
        let Brief { role, scope, span: parent, .. } = &engagement.brief;
        let span = telemetry::spans::agent(parent, &role.name, scope);
        let (machine, slots, pressure) = Default::default();
        Ok(Box::new(Conversation {
            run,
            engagement,
            myself,
            machine,
            tenancy: None,
            slots,
            pressure,
            span,
        }))
    }

    /// Awaiting a model or a lone call here holds nothing up: no worker runs meanwhile, and a kill
    /// interrupts it.
    async fn handle(
        &self,
        myself: ActorRef<ConversationMessage>,
        message: ConversationMessage,
        conversation: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let ConversationMessage::CallStopped(number, outcome) = message {
            conversation.call_stopped(number, outcome);
        }
        let span = conversation.span.clone();
        if let Some(ending) = conversation.advance().instrument(span).await.transpose() {
            conversation.engagement.conclude(ending.map(|ending| conversation.conclusion(ending)));
            myself.stop(None);
        }
        Ok(())
    }

    /// A tool's own panic is caught and becomes its result. If a child fails all the same, its
    /// call is in doubt just as after a crash, so this actor fails too and is replayed.
    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<ConversationMessage>,
        event: SupervisionEvent,
        conversation: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match event {
            SupervisionEvent::ActorFailed(child, why)
                if conversation.has_worker(child.get_id()) =>
            {
                Err(why)
            }
            _ => Ok(()),
        }
    }
}
