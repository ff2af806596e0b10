//! Pulling from a stream: a queue that workers share, and a tail that one reader follows.

use std::time::Duration;

use async_nats::{
    Message, Subject,
    jetstream::{
        ErrorCode,
        consumer::{AckPolicy, DeliverPolicy, pull::Config},
    },
};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{Stream, api::Api, frame::Frame, members::LEASE};
use crate::types::Result;

/// How long an answer that is due at once may take.
const PATIENCE: Duration = Duration::from_secs(2);
const TAIL_BATCH: usize = 256;
/// Keeps a burst of large messages below what a server buffers for one client.
const PULL_BYTES: usize = 16 << 20;
const TAIL_WAIT: Duration = Duration::from_secs(1);
/// The server forgets a tail whose reader was killed.
const TAIL_LIFE: Duration = Duration::from_secs(60);

/// Each message goes to one worker, and again to another if that one goes silent for a lease.
#[derive(Clone)]
pub struct Queue {
    api: Api,
    name: String,
}

pub struct Delivery {
    api: Api,
    frame: Frame,
    reply: Subject,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Depth {
    #[serde(rename = "num_pending")]
    pub waiting: u64,
    #[serde(rename = "num_ack_pending")]
    pub taken: u64,
}

/// The messages on some subjects from a number on, in order, with none missed.
pub struct Tail {
    api: Api,
    stream: Stream,
    filter: String,
    next: u64,
    /// The consumer of the moment, and how many messages it has delivered.
    consumer: Option<(String, u64)>,
}

#[derive(Default, Serialize)]
struct Pull {
    batch: usize,
    max_bytes: usize,
    no_wait: bool,
    /// In nanoseconds.
    expires: u128,
}

impl Queue {
    pub(super) fn new(api: Api, name: String) -> Self {
        Self { api, name }
    }

    pub async fn create(&self) -> Result<()> {
        let config = Config {
            durable_name: Some(self.name.clone()),
            filter_subject: self.subject(),
            ack_policy: AckPolicy::Explicit,
            ack_wait: LEASE,
            max_ack_pending: -1,
            ..Config::default()
        };
        create(&self.api, Stream::Queue, &self.name, config).await
    }

    /// Deletes it, with all that it holds.
    pub async fn destroy(&self) -> Result<()> {
        let operation = format!("CONSUMER.DELETE.{}.{}", Stream::Queue.name(), self.name);
        match self.api.ask::<IgnoredAny>(&operation).await {
            Err(fault) if !fault.is(ErrorCode::CONSUMER_NOT_FOUND) => Err(self.api.explain(fault)),
            _ => self.api.erase(Stream::Queue, &self.subject()).await,
        }
    }

    pub async fn push(&self, body: &[u8]) -> Result<()> {
        self.api.send(&self.subject(), body).await.map(drop)
    }

    /// Up to `most` of the messages that wait now. None while the server is away.
    pub async fn take(&self, most: usize) -> Vec<Delivery> {
        let request = Pull { batch: most, no_wait: true, ..Pull::default() };
        let (messages, _) = pull(&self.api, Stream::Queue, &self.name, request).await;
        let delivery = |message: Message| {
            let frame = Frame::parse(0, message.payload).ok()?;
            Some(Delivery { api: self.api.clone(), frame, reply: message.reply? })
        };
        messages.into_iter().filter_map(delivery).collect()
    }

    /// `None` if it does not exist.
    pub async fn depth(&self) -> Result<Option<Depth>> {
        let operation = format!("CONSUMER.INFO.{}.{}", Stream::Queue.name(), self.name);
        match self.api.ask(&operation).await {
            Err(fault) if fault.is(ErrorCode::CONSUMER_NOT_FOUND) => Ok(None),
            depth => depth.map(Some).map_err(|fault| self.api.explain(fault)),
        }
    }

    fn subject(&self) -> String {
        Stream::Queue.subject(&self.name)
    }
}

/// A signal that is lost only makes the message come again, or sooner.
impl Delivery {
    /// `None` if the queue has been destroyed.
    pub async fn body(&self) -> Result<Option<Bytes>> {
        self.api.body(&self.frame).await
    }

    /// Keeps the message from others for as long as this is polled.
    pub async fn keep(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            self.signal("+WPI".into()).await;
        }
    }

    pub async fn finish(self) {
        self.signal("+ACK".into()).await;
    }

    pub async fn give_back(self, delay: Duration) {
        self.signal(format!(r#"-NAK {{"delay":{}}}"#, delay.as_nanos())).await;
    }

    async fn signal(&self, signal: String) {
        let _ = self.api.client.publish(self.reply.clone(), signal.into()).await;
    }
}

impl Tail {
    pub(super) fn new(api: Api, stream: Stream, filter: String, next: u64) -> Self {
        Self { api, stream, filter, next, consumer: None }
    }

    /// The bodies that come within a second or so. A gap or a silence starts a new consumer.
    pub async fn next(&mut self) -> Result<Vec<Bytes>> {
        let (name, mut delivered) = match self.consumer.take() {
            Some(consumer) => consumer,
            None => (self.subscribe().await?, 0),
        };
        let expires = TAIL_WAIT.as_nanos();
        let request = Pull { batch: TAIL_BATCH, no_wait: true, expires, ..Pull::default() };
        let (messages, mut is_sound) = pull(&self.api, self.stream, &name, request).await;
        let mut bodies = Vec::new();
        for message in messages {
            let numbers = message.reply.as_deref().and_then(numbers_in);
            let Some((seq, _)) = numbers.filter(|(_, count)| *count == delivered + 1) else {
                is_sound = false;
                break;
            };
            bodies.extend(self.api.body(&Frame::parse(seq, message.payload)?).await?);
            (self.next, delivered) = (seq + 1, delivered + 1);
        }
        self.consumer = is_sound.then_some((name, delivered));
        Ok(bodies)
    }

    async fn subscribe(&self) -> Result<String> {
        let name = format!("tail-{:016x}", fastrand::u64(..));
        let config = Config {
            // A durable one has replicas, and so is never placed on a node that has just died.
            durable_name: Some(name.clone()),
            filter_subject: self.filter.clone(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: self.next },
            ack_policy: AckPolicy::None,
            inactive_threshold: TAIL_LIFE,
            memory_storage: true,
            ..Config::default()
        };
        create(&self.api, self.stream, &name, config).await.map(|()| name)
    }
}

async fn create(api: &Api, stream: Stream, name: &str, config: Config) -> Result<()> {
    #[derive(Serialize)]
    struct Create {
        stream_name: &'static str,
        config: Config,
    }
    let operation = format!("CONSUMER.CREATE.{}.{name}", stream.name());
    let created =
        api.call::<IgnoredAny>(&operation, &Create { stream_name: stream.name(), config }).await;
    created.map(drop).map_err(|fault| api.explain(fault))
}

/// The messages that came, and whether the server saw the request to its end.
async fn pull(api: &Api, stream: Stream, consumer: &str, request: Pull) -> (Vec<Message>, bool) {
    let mut messages = Vec::new();
    let receive = async {
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{consumer}", stream.name());
        let body = serde_json::to_vec(&Pull { max_bytes: PULL_BYTES, ..request }).ok()?;
        let address = api.client.new_inbox();
        let mut inbox = api.client.subscribe(address.clone()).await.ok()?;
        api.client.publish_with_reply(subject, address, body.into()).await.ok()?;
        while messages.len() < request.batch {
            let message = tokio::time::timeout(TAIL_WAIT + PATIENCE, inbox.next()).await.ok()??;
            match message.status.map(|status| status.as_u16()) {
                None => messages.push(message),
                Some(404 | 408) => break,
                Some(_) => return message.description?.contains("MaxBytes").then_some(()),
            }
        }
        Some(())
    };
    let is_sound = receive.await.is_some();
    if !is_sound {
        tokio::time::sleep(PATIENCE / 10).await;
    }
    (messages, is_sound)
}

/// A message's number in its stream, and among those that its consumer has delivered.
fn numbers_in(reply: &str) -> Option<(u64, u64)> {
    let tokens: Vec<_> = reply.split('.').collect();
    // The longer form has a domain and an account in front.
    let at = if tokens.len() == 9 { 5 } else { 7 };
    Some((tokens.get(at)?.parse().ok()?, tokens.get(at + 1)?.parse().ok()?))
}
