//! The actor that serves one model's queue, whenever a place frees up or a wait ends.

use std::{sync::Arc, time::Instant};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio_util::task::AbortOnDropHandle;

use super::state::Provider;

pub struct ProviderActor(pub Arc<Provider>);

pub enum Message {
    Dispatch,
    #[cfg(test)]
    Panic,
}

/// A wake-up that is set for a time.
pub struct Alarm {
    time: Instant,
    _task: AbortOnDropHandle<()>,
}

impl Actor for ProviderActor {
    type Msg = Message;
    type State = Option<Alarm>;
    type Arguments = ();

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        (): (),
    ) -> Result<Self::State, ActorProcessingErr> {
        *self.0.actor.lock() = Some(myself.clone());
        myself.cast(Message::Dispatch)?;
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        alarm: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Dispatch => {
                let next = self.0.dispatch();
                if next != alarm.as_ref().map(|alarm| alarm.time) {
                    *alarm = next.map(|time| Alarm::set(time, myself));
                }
            }
            #[cfg(test)]
            Message::Panic => panic!("injected"),
        }
        Ok(())
    }
}

impl Alarm {
    fn set(time: Instant, actor: ActorRef<Message>) -> Self {
        let task = tokio::spawn(async move {
            tokio::time::sleep_until(time.into()).await;
            let _ = actor.cast(Message::Dispatch);
        });
        Self { time, _task: AbortOnDropHandle::new(task) }
    }
}
