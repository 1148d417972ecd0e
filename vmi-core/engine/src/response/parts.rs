//! The kernel, with those of its parts that could be found.

use std::sync::Arc;

use uw_guest::Kernel;

use super::record::Moment;
use crate::inside::{Clock, Files, Names};

pub struct Parts {
    pub kernel: Arc<Kernel>,
    pub clock: Option<Clock>,
    pub files: Option<Files>,
    pub names: Option<Names>,
}

impl Parts {
    pub fn find(kernel: Arc<Kernel>) -> Self {
        let (clock, files, names) =
            (Clock::find(&kernel), Files::find(&kernel), Names::find(&kernel));
        Self { kernel, clock, files, names }
    }

    pub fn now(&self) -> Moment {
        let guest = self.clock.and_then(|clock| clock.now(&self.kernel));
        Moment { host: uw_observe::now(), guest: guest.unwrap_or(0) }
    }

    pub fn are_complete(&self) -> bool {
        self.clock.is_some() && self.files.is_some() && self.names.is_some()
    }
}
