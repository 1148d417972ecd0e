//! Recorded traces and strace logs.
