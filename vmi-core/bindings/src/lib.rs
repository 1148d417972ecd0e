//! The engine as a Python extension module.

mod alarm_policy;
mod choice;
mod content;
mod digest;
mod errors;
mod evidence;
mod extraction;
mod feed;
mod fresh;
mod guest;
mod libvirt;
mod machine;
mod model;
mod replay;
mod trace_options;
mod training;
mod types;
mod watch;

#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use crate::{
        alarm_policy::{AlarmPolicy, KnownPrograms},
        content::{describe, entropy, format_name, is_text, judge},
        digest::Digest,
        evidence::EvidenceStore,
        extraction::Extraction,
        feed::Feed,
        fresh::FreshCopier,
        guest::Guest,
        libvirt::{Domain, DomainList},
        machine::Machine,
        model::Model,
        replay::Replay,
        training::{Recording, features},
        types::Types,
        watch::{Watch, set_cpu_budget},
    };
}
