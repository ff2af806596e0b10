//! What the tests share.

pub mod kit;
pub mod project;
pub mod provider;
