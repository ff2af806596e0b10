//! The supervised actors that carry out what the pure layers decide.

pub mod provider;
