//! How long the detector's doubts keep an adaptive poller awake.

use std::time::Duration;

use uw_detect::{Sign, StageChange};
use uw_observe::{Doubt, Observer};
use uw_record::ProcessKey;

const AFTER_RANDOM_WRITE: Duration = Duration::from_millis(120);
const AFTER_CIPHERTEXT: Duration = Duration::from_secs(1);
/// The more files an attack has locked, the longer it may pause.
const FOR_EACH_LOCKED: Duration = Duration::from_secs(4);
const LONGEST: Duration = Duration::from_secs(60);
const IN_PLACE_OF_TRAPS: Duration = Duration::from_secs(20);
const AFTER_ALARM: Duration = Duration::from_secs(2);

pub fn to_sign(sign: Sign, process: ProcessKey, observer: &mut Observer<'_>) {
    observer.doubt(match sign {
        Sign::RandomWrite => Doubt::Hint(AFTER_RANDOM_WRITE),
        Sign::Ciphertext => Doubt::Hint(AFTER_CIPHERTEXT),
        Sign::Culprit => Doubt::Suspicion(process, AFTER_ALARM),
        Sign::Locked(files) => Doubt::Suspicion(process, LONGEST.min(FOR_EACH_LOCKED * files)),
    });
}

pub fn to_stage(change: &StageChange, traps: bool, observer: &mut Observer<'_>) {
    if change.needs_content && (!traps || observer.ran_short_of_traps()) {
        in_place_of_traps(observer);
    }
}

pub fn in_place_of_traps(observer: &mut Observer<'_>) {
    observer.doubt(Doubt::Hint(IN_PLACE_OF_TRAPS));
}

/// The long wait for its next file is over. It is followed only while it goes on.
pub fn to_alarm(culprit: ProcessKey, observer: &mut Observer<'_>) {
    observer.doubt(Doubt::Settled(culprit));
    observer.doubt(Doubt::Suspicion(culprit, AFTER_ALARM));
}

/// A sleeping observer takes long steps, and a kill is repeated between them.
pub fn to_kill(observer: &mut Observer<'_>) {
    observer.doubt(Doubt::Hint(AFTER_ALARM));
}
