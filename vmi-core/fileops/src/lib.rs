//! The one mapping from calls to file operations.
//!
//! A call becomes a `FileRequest`, whichever way it was made. [`fetch`] then copies what that
//! points to while the call runs, and [`Mapper`] later turns that data into file operations.
//!
//! - A copy (`sendfile`, `splice`, `copy_file_range`, `FICLONE`, `FICLONERANGE`) is a read and a
//!   write.
//! - A request through AIO or io_uring maps as the call of that name does. It is taken to have
//!   worked, its reads have no content, and only the first 8 writes of a batch do.
//! - Mapping a file is a read, unless it is a library or a locale. A shared writable mapping is a
//!   write of its whole range when it is made, and again, with content, at `msync` or `munmap`.
//! - Truncating is a write, as is a `fallocate` that punches, zeroes, collapses or inserts. `link`
//!   and `mknod` create. `RENAME_EXCHANGE` is two renames, and a rename over a file gives no
//!   delete.
//! - A call that failed or moved no bytes is no operation. One whose end was missed is taken to
//!   have worked, and a read is then as long as the file allows.
//! - Names are resolved as text, so deleting or renaming a link or a folder looks as for a file.
//!
//! *Content* is the first 8 bytes moved, and statistics of a sample of up to 4,096. Polling samples
//! the start of a buffer. A trap or a log also gives eight slices of 512 bytes across the rest, and
//! the sample with more entropy is kept. Content that could not be read is absent, never zeros.

mod buffer;
mod counted;
mod gather;
mod group;
mod mapper;
mod operations;
mod path;
mod queue;
mod recorded;
mod request;
mod transfer;

pub use counted::counted;
pub use gather::fetch;
pub use group::{is_deletion, is_relevant, written_descriptor};
pub use mapper::Mapper;
pub use path::{is_kernel_path, resolve, undeleted};
