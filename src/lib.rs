//! An actor-based multi-agent orchestrator.

mod actors;
mod model;
mod policy;
mod store;
mod telemetry;
mod tool;
mod types;
mod wire;
mod workflow;

pub use model::Model;
pub use types::{ApiMode, Effect, Error, ErrorKind, Result, Usage};
pub use wire::{ErrorResponse, FaultClass};
