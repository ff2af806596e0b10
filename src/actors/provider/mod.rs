//! One provider for each model: permits, rate limit, breaker, keys, and what has been learnt.
//!
//! A provider's actor hands out permits to the requests that must wait, and never awaits HTTP.
//! Its state outlives it, so after a restart the same requests wait and the same limits hold.

mod actor;
mod gate;
mod leg;
mod route;
mod state;
mod supervisor;
#[cfg(test)]
mod tests;

pub use route::{Recovery, Route, Target};
pub use supervisor::Providers;
