//! Providers under a real supervisor.
