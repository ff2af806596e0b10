//! One agent's loop as a pure machine: records go in, and it says what happens next.
//!
//! [`Machine::apply`] is the only thing that changes a conversation, and a replay runs nothing
//! else. Everything that decides returns records instead. The history is valid after each of them.

mod answer;
mod arguments;
pub mod call;
pub mod compress;
mod guards;
mod history;
mod leaked_call;
mod machine;
mod notes;
mod pixels;
pub mod read_state;
mod redacted;
pub mod replay;
mod reply;
pub mod request;
mod seen;
mod size;
mod steering;
#[cfg(test)]
mod tests;

pub use answer::{check_feedback, check_given_up};
pub use arguments::unquote;
pub use history::{repair_history, transcript};
#[cfg(any(test, fuzzing))]
pub use leaked_call::leaked_call;
pub use machine::{Machine, Next, OpenCall, Rules};
pub use notes::IterationCount;
pub use pixels::dimensions;
pub use reply::clip_result;
pub use size::bytes_of;
