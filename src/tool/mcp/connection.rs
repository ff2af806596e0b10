//! One session with an MCP server, and the process behind it if we started one.
//!
//! An error here is the rest of a sentence that begins with the server's name.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rmcp::{
    Peer, RoleClient, ServiceError,
    model::{ClientRequest, PingRequest, ProtocolVersion, SubscriptionFilter},
};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Address,
    handshake::{Service, cause_of, establish},
    http::failure_in,
    listing::ServerListing,
    process::{DRAIN_TIMEOUT, ServerProcess, with_stderr},
};
use crate::tool::{Failure, Workspace};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a server may take to leave once its input is closed.
const GRACE: Duration = Duration::from_secs(1);

pub struct Connection {
    address: Arc<Address>,
    /// Locked while the list is read again.
    listing: tokio::sync::Mutex<Arc<ServerListing>>,
    has_new_tools: Arc<AtomicBool>,
    peer: Peer<RoleClient>,
    service: Mutex<Option<Service>>,
    process: Option<ServerProcess>,
    in_flight: AtomicUsize,
    /// Set when a request got no answer. The server is then probed before the next one.
    is_suspect: AtomicBool,
    _subscription: AbortOnDropHandle<()>,
}

/// Makes the connection suspect if it is dropped before the server has answered.
struct Request<'a> {
    connection: &'a Connection,
    is_answered: bool,
}

impl Connection {
    /// Starts or reaches the server and lists what it offers, all within `connect_timeout`.
    pub async fn open(address: &Arc<Address>, workspace: &Workspace) -> Result<Self, String> {
        let limit = address.def.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        let mut process = None;
        let opening = async {
            let service = Box::pin(establish(address, workspace, &mut process)).await?;
            let announcements =
                subscribe(service.peer().clone(), service.service().has_new_tools.clone());
            let subscription = AbortOnDropHandle::new(tokio::spawn(announcements));
            match ServerListing::of(service.peer()).await {
                Ok(listing) => Ok((service, listing, subscription)),
                Err(why) => {
                    Err(format!("cannot list its tools: it {}", failure(&why, address).message))
                }
            }
        };
        let why = match timeout(limit, opening).await {
            Ok(Ok((service, listing, _subscription))) => {
                return Ok(Self {
                    address: address.clone(),
                    listing: Arc::new(listing).into(),
                    has_new_tools: service.service().has_new_tools.clone(),
                    peer: service.peer().clone(),
                    service: Mutex::new(Some(service)),
                    process,
                    in_flight: AtomicUsize::new(0),
                    is_suspect: AtomicBool::new(false),
                    _subscription,
                });
            }
            Ok(Err(why)) => why,
            Err(_) => format!("did not answer within its `connect_timeout` of {limit:?}"),
        };
        Err(with_stderr(why, process.as_ref()).await)
    }

    /// Read again if the server has announced a change. If that fails, the old one stands.
    pub async fn listing(&self) -> Arc<ServerListing> {
        let mut listing = self.listing.lock().await;
        if self.has_new_tools.swap(false, SeqCst) {
            let limit = self.address.def.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
            match timeout(limit, self.ask(ServerListing::of)).await {
                Ok(Ok(new)) => *listing = Arc::new(new),
                _ => tracing::warn!(
                    server = self.address.name,
                    "cannot list an MCP server's new tools"
                ),
            }
        }
        listing.clone()
    }

    /// Makes a request, which fails as soon as the server's process ends.
    pub async fn ask<'a, T, F>(
        &'a self,
        request: impl FnOnce(&'a Peer<RoleClient>) -> F,
    ) -> Result<T, ServiceError>
    where
        F: Future<Output = Result<T, ServiceError>>,
    {
        self.in_flight.fetch_add(1, SeqCst);
        let mut guard = Request { connection: self, is_answered: false };
        let answer = tokio::select! {
            biased;
            answer = request(&self.peer) => answer,
            () = self.death() => Err(ServiceError::TransportClosed),
        };
        guard.is_answered = matches!(answer, Ok(_) | Err(ServiceError::McpError(_)));
        answer
    }

    pub async fn explain(&self, error: &ServiceError) -> Failure {
        let mut failure = failure(error, &self.address);
        if matches!(error, ServiceError::TransportClosed) {
            failure.message = with_stderr(failure.message, self.process.as_ref()).await;
        }
        failure
    }

    /// A server with a request in flight is never treated as hung.
    pub async fn is_usable(&self) -> bool {
        let has_ended = self.process.as_ref().is_some_and(|process| process.ended.is_cancelled());
        if has_ended || self.peer.is_transport_closed() {
            return false;
        }
        if self.in_flight.load(SeqCst) > 0 || !self.is_suspect.swap(false, SeqCst) {
            return true;
        }
        let ping =
            self.ask(|peer| peer.send_request(ClientRequest::PingRequest(PingRequest::default())));
        matches!(timeout(PING_TIMEOUT, ping).await, Ok(Ok(_) | Err(ServiceError::McpError(_))))
    }

    /// Ends the session as the protocol asks, and then whatever is left of the process.
    pub async fn close(&self) {
        let service = self.service.lock().take();
        let leave = async {
            if let Some(service) = service {
                let _ = service.cancel().await;
            }
            if let Some(process) = &self.process {
                process.ended.cancelled().await;
            }
        };
        let _ = timeout(GRACE, leave).await;
        self.kill();
    }

    pub fn kill(&self) {
        self.service.lock().take();
        if let Some(process) = &self.process {
            process.group.lock().end();
        }
    }

    /// A child that left its group may keep a dead server's output open.
    async fn death(&self) {
        let Some(process) = &self.process else { return std::future::pending().await };
        process.ended.cancelled().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        self.connection.is_suspect.fetch_or(!self.is_answered, SeqCst);
        self.connection.in_flight.fetch_sub(1, SeqCst);
    }
}

/// A server that has no sessions announces changes only to a client that asks for them.
async fn subscribe(peer: Peer<RoleClient>, has_new_tools: Arc<AtomicBool>) {
    let must_ask = peer.peer_info().is_some_and(|info| {
        info.protocol_version > ProtocolVersion::LATEST_WITH_INITIALIZE
            && info.capabilities.tools.as_ref().is_some_and(|it| it.list_changed == Some(true))
    });
    let changes = SubscriptionFilter::builder().tools_list_changed().build();
    if must_ask && let Ok(mut announcements) = peer.listen(changes).await {
        while let Ok(Some(_)) = announcements.next().await {
            has_new_tools.store(true, SeqCst);
        }
    }
}

fn failure(error: &ServiceError, address: &Address) -> Failure {
    if let ServiceError::TransportSend(error) = error
        && let Some(failure) = failure_in(error, &address.name)
    {
        return failure;
    }
    match error {
        ServiceError::McpError(error) => {
            Failure::failed(format!("answered with an error: {}", error.message))
        }
        ServiceError::ResponseTooLarge { max_line_length } => {
            Failure::failed(format!("sent more than the limit of {} MiB", max_line_length >> 20))
        }
        ServiceError::TransportClosed => Failure::unknown("ended before it answered"),
        other => Failure::unknown(format!("failed: {}", cause_of(other))),
    }
}
