//! The action and the allow rules of a watch.

use std::sync::Arc;

use pyo3::prelude::*;
use uw_engine::{Accused, Action, Rules};

use crate::choice::one_of;

#[pyclass(frozen)]
pub struct Orders(pub Arc<uw_engine::Orders>);

#[pymethods]
impl Orders {
    #[new]
    fn new(action: &str) -> PyResult<Self> {
        Ok(Self(Arc::new(uw_engine::Orders::new(named(action)?))))
    }

    /// `allow` runs on the watch's thread, once for each alarm. An exception allows nothing.
    fn set(&self, action: &str, programs: Vec<Vec<u8>>, allow: Option<Py<PyAny>>) -> PyResult<()> {
        let rules = allow.map(|allow| Rules {
            programs,
            allow: Box::new(move |Accused { pid, comm, executable, uid, cgroup, program }| {
                let facts =
                    (pid, comm, executable, uid, cgroup, program.map(|it| (it.size, it.runs)));
                Python::attach(|py| {
                    let answer = allow.bind(py).call1(facts).and_then(|it| it.is_truthy());
                    answer.map_err(|error| error.write_unraisable(py, None)) == Ok(true)
                })
            }),
        });
        self.0.set(named(action)?, rules);
        Ok(())
    }
}

fn named(action: &str) -> PyResult<Action> {
    one_of(action, [("log", Action::Log), ("pause", Action::Pause), ("kill", Action::Kill)])
}
