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

// Proving that the future of a model's request is `Send` takes more than the default of 128.
#![recursion_limit = "256"]
// Much of the core serves only some feature. The build with all of them finds what serves none.
#![cfg_attr(
    not(all(feature = "local", feature = "mcp", feature = "nats", feature = "server")),
    allow(dead_code, unused_imports)
)]

mod actors;
mod agent;
mod api;
mod backtest;
#[cfg(feature = "batch")]
mod batch;
mod bind;
mod budget;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod engine;
#[cfg(feature = "nats")]
mod fleet;
mod flow;
#[cfg(all(any(test, fuzzing), feature = "mcp", feature = "server"))]
pub mod fuzzing;
mod isolation;
mod journal;
mod model;
mod policy;
#[cfg(feature = "server")]
mod server;
mod services;
mod store;
mod system;
mod telemetry;
pub mod testing;
mod text;
mod tool;
mod types;
mod wire;
mod workflow;

/// The manual's examples are tested too.
#[cfg(all(doctest, feature = "batch"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/rust.md")]
#[doc = include_str!("../docs/extending.md")]
#[doc = include_str!("../docs/batches.md")]
#[doc = include_str!("../docs/backtests.md")]
mod manual {}

pub use api::{
    Agent, Answer, Attachment, Budget, ChildRun, Compression, Events, Job, McpServer, Message,
    Outcome, Reply, Request, Role, Run, RunSummary, Runtime, RuntimeBuilder, StepOutcome, Tool,
    ToolCall, ToolContext, ToolError, Wait, Workflow,
};
pub use backtest::{Backtest, BacktestReport};
#[cfg(feature = "batch")]
pub use batch::{Batch, BatchReport, Comparison, Score};
pub use model::{Exchange, Model};
pub use types::{
    ApiMode, Decision, Effect, Error, ErrorKind, Event, EventKind, Pending, PendingKind, Period,
    Result, Status, Usage,
};
pub use wire::{ErrorResponse, FaultClass};
