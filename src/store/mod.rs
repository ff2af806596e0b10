//! Where runs are kept: an append-only log for each, and keyed values with compare-and-swap.

mod keyed;

pub use keyed::{Keyed, Revision, Space, Stored};
