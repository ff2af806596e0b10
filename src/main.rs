//! The `petasos` command.

fn main() {}
