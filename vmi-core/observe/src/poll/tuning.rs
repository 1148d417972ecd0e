//! Every number that decides when `protect` polls. Times are nanoseconds, and shares are
//! thousandths of a core.

use crate::time::{MS, SECOND};

/// From one scan of a busy guest to the next.
pub const BUSY_CHECK: u64 = MS;
/// The same in an idle guest, and from a file's change to the second reading of its content.
pub const IDLE_CHECK: u64 = 10 * MS;
/// How long a guest counts as busy after a process was found running or a file changed.
pub const BUSY_FOR: u64 = 100 * MS;
/// What scanning may take in the long run. It can save up a second of that.
pub const SCAN_SHARE: u64 = 20;
/// The most that one scan takes, and so holds up polling and the other guests.
pub const LONGEST_SCAN: u64 = MS / 5;

/// The shortest stretch of polling, which is that of the duty cycle.
pub const SLICE: u64 = 6 * MS;
/// What the duty cycle takes in a busy guest. The bucket of evidence fills at the same rate.
pub const DUTY_SHARE: u64 = 10;
/// Each file that may be damage is polled after for this many times as long as the one before.
pub const WAKE_FACTOR: u64 = 4;
/// The longest polling after such a file, and after each that a process was seen to encrypt.
pub const LONGEST_WAKE: u64 = 4 * SECOND;
/// How much polling files that may be damage can cause in a row.
pub const EVIDENCE_BURST: u64 = 40 * SECOND;
/// The longest polling for a suspect that does nothing more.
pub const LONGEST_SUSPICION: u64 = 30 * SECOND;
