//! What other threads ask of a protecting session.

use std::sync::mpsc::SyncSender;

use uw_proto::events::Alarm;

use super::hold_budget::HoldOutcome;
use crate::error::Error;
use crate::evidence::Blame;

/// A request with the way back for its answer. It is dropped if no session runs.
pub enum ProtectRequest {
    /// A person's decision to kill the family of an alarm.
    Kill { id: String, reply: SyncSender<Result<(), Error>> },
    /// The detector of files has found damage, and perhaps who is tied to it. There is an answer
    /// only if that one is acted on, and it comes once the action has worked.
    Damage { id: String, blame: Option<Blame>, reply: SyncSender<Alarm> },
    /// The suspect files have been compared, so a guest that is held for that may run on.
    Release(HoldOutcome),
}
