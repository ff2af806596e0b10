//! Panics at random, inside the actors: a run, a conversation, a tool worker and a compressor each
//! open a span, and this subscriber sometimes panics when they do.

use std::sync::atomic::{AtomicU64, Ordering};

use tracing::{
    Event, Metadata, Subscriber,
    span::{Attributes, Id, Record},
};

use crate::Failure;

const ONE_IN: u16 = 400;

pub static INJECTED: AtomicU64 = AtomicU64::new(0);

pub fn begin() -> Result<(), Failure> {
    Ok(tracing::subscriber::set_global_default(Saboteur)?)
}

pub fn perhaps() {
    if fastrand::u16(..ONE_IN) == 0 {
        INJECTED.fetch_add(1, Ordering::Relaxed);
        // This skips the panic hook, so that only other panics are printed.
        std::panic::resume_unwind(Box::new("injected"));
    }
}

struct Saboteur;

impl Subscriber for Saboteur {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_span() && metadata.target().starts_with("petasos")
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        perhaps();
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
