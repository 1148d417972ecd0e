//! The calls that a report reads one by one, each only once however often it was repeated.

use rustc_hash::FxHashMap;
use serde::Serialize;

/// The memory allowed for each call name, so that a flood of one call cannot push out another.
const BYTES_PER_NAME: usize = 16 << 20;
const OVERHEAD: usize = 128;

/// A call that is kept whole, and how often it was made.
#[derive(Serialize)]
pub struct NotableCall {
    pub time: f64,
    pub process: Option<usize>,
    pub pid: u32,
    pub name: String,
    pub text: String,
    pub ret: Option<i64>,
    pub count: u64,
}

/// The distinct notable calls, up to a limit.
#[derive(Default)]
pub struct NotableCalls {
    pub calls: Vec<NotableCall>,
    pub left_out: u64,
    indices: FxHashMap<(Option<usize>, String), usize>,
    spent: FxHashMap<String, usize>,
}

impl NotableCalls {
    /// Keeps a call if there is room, or counts it as a repeat.
    pub fn add(&mut self, call: NotableCall) {
        let key = (call.process, call.text.clone());
        if let Some(&index) = self.indices.get(&key) {
            self.calls[index].count += 1;
            return;
        }
        let spent = self.spent.entry(call.name.clone()).or_default();
        if *spent > BYTES_PER_NAME {
            self.left_out += 1;
            return;
        }
        *spent += call.text.len() + OVERHEAD;
        self.indices.insert(key, self.calls.len());
        self.calls.push(call);
    }
}
