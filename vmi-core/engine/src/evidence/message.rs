//! Evidence as the messages of `vault.proto`.

use uw_guest::{BlockDevice, Mount};
use uw_proto::vault;

/// A number as the messages hold it. Only a damaged guest has one that does not fit.
pub fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

/// The message for a mount.
pub fn mount(Mount { path, kind, uuid, root, device, layers, .. }: Mount) -> vault::Mount {
    let BlockDevice { path: device, start } = device.unwrap_or_default();
    let (uuid, start) = (uuid.to_vec(), signed(start));
    vault::Mount { path, kind, uuid, root, device, start, layers, ..Default::default() }
}
