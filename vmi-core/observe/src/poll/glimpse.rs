//! What a running thread's last call gives away at a glance, with no polling.

use uw_guest::{Task, VirtAddr};
use uw_record::Content;

use crate::frame::Frame;

const SAMPLE: usize = 512;
/// In bits a byte. Random bytes have 7.6 over such a sample, and text and code under 6.5.
const DENSE: f32 = 7.3;

/// Whether it is writing what may be ciphertext, or has just done so.
pub fn writes_dense_data(task: Task<'_>, frame: &Frame) -> bool {
    let call = frame.invocation(None);
    let [_, address, length, ..] = call.args;
    let mut sample = [0; SAMPLE];
    uw_fileops::writes_buffer(call.abi, call.number)
        && length >= SAMPLE as u64
        && task.user_space().and_then(|space| space.read(VirtAddr(address), &mut sample)).is_ok()
        && Content::of(&sample).is_some_and(|content| content.entropy >= DENSE)
}
