//! Every process of a trace, from its birth to its end.

use rustc_hash::FxHashMap;
use serde::Serialize;
use uw_record::{Exit, Process, ProcessKey};

const MAX_PROCESSES: usize = 100_000;

#[derive(Serialize)]
pub struct Life {
    /// Its place in the list, which unlike a PID is its alone.
    id: usize,
    parent: Option<usize>,
    pub pid: u32,
    ppid: u32,
    uid: u32,
    name: String,
    started: f64,
    ended: Option<f64>,
    /// As `wait` reports it.
    status: Option<i32>,
    pub calls: u64,
}

#[derive(Default)]
pub struct Processes {
    pub lives: Vec<Life>,
    ids: FxHashMap<ProcessKey, usize>,
}

impl Processes {
    pub fn id(&self, key: ProcessKey) -> Option<usize> {
        self.ids.get(&key).copied()
    }

    pub fn get(&mut self, key: ProcessKey) -> Option<&mut Life> {
        self.id(key).map(|id| &mut self.lives[id])
    }

    pub fn introduce(&mut self, process: &Process, time: f64) {
        let Process { key, pid, ppid, uid, .. } = *process;
        let (id, name) = (self.lives.len(), process.comm.to_string());
        if let Some(life) = self.get(key) {
            (life.uid, life.name) = (uid, name);
        } else if id < MAX_PROCESSES {
            let parent = process.parent.and_then(|parent| self.id(parent));
            let (started, ended, status) = (time, None, None);
            self.lives.push(Life {
                id,
                parent,
                pid,
                ppid,
                uid,
                name,
                started,
                ended,
                status,
                calls: 0,
            });
            self.ids.insert(key, id);
        }
    }

    pub fn end(&mut self, exit: &Exit, time: f64) {
        if let Some(life) = self.get(exit.process) {
            (life.ended, life.status) = (Some(time), exit.status);
        }
    }
}
