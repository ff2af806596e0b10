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
mod support;
mod team;
mod tools;
mod workflow;
