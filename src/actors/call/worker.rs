//! The actor of one call. It lives until the call ends or pauses, and dies with its conversation.

use std::sync::Arc;

use futures_util::FutureExt;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef};
use tracing::Instrument;

use super::Call;
use crate::actors::{
    context::{Paused, Tenancy},
    conversation::ConversationMessage,
};

pub async fn spawn(
    conversation: &ActorRef<ConversationMessage>,
    call: Call,
    tenancy: Option<Arc<Tenancy>>,
) -> Result<ActorId, Paused> {
    // Spawning fails only when the conversation is being killed.
    let (worker, _) = conversation.spawn_linked(None, Worker, ()).await.map_err(|_| Paused)?;
    let job = Job {
        call,
        conversation: conversation.clone(),
        span: tracing::Span::current(),
        _tenancy: tenancy,
    };
    worker.cast(Box::new(job)).map_err(|_| Paused)?;
    Ok(worker.get_id())
}

struct Worker;

struct Job {
    call: Call,
    conversation: ActorRef<ConversationMessage>,
    span: tracing::Span,
    _tenancy: Option<Arc<Tenancy>>,
}

impl Actor for Worker {
    type Msg = Box<Job>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        myself: ActorRef<Self::Msg>,
        job: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let outcome = job.call.perform().instrument(job.span.clone()).boxed().await;
        let _ = job.conversation.cast(ConversationMessage::CallStopped(job.call.number, outcome));
        myself.stop(None);
        Ok(())
    }
}
