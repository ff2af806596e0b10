//! Ctrl-C, SIGTERM, and a terminal that closes.

use super::exit::Exit;
use crate::types::{Error, Result};

/// From its creation on, these signals no longer end the process by themselves.
pub struct Signals {
    #[cfg(unix)]
    listeners: Vec<(tokio::signal::unix::Signal, Exit)>,
}

impl Signals {
    #[cfg(unix)]
    pub fn listen() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let listen = |kind| {
            signal(kind).map_err(|why| Error::failed(format!("cannot listen for signals: {why}")))
        };
        // A terminal that closes would leave commands running. `nohup` takes the terminal away, and
        // listening would undo it.
        let at_terminal = std::io::IsTerminal::is_terminal(&std::io::stderr());
        let mut listeners = vec![
            (listen(SignalKind::interrupt())?, Exit::Interrupted),
            (listen(SignalKind::terminate())?, Exit::Terminated),
        ];
        if at_terminal {
            listeners.push((listen(SignalKind::hangup())?, Exit::Terminated));
        }
        Ok(Self { listeners })
    }

    #[cfg(not(unix))]
    pub fn listen() -> Result<Self> {
        Ok::<_, Error>(Self {})
    }

    /// Waits for the next one, and gives the exit code that it calls for.
    #[cfg(unix)]
    pub async fn next(&mut self) -> Exit {
        let each = self.listeners.iter_mut();
        let each =
            each.map(|(signal, exit)| Box::pin(async { signal.recv().await.map(|()| *exit) }));
        futures_util::future::select_all(each).await.0.unwrap_or(Exit::Terminated)
    }

    #[cfg(not(unix))]
    pub async fn next(&mut self) -> Exit {
        let _ = tokio::signal::ctrl_c().await;
        Exit::Interrupted
    }
}
