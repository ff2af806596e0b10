//! Talking to models: one attempt at a time, over HTTP or in this process.

mod backend;
mod batch_api;
mod batch_http;
mod buffer;
mod builder;
mod client;
mod deferred;
mod direct;
mod endpoint;
mod handle;
mod hooks;
mod http;
mod inspect;
mod keys;
mod lessons;
#[cfg(feature = "local")]
pub mod local;
mod ollama;
mod preset;
mod probe;
mod proxy;
mod resolve;
mod resolved;

pub use backend::{Backend, OnDelta};
pub use batch_api::{BatchApi, BatchError, BatchResult, Encoded, Lines, Upload};
pub use client::{http_client, http_client_builder, root_cause};
pub use handle::Model;
pub use hooks::{BeforeRequest, Hooks};
pub use inspect::Exchange;
pub use keys::{Key, Keys};
pub use lessons::{Lesson, Lessons};
pub use preset::KEY_VARIABLES;
pub use probe::{probe, window_warning};
pub use resolved::{Attempt, Resolved};
