//! Talking to models: one attempt at a time, over HTTP or in this process.

mod backend;

pub use backend::{Backend, OnDelta};
