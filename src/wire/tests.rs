//! Properties of every API mode.
