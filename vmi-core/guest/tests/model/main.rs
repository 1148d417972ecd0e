//! The kernel model against synthetic guests, which have what a real one cannot be made to have:
//! every layout of symbols and types in one run, and damage in any place.

mod allocations;
mod discovery;
mod dumps;
mod fetching;
mod files;
mod fuzz;
mod listings;
mod mappings;
mod paging;
mod profiles;
mod response;
mod synthetic;
mod tasks;
mod writeback;
