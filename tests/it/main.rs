//! Tests of the library and the command through their public interfaces, a module per topic.
#![cfg(all(test, unix, feature = "cli"))]

mod agent_loop;
mod compression;
mod durable;
mod library;
mod random_trees;
mod supervision;
mod gallery;
mod setup;
#[cfg(all(test, unix, feature = "cli", feature = "local"))]
mod llama;
#[cfg(all(test, unix, feature = "cli", feature = "local"))]
mod local;
#[cfg(all(test, feature = "cli"))]
mod providers;
#[cfg(all(test, unix, feature = "nats"))]
mod fleet;
#[cfg(all(test, unix, feature = "cli"))]
mod metrics;
#[cfg(all(test, unix, feature = "cli"))]
mod scenarios;
mod support;
#[cfg(all(test, unix, feature = "cli"))]
mod batch;
mod support;
mod team;
mod tools;
mod workflow;
