//! The names of metrics and spans.

pub mod models;
