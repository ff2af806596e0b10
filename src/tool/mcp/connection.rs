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
    model::{ClientConfig, ClientRequest, Implementation, PingRequest, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::{io::AsyncReadExt, process::Child, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::tool::Offer;
use crate::{
    tool::{
        Workspace, http,
        process::{self, Capture, Group},
    },
    types::Secret,
    workflow::{McpServerDef, McpTransport},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a server may take to leave once its input is closed.
const GRACE: Duration = Duration::from_secs(1);
/// How long the last output of a process that is ending may take to arrive.
const LAST_WORDS: Duration = Duration::from_millis(200);
const KEPT_STDERR_BYTES: usize = 2_000;

type Service = RunningService<RoleClient, ClientConfig>;

pub struct Connection {
    pub offers: Vec<Offer>,
    peer: Peer<RoleClient>,
    service: Mutex<Option<Service>>,
    process: Option<ServerProcess>,
    in_flight: AtomicUsize,
    /// A request got no answer, so the server must show that it lives before it gets another.
    is_suspect: AtomicBool,
}

struct ServerProcess {
    group: Arc<Mutex<Group>>,
    stderr: Arc<Mutex<Capture>>,
    ended: CancellationToken,
    _watcher: AbortOnDropHandle<()>,
}

/// Makes the connection suspect if it is dropped before the server has answered.
struct Request<'a> {
    connection: &'a Connection,
    is_answered: bool,
}

impl Connection {
    /// Starts or reaches the server and lists what it offers, all within `connect_timeout`.
    pub async fn open(def: &McpServerDef, workspace: &Workspace) -> Result<Self, String> {
        let limit = def.connect_timeout.unwrap_or(CONNECT_TIMEOUT);
        let mut process = None;
        let why = match timeout(limit, establish(&def.transport, workspace, &mut process)).await {
            Ok(Ok((service, offers))) => {
                let (peer, service) = (service.peer().clone(), Mutex::new(Some(service)));
                let (in_flight, is_suspect) = Default::default();
                return Ok(Self { offers, peer, service, process, in_flight, is_suspect });
            }
            Ok(Err(why)) => why,
            Err(_) => format!("did not answer within its `connect_timeout` of {limit:?}"),
        };
        Err(with_last_words(why, process.as_ref()).await)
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

    pub async fn explain(&self, error: &ServiceError) -> String {
        match error {
            ServiceError::McpError(error) => format!("answered with an error: {}", error.message),
            ServiceError::ResponseTooLarge { max_line_length } => {
                format!("sent more than the limit of {} MiB", max_line_length >> 20)
            }
            ServiceError::TransportClosed => {
                with_last_words("ended before it answered".into(), self.process.as_ref()).await
            }
            other => format!("failed: {}", cause_of(other)),
        }
    }

    /// A server that is still working for someone else is never judged to have hung.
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
        tokio::time::sleep(LAST_WORDS).await;
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        self.connection.is_suspect.fetch_or(!self.is_answered, SeqCst);
        self.connection.in_flight.fetch_sub(1, SeqCst);
    }
}

impl ServerProcess {
    /// Keeps reading standard error, since a server blocks once that pipe is full.
    fn watch(mut child: Child) -> Self {
        let group = Arc::new(Mutex::new(Group::of(&child)));
        let survivors = Arc::downgrade(&group);
        let stderr = Arc::new(Mutex::new(Capture::new(KEPT_STDERR_BYTES)));
        let ended = CancellationToken::new();
        let (capture, signal, stream) = (stderr.clone(), ended.clone(), child.stderr.take());
        let drain = async move {
            let (Some(mut stream), mut chunk) = (stream, vec![0; 16 << 10]) else { return };
            while let Ok(length @ 1..) = stream.read(&mut chunk).await {
                capture.lock().push(&chunk[..length]);
            }
        };
        let wait = async move {
            let _ = child.wait().await;
            // By the next call, the group's id could be another process's.
            if let Some(group) = survivors.upgrade() {
                group.lock().end();
            }
            signal.cancel();
        };
        let watcher = tokio::spawn(async {
            tokio::join!(drain, wait);
        });
        Self { group, stderr, ended, _watcher: AbortOnDropHandle::new(watcher) }
    }
}

/// `process` outlives this future, so that a time-out can still quote what the server printed.
async fn establish(
    transport: &McpTransport,
    workspace: &Workspace,
    process: &mut Option<ServerProcess>,
) -> Result<(Service, Vec<Offer>), String> {
    // Some older servers end when they are probed, so the newer way to begin is only the second try.
    let service =
        match greet(transport, ClientLifecycleMode::Initialize, workspace, process).await? {
            Err(refusal @ ClientInitializeError::JsonRpcError(_)) => {
                let preferred_versions = vec![ProtocolVersion::LATEST];
                let mode = ClientLifecycleMode::Discover { preferred_versions };
                greet(transport, mode, workspace, process).await?.map_err(|_| refusal)
            }
            outcome => outcome,
        };
    let service = service.map_err(|error| match error {
        ClientInitializeError::ConnectionClosed(_) => "ended before it answered".into(),
        ClientInitializeError::TransportError { error, .. } => {
            format!("cannot be reached: {}", cause_of(&error))
        }
        other => format!("cannot be used: {:.500}", without_paths(&other.to_string())),
    })?;
    let offers = Offer::all_of(service.peer()).await;
    Ok((service, offers.map_err(|why| format!("cannot list its tools: {}", cause_of(&why)))?))
}

async fn greet(
    transport: &McpTransport,
    mode: ClientLifecycleMode,
    workspace: &Workspace,
    process: &mut Option<ServerProcess>,
) -> Result<Result<Service, ClientInitializeError>, String> {
    let us = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
    let client = ClientConfig::new(Default::default(), us)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE);
    match transport {
        McpTransport::Stdio { command, args, env } => {
            let mut child = (process::command(command, workspace).args(args).envs(exposed(env)))
                .spawn()
                .map_err(|why| format!("cannot be started with `{command}`: {why}"))?;
            let streams = child.stdout.take().zip(child.stdin.take());
            *process = Some(ServerProcess::watch(child));
            Ok(client.serve_with_lifecycle(streams.ok_or("has no pipes")?, mode).await)
        }
        McpTransport::Http { url, headers } => {
            let unusable = |why: String| format!("cannot be used: {why}");
            let headers =
                http::header_map(exposed(headers)).map_err(|why| unusable(why.message))?;
            let headers = headers.iter().map(|(name, value)| (name.clone(), value.clone()));
            let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                .custom_headers(headers.collect())
                .reinit_on_expired_session(true);
            let http = http::client().map_err(|why| unusable(why.to_string()))?;
            let transport = StreamableHttpClientTransport::with_client(http, config);
            Ok(client.serve_with_lifecycle(transport, mode).await)
        }
    }
}

fn cause_of(error: &dyn std::error::Error) -> String {
    without_paths(&http::root_cause(error))
}

/// The client's errors quote the server's URL, which may hold a key.
fn without_paths(text: &str) -> String {
    let origin = |word: &str| {
        let start = word.find("http://").or_else(|| word.find("https://"))?;
        let url = url::Url::parse(word[start..].trim_end_matches([')', ':', ','])).ok()?;
        Some(url.origin().ascii_serialization())
    };
    let words = text.split(' ').map(|word| origin(word).unwrap_or_else(|| word.into()));
    words.collect::<Vec<_>>().join(" ")
}

fn exposed(pairs: &[(String, Secret)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| (name.clone(), value.expose().into())).collect()
}

async fn with_last_words(why: String, process: Option<&ServerProcess>) -> String {
    let Some(process) = process else { return why };
    let _ = timeout(LAST_WORDS, process.ended.cancelled()).await;
    match process.stderr.lock().text().trim() {
        "" => why,
        said => format!("{why}. Its standard error:\n{said}"),
    }
}
