//! What only `protect` needs: the detector's verdicts, the allow rules, and the response to an
//! alarm.

mod alarm_policy;
mod allowlist;
mod call_detector;
mod hold_budget;
mod polling;
mod request;
mod responder;

pub use alarm_policy::AlarmPolicy;
pub use allowlist::{KnownPrograms, Rule};
pub(crate) use call_detector::CallDetector;
pub use call_detector::{Escalation, ProtectJob};
pub use hold_budget::HoldOutcome;
pub use request::ProtectRequest;
