//! The workflow language: reading a file, checking it, and deciding which step comes next.
//!
//! Pure but for reading files. A [`Definition`] that exists has passed every check.

mod built_in;
mod definition;
pub mod diagram;
mod duration;
mod encoding;
mod grammar;
mod load;
mod read;
mod schedule;
mod schema;
mod shape;
mod snapshot;
pub mod suggest;
mod template;
pub mod yaml;

pub use built_in::{BUILT_IN_TOOLS, GIVEN_TOOLS};
pub use definition::*;
pub use duration::parse_duration;
pub use encoding::{decode_text, unicode_form, with_unix_line_ends};
pub use load::{load, load_models, parse};
pub use schedule::Schedule;
pub use schema::json_schema;
pub use shape::{Field, Shape, is_too_deep};
pub use snapshot::Snapshot;
pub use template::{Expression, Template, ValueTemplate, Variables};

/// A first workflow, in whose comments `FILE` stands for its path.
pub const STARTER: &str = include_str!("starter.yaml");

#[cfg(test)]
mod tests;
