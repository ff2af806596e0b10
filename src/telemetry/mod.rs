//! The names of metrics and spans.

pub mod models;
pub mod runs;
