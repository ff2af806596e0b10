//! When to send, wait, try again or give up.
//!
//! Pure: the time and the jitter are arguments.

mod backoff;
mod breaker;

pub use backoff::backoff;
pub use breaker::{Breaker, BreakerState};
