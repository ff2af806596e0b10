//! The providers' protocols: a file for each API mode, and the table that classifies failures.
//!
//! Pure: bytes in, bytes out.

mod fault;

pub use fault::{Fault, FaultClass};
