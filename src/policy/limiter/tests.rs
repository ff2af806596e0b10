//! The limiter against simulated providers, in virtual time.
