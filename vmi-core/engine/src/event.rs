//! The engine's findings as the events of `events.proto`.

pub use uw_proto::events::envelope::Event;
use uw_proto::events::{self, Ready, coverage, hint};
use uw_record::{BlindSpot, CallCounts, Escaped};
use uw_tracefile::Header;

/// Something that a person should know.
pub fn notice(message: impl ToString) -> Event {
    Event::Notice(events::Notice { message: message.to_string() })
}

pub(crate) fn hint(kind: hint::Kind) -> Event {
    Event::Hint(events::Hint { kind: kind.into(), ..Default::default() })
}

pub(crate) fn coverage(state: coverage::State, reason: String) -> Event {
    Event::Coverage(events::Coverage { state: state.into(), reason })
}

pub(crate) fn blind_spot(spot: &BlindSpot) -> Event {
    let reason = Escaped(spot.reason.as_bytes()).to_string();
    Event::BlindSpot(events::BlindSpot { pid: spot.pid, comm: spot.comm.to_string(), reason })
}

/// The counts of calls.
pub fn summary(CallCounts { seen, missed, dropped, trapped }: CallCounts) -> events::Summary {
    events::Summary { seen, missed, dropped, trapped }
}

/// The header of a trace of this watch that begins now.
pub(crate) fn trace_header(ready: &Ready) -> Header {
    Header {
        kernel: ready.kernel.clone(),
        vcpus: ready.vcpus,
        driver: ready.driver.clone(),
        mode: format!("{:?}", ready.mode()).to_lowercase(),
        started: uw_observe::now(),
    }
}
