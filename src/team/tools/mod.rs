//! The built-in tools that act on the run itself.

mod clarify;
mod delegate;
mod read_result;
mod state;

use std::sync::Arc;

pub use delegate::{DELEGATE_TASK, Delegate};
pub use read_result::ReadResult;

use crate::tool::Tool;

/// Those that an agent gets by listing them.
pub fn listable() -> [Arc<dyn Tool>; 3] {
    [
        Arc::new(clarify::Clarify::new()),
        Arc::new(state::StateGet::new()),
        Arc::new(state::StatePut::new()),
    ]
}
