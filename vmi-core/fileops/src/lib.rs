//! The one mapping from calls to file operations.
