//! The one mapping from calls to file operations.
//!
//! A call becomes a `FileRequest`, whichever way it was made. [`fetch`] then copies what that
//! points to while the call runs, and [`Mapper`] later turns that data into file operations.

mod buffer;
mod counted;
mod gather;
mod mapper;
mod operations;
mod path;
mod queue;
mod recorded;
mod request;
mod route;
mod transfer;

pub use counted::counted;
pub use gather::fetch;
pub use mapper::Mapper;
pub use path::{is_kernel_path, resolve, undeleted};
pub use route::{is_deletion, is_relevant, written_descriptor};
