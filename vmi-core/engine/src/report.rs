//! What a watch tells besides its events, in the form that it has in JSON.

use serde::Serialize;
use uw_detect::{Alarm, StageChange};
use uw_tracefile::Header;

use crate::{Action, Mode};

#[derive(Clone, Debug, Serialize)]
pub struct Ready {
    pub kernel: String,
    pub vcpus: usize,
    pub driver: &'static str,
    pub mode: Mode,
    pub shared_ram: bool,
}

impl Ready {
    /// For a trace of this watch that begins now.
    pub(crate) fn header(&self) -> Header {
        Header {
            kernel: self.kernel.clone(),
            vcpus: self.vcpus as u32,
            driver: self.driver.into(),
            mode: format!("{:?}", self.mode).to_lowercase(),
            started: uw_observe::now(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Report {
    Ready(Ready),
    Coverage {
        state: &'static str,
        reason: String,
    },
    Stage {
        #[serde(flatten)]
        change: StageChange,
        watch: &'static str,
    },
    Alarm {
        #[serde(flatten)]
        alarm: Alarm,
        action: Action,
    },
    BlindSpot {
        pid: u32,
        comm: String,
        reason: String,
    },
    Notice {
        message: String,
    },
}

impl Report {
    pub(crate) fn notice(message: impl ToString) -> Self {
        Self::Notice { message: message.to_string() }
    }
}

impl From<&uw_record::BlindSpot> for Report {
    fn from(spot: &uw_record::BlindSpot) -> Self {
        let reason = uw_record::Escaped(spot.reason.as_bytes()).to_string();
        Self::BlindSpot { pid: spot.pid, comm: spot.comm.to_string(), reason }
    }
}
