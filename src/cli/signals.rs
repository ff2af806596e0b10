//! Ctrl-C and SIGTERM.

use super::exit::Exit;
use crate::types::{Error, Result};

/// From its creation on, these signals no longer end the process by themselves.
pub struct Signals {
    #[cfg(unix)]
    listeners: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    #[cfg(unix)]
    pub fn listen() -> Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let listen = |kind| {
            signal(kind).map_err(|why| Error::failed(format!("cannot listen for signals: {why}")))
        };
        Ok(Self { listeners: [listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?] })
    }

    #[cfg(not(unix))]
    pub fn listen() -> Result<Self> {
        Ok::<_, Error>(Self {})
    }

    /// Waits for the next one, and gives the exit code that it calls for.
    #[cfg(unix)]
    pub async fn next(&mut self) -> Exit {
        let [interrupt, terminate] = &mut self.listeners;
        tokio::select! {
            _ = interrupt.recv() => Exit::Interrupted,
            _ = terminate.recv() => Exit::Terminated,
        }
    }

    #[cfg(not(unix))]
    pub async fn next(&mut self) -> Exit {
        let _ = tokio::signal::ctrl_c().await;
        Exit::Interrupted
    }
}
