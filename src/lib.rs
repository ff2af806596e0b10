//! An actor-based multi-agent orchestrator.

mod model;
mod policy;
mod store;
mod tool;
mod types;
mod wire;
mod workflow;

pub use types::{ApiMode, Effect, Error, ErrorKind, Result, Usage};
