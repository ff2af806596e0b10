//! Requests to JetStream, repeated for as long as the server is away or is choosing a leader.

use std::time::{Duration, Instant};

use async_nats::{
    Client, Request, RequestErrorKind,
    jetstream::{self, ErrorCode, response::Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::Stream;
use crate::types::{Error, Result};

/// An outage shorter than this only delays the work.
const LONGEST_OUTAGE: Duration = Duration::from_secs(60);
/// A try waits for its answer this long, and longer as the outage goes on.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    /// The URL without its credentials.
    pub address: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The request may have been carried out, or not.
    #[error("{0}")]
    Unanswered(String),
    #[error(transparent)]
    Refused(jetstream::Error),
    #[error("{0}")]
    Unusable(String),
}

/// Counts the time spent trying, so that a process that was paused does not give up on waking.
pub struct Tries {
    began: Instant,
    spent: Duration,
}

#[derive(Deserialize)]
pub struct Receipt {
    pub seq: u64,
    #[serde(default)]
    pub duplicate: bool,
}

/// Which stored message to get.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Which<'a> {
    At { seq: u64 },
    Last { last_by_subj: &'a str },
    Next { seq: u64, next_by_subj: &'a str },
}

impl Api {
    /// Calls `$JS.API.<operation>`.
    pub async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        body: &(impl Serialize + Sync),
    ) -> Result<T, Fault> {
        let body = serde_json::to_vec(body).map_err(|why| Fault::Unusable(why.to_string()))?;
        self.request(&format!("$JS.API.{operation}"), body.into()).await
    }

    /// Calls an operation that takes no arguments.
    pub async fn ask<T: DeserializeOwned>(&self, operation: &str) -> Result<T, Fault> {
        self.request(&format!("$JS.API.{operation}"), Bytes::new()).await
    }

    /// Stores a message at least once, and returns its number.
    pub async fn publish(&self, subject: &str, payload: Bytes) -> Result<u64> {
        let receipt = self.request::<Receipt>(subject, payload).await;
        receipt.map(|receipt| receipt.seq).map_err(|fault| self.explain(fault))
    }

    /// A message with its number. The stream's leader answers, so it is never a stale one.
    pub async fn get(&self, stream: Stream, which: Which<'_>) -> Result<Option<(u64, Bytes)>> {
        #[derive(Deserialize)]
        struct Found {
            message: Message,
        }
        #[derive(Deserialize)]
        struct Message {
            seq: u64,
            #[serde(default)]
            data: String,
        }
        match self.call(&format!("STREAM.MSG.GET.{}", stream.name()), &which).await {
            Ok(Found { message }) => {
                let payload = BASE64_STANDARD.decode(message.data).map_err(Error::storage)?;
                Ok(Some((message.seq, payload.into())))
            }
            Err(fault) if fault.is(ErrorCode::NO_MESSAGE_FOUND) => Ok(None),
            Err(fault) => Err(self.explain(fault)),
        }
    }

    /// Deletes every message whose subject matches `filter`.
    pub async fn purge(&self, stream: Stream, filter: &str) -> Result<()> {
        #[derive(Serialize)]
        struct Purge<'a> {
            filter: &'a str,
        }
        let operation = format!("STREAM.PURGE.{}", stream.name());
        let purged = self.call::<IgnoredAny>(&operation, &Purge { filter }).await;
        purged.map(drop).map_err(|fault| self.explain(fault))
    }

    pub async fn delete(&self, stream: Stream, seq: u64) -> Result<(), Fault> {
        #[derive(Serialize)]
        struct Delete {
            seq: u64,
            no_erase: bool,
        }
        let operation = format!("STREAM.MSG.DELETE.{}", stream.name());
        self.call::<IgnoredAny>(&operation, &Delete { seq, no_erase: true }).await.map(drop)
    }

    pub async fn attempt<T: DeserializeOwned>(
        &self,
        subject: &str,
        request: Request,
        tries: &Tries,
    ) -> Result<T, Fault> {
        let request = request.timeout(Some(tries.timeout()));
        let reply = self.client.send_request(subject.to_owned(), request).await;
        let reply = reply.map_err(|why| match why.kind() {
            RequestErrorKind::InvalidSubject | RequestErrorKind::MaxPayloadExceeded => {
                Fault::Unusable(why.to_string())
            }
            _ => Fault::Unanswered(why.to_string()),
        })?;
        match serde_json::from_slice(&reply.payload) {
            Ok(Response::Ok(answer)) => Ok(answer),
            Ok(Response::Err { error }) if is_passing(&error) => {
                Err(Fault::Unanswered(error.to_string()))
            }
            Ok(Response::Err { error }) => Err(Fault::Refused(error)),
            Err(why) => Err(Fault::Unusable(format!("its answer makes no sense ({why})"))),
        }
    }

    pub fn explain(&self, fault: Fault) -> Error {
        let address = &self.address;
        Error::storage(match fault {
            Fault::Unanswered(why) => format!(
                "JetStream at {address} has not answered for {LONGEST_OUTAGE:?} ({why}). Check that \
                 the server runs, and that most of a cluster's nodes do"
            ),
            other => format!("cannot use JetStream at {address}: {other}"),
        })
    }

    async fn request<T: DeserializeOwned>(&self, subject: &str, body: Bytes) -> Result<T, Fault> {
        let mut tries = Tries::begin();
        loop {
            match self.attempt(subject, Request::new().payload(body.clone()), &tries).await {
                Err(Fault::Unanswered(why)) => tries.pause(why).await?,
                answer => return answer,
            }
        }
    }
}

impl Fault {
    pub fn is(&self, code: ErrorCode) -> bool {
        matches!(self, Self::Refused(error) if error.error_code() == code)
    }
}

impl Tries {
    pub fn begin() -> Self {
        Self { began: Instant::now(), spent: Duration::ZERO }
    }

    /// Waits before the next try, or gives up because of `why`.
    pub async fn pause(&mut self, why: String) -> Result<(), Fault> {
        self.spent += self.began.elapsed().min(self.timeout()) + PAUSE;
        if self.spent >= LONGEST_OUTAGE {
            return Err(Fault::Unanswered(why));
        }
        tokio::time::sleep(PAUSE).await;
        self.began = Instant::now();
        Ok(())
    }

    fn timeout(&self) -> Duration {
        (FIRST_TIMEOUT + self.spent / 2).min(LONGEST_TIMEOUT)
    }
}

/// Whether a change of leader explains it. A failed proposal has no code of its own.
fn is_passing(error: &jetstream::Error) -> bool {
    let passing = [
        ErrorCode::CLUSTER_NOT_AVAILABLE,
        ErrorCode::CLUSTER_NOT_LEADER,
        ErrorCode::STREAM_OFFLINE,
        ErrorCode::CONSUMER_OFFLINE,
        ErrorCode::STREAM_SEQUENCE_NOT_MATCH,
        ErrorCode::default(),
    ];
    passing.contains(&error.error_code())
}
