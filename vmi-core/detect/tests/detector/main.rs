//! The detector from outside, on made-up streams. Real recordings are in the Python tests.

#[path = "../../../guest/tests/model/allocations.rs"]
mod allocations;
mod blame;
mod memory;
mod models;
mod scene;
mod signs;
mod stages;
mod stories;
mod streams;
