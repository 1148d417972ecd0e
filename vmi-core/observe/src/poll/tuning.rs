//! Every number that decides when `protect` polls. Times are nanoseconds, and shares are
//! thousandths of a core.

use crate::time::{MS, SECOND};

/// From one scan of a busy guest to the next. The fastest attack of the corpus damages five files
/// in that time.
pub const BUSY_CHECK: u64 = MS;
/// The same in an idle guest, and from a file's change to the second reading of its content.
/// Checking an idle guest every millisecond takes 0.9% of a core, and the target is 0.5%.
pub const IDLE_CHECK: u64 = 10 * MS;
/// How long a guest counts as busy after a process was found running or a file changed. A shell
/// loop of `openssl` and `rm` starts its next file sooner than that.
pub const BUSY_FOR: u64 = 100 * MS;
/// What scanning the lists may take in the long run. It can save up a second of that. The running
/// threads' files get [`DUTY_SHARE`] besides, and a busy guest then costs under 5% in all.
pub const SCAN_SHARE: u64 = 20;
/// The most that one scan takes, and so holds up polling and the other guests. The fastest attack
/// takes this long for one file.
pub const LONGEST_SCAN: u64 = MS / 5;

/// The shortest stretch of polling, which is that of the duty cycle. The forests must see a whole
/// file, which takes an attack in Python a few milliseconds.
pub const SLICE: u64 = 6 * MS;
/// What the duty cycle takes in a busy guest. The bucket of evidence fills at the same rate. It is
/// small because polling slows a guest while it lasts.
pub const DUTY_SHARE: u64 = 10;
/// Each file that may be damage is polled after for this many times as long as the one before. An
/// attack that pauses for 0.4 s is then polled through from its fourth file.
pub const WAKE_FACTOR: u64 = 4;
/// The longest polling after such a file, and after each that a process was seen to encrypt. It
/// bounds what an encrypted backup costs after its end.
pub const LONGEST_WAKE: u64 = 4 * SECOND;
/// How much polling files that may be damage can cause in a row. 7z packs the corpus for over 10 s
/// before it deletes anything, and has only the half that growth may use.
pub const EVIDENCE_BURST: u64 = 40 * SECOND;
/// The longest polling for a suspect that does nothing more. It is the time from one restore point
/// to the next, after which blame is sought again.
pub const LONGEST_SUSPICION: u64 = 30 * SECOND;
