//! The poller and the traps.
