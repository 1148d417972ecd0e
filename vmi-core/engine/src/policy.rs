//! What a session asks of its job, and what the job may act through.

use uw_driver::{Control, Error, Machine};
use uw_observe::Observer;
use uw_proto::events::Suspect;
use uw_record::Event as Record;

use crate::queue::Queue;

/// The means by which a policy acts on the guest and publishes events.
pub struct Context<'a, 'k> {
    pub observer: &'a mut Observer<'k>,
    pub driver: &'a mut dyn Control,
    pub machine: &'a Machine,
    pub queue: &'a Queue,
}

/// What a job does with the calls and file operations of one session.
pub trait Policy {
    /// Runs once watching has begun, before the first step.
    fn open(&mut self, _context: &mut Context<'_, '_>) {}

    /// Acts on one step's records, while a trap still holds their thread.
    fn react(&mut self, records: &[Record], context: &mut Context<'_, '_>) -> Result<(), Error>;

    /// Takes the records, and queues those that the job's reader wants.
    fn publish(&self, records: &mut Vec<Record>, queue: &Queue);

    /// Whether it may have to stop the guest at any moment, so that other commands had better wait.
    fn is_urgent(&self) -> bool {
        false
    }

    /// The processes and families that are above the lowest stage.
    fn suspects(&self) -> Vec<Suspect> {
        Vec::new()
    }

    /// Finishes what is under way, since the session is over. After a detach the boot goes on.
    fn close(&mut self, _context: &mut Context<'_, '_>, _is_detaching: bool) {}
}
