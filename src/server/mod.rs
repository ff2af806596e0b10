//! Workflows offered to other programs: over HTTP, with a panel for people, and as MCP tools.
//!
//! The server keeps nothing that matters in memory. A run is in the journal before its request is
//! answered, so a restart finds all that was promised.

mod access;
mod catalog;
mod dispatch;
mod http;
#[cfg(feature = "mcp")]
pub mod mcp;
mod panel;
mod triggers;

use std::{net::SocketAddr, sync::Arc, time::Duration};

pub use access::{Access, TOKEN_VARIABLE};
use axum::serve::ListenerExt;
pub use catalog::{Catalog, ServerLimits};
pub use dispatch::Capacity;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
#[cfg(any(test, fuzzing))]
pub use triggers::Verifier;

use self::{dispatch::RunService, triggers::Triggers};
use crate::{
    engine::Engine,
    telemetry::prometheus::Prometheus,
    types::{Error, Result},
};

/// Connections that may wait to be accepted. A thousand clients may come at once.
const BACKLOG: u32 = 4096;
/// How long clients get to read their last answers once the runs have stopped.
const LAST_ANSWERS: Duration = Duration::from_millis(500);

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    app: Arc<App>,
}

/// What every request can reach.
struct App {
    engine: Engine,
    catalog: Arc<Catalog>,
    runs: RunService,
    triggers: Triggers,
    access: Access,
    prometheus: Prometheus,
    panel: panel::Caches,
}

impl Server {
    /// Listens at `address`, and resumes the runs that an earlier server left unfinished.
    pub async fn start(
        engine: Engine,
        catalog: Catalog,
        capacity: Capacity,
        access: Access,
        address: &str,
    ) -> Result<Self> {
        let refuse = |why: std::io::Error| {
            Error::invalid(format!(
                "cannot listen at `{address}`: {why}. Give --listen a host and a free port, such \
                 as 127.0.0.1:8420"
            ))
        };
        let found = tokio::net::lookup_host(address).await.map_err(refuse)?;
        let wanted = found.min_by_key(SocketAddr::is_ipv6);
        let wanted = wanted.ok_or_else(|| refuse(std::io::ErrorKind::NotFound.into()))?;
        access.check_address(wanted)?;
        let listener = listen(wanted).map_err(refuse)?;
        let address = listener.local_addr().map_err(refuse)?;
        let prometheus = Prometheus::install(engine.kv().clone())?;
        let triggers = Triggers::of(&engine, &catalog)?;
        let catalog = Arc::new(catalog);
        let runs = RunService::start(engine.clone(), catalog.clone(), capacity).await?;
        triggers.start(&runs).await?;
        let panel = Default::default();
        let app = Arc::new(App { engine, catalog, runs, triggers, access, prometheus, panel });
        Ok(Self { listener, address, app })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// When each schedule next starts a run.
    pub fn announcements(&self) -> impl Iterator<Item = String> {
        self.app.triggers.announcements()
    }

    /// Serves until `stop`. Runs then get `grace` to finish, and the rest are interrupted.
    pub async fn run<T>(self, stop: impl Future<Output = T>, grace: Duration) -> T {
        let closing = CancellationToken::new();
        // Without this, each event of a stream can wait for the one before to be acknowledged.
        let listener = self.listener.tap_io(|socket| _ = socket.set_nodelay(true));
        let serving = axum::serve(listener, http::routes(self.app.clone()))
            .with_graceful_shutdown(closing.clone().cancelled_owned());
        let serving = tokio::spawn(serving.into_future());
        let reason = stop.await;
        closing.cancel();
        self.app.runs.stop(grace).await;
        let _ =
            tokio::join!(self.app.engine.shutdown(), tokio::time::timeout(LAST_ANSWERS, serving));
        reason
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows this would let another process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
