//! One sample of one vCPU: the part of the poller that runs tens of millions of times a second.

use uw_driver::{PhysAddr, Ram};

use super::edge::{Edge, Edges};
use crate::frame::Frame;

#[derive(Debug, PartialEq, Eq)]
pub enum Sight {
    Nothing,
    /// The vCPU now runs the task at this address.
    Switch(u64),
    Edge(Edge),
}

#[derive(Debug)]
pub struct Lookout {
    current_task: PhysAddr,
    /// 0 while it follows none, as during a nap.
    pub(super) task: u64,
    /// `None` while the vCPU runs something that makes no calls.
    pub(super) frame_at: Option<PhysAddr>,
    pub(super) edges: Edges,
    patience: u32,
}

impl Lookout {
    pub fn new(ram: &Ram, current_task: PhysAddr) -> Self {
        // About a microsecond of samples.
        let patience = if ram.is_mapped() { 160 } else { 0 };
        Self { current_task, task: 0, frame_at: None, edges: Edges::default(), patience }
    }

    pub fn follow(&mut self, task: u64, frame_at: Option<PhysAddr>) {
        (self.task, self.frame_at, self.edges) = (task, frame_at, Edges::default());
    }

    #[inline]
    pub fn sample(&mut self, ram: &Ram) -> Sight {
        match ram.read_u64(self.current_task) {
            Ok(task) if task != self.task => return Sight::Switch(task),
            _ => {}
        }
        let Some(at) = self.frame_at else { return Sight::Nothing };
        let edge = match Frame::read_telling(ram, at) {
            Some(words) if self.edges.frame.has_telling(&words) => {
                self.edges.unchanged(self.patience)
            }
            Some(words) => self.changed(ram, at, &words),
            None => None,
        };
        edge.map_or(Sight::Nothing, Sight::Edge)
    }

    /// Keeps the words as they were first seen: a second read could already be too late.
    #[cold]
    fn changed(&mut self, ram: &Ram, at: PhysAddr, words: &[u64; 10]) -> Option<Edge> {
        self.edges.changed(Frame::read(ram, at)?.with_telling(words))
    }
}
