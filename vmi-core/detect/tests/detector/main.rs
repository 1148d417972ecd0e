//! The detector from outside, on made-up streams. Real recordings are in the Python tests.

mod blame;
mod models;
mod scene;
mod signs;
mod stages;
mod stories;
mod streams;
