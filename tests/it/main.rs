//! Tests of the library and the command through their public interfaces, a module per topic.

mod support;
#[cfg(all(test, unix, feature = "cli"))]
mod tools;
