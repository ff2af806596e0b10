//! Stopping a run from outside or from deep within.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering},
};

use tokio_util::sync::CancellationToken;

use crate::types::Ending;

#[derive(Clone, Default)]
pub struct Control(Arc<Signals>);

#[derive(Default)]
struct Signals {
    ending: OnceLock<Ending>,
    is_winding_down: AtomicBool,
    halted: CancellationToken,
    stopped: CancellationToken,
}

impl Control {
    /// Stops all of the run's work at once. The first reason given is the one recorded.
    pub fn halt(&self, ending: Ending) {
        self.0.ending.get_or_init(|| ending);
        self.0.halted.cancel();
    }

    /// Lets the requests and calls under way end, and interrupts the run before its next request.
    pub fn wind_down(&self) {
        self.0.is_winding_down.store(true, Ordering::Relaxed);
    }

    pub(super) fn is_winding_down(&self) -> bool {
        self.0.is_winding_down.load(Ordering::Relaxed)
    }

    /// Waits until the run has recorded its end and given up its claim.
    pub async fn stopped(&self) {
        self.0.stopped.cancelled().await;
    }

    pub(super) async fn halted(&self) {
        self.0.halted.cancelled().await;
    }

    pub(super) fn halted_with(&self) -> Option<Ending> {
        self.0.ending.get().cloned()
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn mark_stopped(&self) {
        self.0.stopped.cancel();
    }
}
