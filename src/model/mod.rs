//! Talking to models: one attempt at a time, over HTTP or in this process.

mod backend;
mod client;
#[cfg(feature = "local")]
pub mod local;

pub use backend::{Backend, OnDelta};
pub use client::{http_client, http_client_builder};
