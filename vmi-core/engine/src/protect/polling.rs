//! What the detectors' findings ask of an adaptive poller.

use uw_detect::{Indicator, StageChange};
use uw_observe::{Observer, PollRequest};
use uw_record::ProcessKey;

/// Polls on after a file operation that is part of an attack.
pub fn after_indicator(indicator: Indicator, process: ProcessKey, observer: &mut Observer<'_>) {
    observer.request_polling(match indicator {
        Indicator::Culprit => PollRequest::Suspicion(process, 1),
        Indicator::Encrypted(files) => PollRequest::Suspicion(process, files),
    });
}

/// Polls on if a stage needs traps and has none.
pub fn after_stage(change: &StageChange, observer: &mut Observer<'_>) {
    if change.needs_content && (!observer.has_traps() || observer.ran_short_of_traps()) {
        observer.request_polling(PollRequest::Content);
    }
}

/// Shortens the polling for a process that has had its alarm. It is then polled only while it goes
/// on encrypting.
pub fn after_alarm(culprit: ProcessKey, observer: &mut Observer<'_>) {
    observer.request_polling(PollRequest::Cleared(culprit));
    observer.request_polling(PollRequest::Suspicion(culprit, 1));
}

/// Polls for an attack whose files have been found, and whose process is not known.
pub fn after_damage(observer: &mut Observer<'_>) {
    observer.request_polling(PollRequest::Suspicion(ProcessKey::default(), u32::MAX));
}

/// Keeps the poller awake during a kill, so that the session's steps stay short. The kill is
/// checked and repeated between them.
pub fn after_kill(observer: &mut Observer<'_>) {
    observer.request_polling(PollRequest::Suspicion(ProcessKey::default(), 1));
}
