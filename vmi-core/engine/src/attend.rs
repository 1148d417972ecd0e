//! How long the detector's doubts keep an adaptive poller awake.

use std::time::Duration;

use uw_detect::{Sign, StageChange};
use uw_observe::{Hold, Observer};
use uw_record::ProcessKey;

const AFTER_RANDOM_WRITE: Duration = Duration::from_millis(150);
const AFTER_CIPHERTEXT: Duration = Duration::from_secs(1);
/// The more files an attack has locked, the longer it may pause.
const FOR_EACH_LOCKED: Duration = Duration::from_secs(4);
const LONGEST: Duration = Duration::from_secs(60);
const IN_PLACE_OF_TRAPS: Duration = Duration::from_secs(20);
const AFTER_ALARM: Duration = Duration::from_secs(2);

pub fn to_sign(sign: Sign, process: ProcessKey, observer: &mut Observer<'_>) {
    match sign {
        Sign::RandomWrite => observer.hold(Hold::Hint, AFTER_RANDOM_WRITE),
        Sign::Ciphertext => observer.hold(Hold::Hint, AFTER_CIPHERTEXT),
        Sign::Locked(files) => {
            observer.hold(Hold::Suspicion, LONGEST.min(FOR_EACH_LOCKED * files));
            observer.renew_traps(process);
        }
    }
}

pub fn to_stage(change: &StageChange, traps: bool, observer: &Observer<'_>) {
    if change.needs_content && !traps {
        observer.hold(Hold::Hint, IN_PLACE_OF_TRAPS);
    }
}

/// The suspicion has found its culprit. Whoever else goes on locking files raises it again.
pub fn to_alarm(observer: &Observer<'_>) {
    observer.end_suspicion();
    observer.hold(Hold::Suspicion, AFTER_ALARM);
}
