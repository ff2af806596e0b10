//! One agent's loop as a pure machine: records go in, and it says what happens next.
//!
//! [`Machine::apply`] is the only thing that changes a conversation, and a replay runs nothing
//! else. Everything that decides returns records instead. The history is valid after each of them.

mod answer;
pub mod compress;
mod guards;
mod history;
mod machine;
mod notes;
mod reply;
mod size;
#[cfg(test)]
mod tests;

pub use history::{settle, transcript};
pub use machine::{Machine, Next, OpenCall, Rules};
pub use notes::Gauge;
pub use reply::clip_result;
pub use size::bytes_of;
