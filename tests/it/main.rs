//! Tests of the library and the command through their public interfaces, a module per topic.
#![cfg(all(test, unix, feature = "cli"))]

mod agent_loop;
#[cfg(all(test, unix, feature = "cli"))]
mod batch;
mod compression;
mod durable;
#[cfg(all(test, unix, feature = "nats"))]
mod fleet;
mod gallery;
mod library;
#[cfg(all(test, unix, feature = "cli", feature = "local"))]
mod llama;
#[cfg(all(test, unix, feature = "cli", feature = "local"))]
mod local;
#[cfg(all(test, unix, feature = "cli"))]
mod metrics;
#[cfg(all(test, feature = "cli"))]
mod providers;
mod random_trees;
#[cfg(all(test, unix, feature = "cli"))]
mod scenarios;
#[cfg(all(test, unix, feature = "server"))]
mod server;
mod setup;
mod supervision;
mod support;
mod support;
mod team;
mod tools;
mod workflow;
