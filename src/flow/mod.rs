//! A workflow as a pure machine: results go in, and it says what to record, start and stop.
//!
//! Its position is data: a node for each step, item and round that is under way or parked. A
//! resumed run begins at the root again, and each step that has ended answers from the journal. The
//! machine has no clock, so a time limit is a task like any other.

mod action;
mod call;
mod children;
mod context;
mod expand;
mod fingerprint;
mod group;
mod items;
mod lineage;
mod machine;
mod member;
mod node;
mod outputs;
mod prompt;
mod reuse;
mod rounds;
mod step_state;
mod steps;
mod survey;
mod task;
#[cfg(test)]
mod tests;
mod wait;

pub use lineage::Lineage;
pub use machine::Machine;
pub use survey::{Surveyed, survey};
pub use task::{
    Command, CommandTask, ConversationTask, CopyResult, CopyTask, Input, Instance, Made, StateView,
    Task, TaskId, TaskResult, ToolTask, WaitTask,
};
pub use wait::is_past_deadline;
