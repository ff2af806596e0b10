//! A batch on many machines, which share nothing but NATS JetStream.
//!
//! ```text
//! petasos batch --nats ── order, parcels, purse ──▶ keyed values ◀── stance, holds ── workers
//!                      ── a ticket for each row ──▶ queue ──▶ a worker runs the row ──▶ its journal
//!                      ◀── results ◀── report ───────────────────────────────────────────┘
//! ```
//!
//! The queue only says who should try a row, and may say it twice. The claim on the row's journal
//! says who runs it, and only an ending that the journal holds is reported.

mod archive;
mod order;
mod parcel;
mod purse;
mod round;
mod shift;
mod submission;
mod worker;

use std::sync::Arc;

pub use archive::prune;
pub use order::withdraw;
pub use submission::{DEFAULT_WINDOW, Submission};
pub use worker::{Allowed, Worker};

/// Where lines for the operator go. The library itself never prints.
pub type Notes = Arc<dyn Fn(String) + Send + Sync>;
