//! An actor-based multi-agent orchestrator that keeps four promises: a crash loses nothing, a side
//! effect never runs twice, a tree of agents never overspends its one budget, and parallel agents
//! never overwrite each other.
//!
//! A [`Runtime`] runs [`Job`]s. A job comes from an [`Agent`] written in Rust, from a [`Workflow`]
//! written in YAML, or from a function that delegates ([`Job::code`]). Each ends in an [`Outcome`].
//!
//! ```no_run
//! use petasos::{Agent, Budget, Runtime};
//!
//! #[tokio::main]
//! async fn main() -> petasos::Result<()> {
//!     let runtime = Runtime::new().await?;
//!     println!("{}", runtime.chat("Name a Greek hat.").await?);
//!
//!     let reader = Agent::new("reader").description("Reads one file.").built_in("read_file");
//!     let lead = Agent::new("lead").built_in("list_files").delegate(reader);
//!     let job = lead.task("What is in this folder?").budget(Budget::new().iterations(30));
//!     println!("{}", runtime.run(job).await?.text());
//!     Ok(())
//! }
//! ```
//!
//! The library never prints. It reports through [`Event`]s, `tracing` and `metrics`, and installs
//! no subscriber or recorder.

// Much of the core serves only some feature. The build with all of them finds what serves none.
#![cfg_attr(
    not(all(feature = "local", feature = "mcp", feature = "nats", feature = "server")),
    allow(dead_code, unused_imports)
)]

mod actors;
mod agent;
#[cfg(feature = "batch")]
mod batch;
mod budget;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "nats")]
mod fleet;
#[cfg(all(any(test, fuzzing), feature = "batch"))]
pub mod fuzzing;
mod model;
mod policy;
mod runtime;
#[cfg(feature = "server")]
mod server;
mod state;
mod store;
mod team;
mod telemetry;
pub mod testing;
mod tool;
mod types;
mod wire;
mod workflow;

/// The manual's examples are tested too.
#[cfg(all(doctest, feature = "batch"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/batches.md")]
mod manual {}

#[cfg(feature = "batch")]
pub use batch::{Batch, BatchReport};
pub use model::Model;
pub use runtime::{
    Agent, Budget, Compression, Events, Job, Message, Outcome, Role, Run, RunSummary, Runtime,
    RuntimeBuilder, StepOutcome, Tool, ToolContext, ToolError, Workflow,
};
pub use types::{
    ApiMode, Decision, Effect, Error, ErrorKind, Event, EventKind, Pending, PendingKind, Result,
    Status, Usage,
};
pub use wire::{ErrorResponse, FaultClass};
