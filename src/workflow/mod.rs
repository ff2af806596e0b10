//! The workflow language: reading a file, checking it, and deciding which step comes next.
//!
//! Pure but for reading files. A [`Definition`] that exists has passed every check.

mod definition;
mod shape;
mod template;

pub use definition::*;
pub use shape::Shape;
pub use template::{Expression, Template, ValueTemplate, Variables};
