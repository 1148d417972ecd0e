//! Windows, forests and stages over file operations.
