//! Presets and variables.
