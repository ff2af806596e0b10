//! Talking to models: one attempt at a time, over HTTP or in this process.

mod asker;
mod backend;
mod builder;
mod client;
mod endpoint;
mod handle;
mod http;
mod keys;
#[cfg(feature = "local")]
pub mod local;
mod preset;
mod probe;
mod resolve;
mod resolved;

pub use asker::Asker;
pub use backend::{Backend, OnDelta};
pub use client::{http_client, http_client_builder, root_cause};
pub use handle::Model;
pub use keys::{Key, Keys};
pub use preset::KEY_VARIABLES;
pub use probe::probe;
pub use resolved::{Attempt, Resolved};
