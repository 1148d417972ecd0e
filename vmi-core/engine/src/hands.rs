//! What a policy and a responder act through.

use uw_driver::Driver;
use uw_observe::Observer;

use crate::queue::Queue;

pub struct Hands<'a, 'k> {
    pub observer: &'a mut Observer<'k>,
    pub driver: &'a mut dyn Driver,
    pub queue: &'a Queue,
}
