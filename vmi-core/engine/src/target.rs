//! Where a guest is, and the driver that reaches it.

use std::path::PathBuf;

use uw_driver::Driver;
use uw_driver::libvmi::Libvmi;
use uw_driver::qemu::Qemu;
use uw_driver::xen::Xen;

use crate::Error;

#[derive(Clone, Debug)]
pub enum Target {
    Qmp(PathBuf),
    Xen(String),
    Libvmi(String),
    Dump(PathBuf),
}

impl Target {
    pub fn connect(&self) -> Result<Box<dyn Driver>, Error> {
        Ok(match self {
            Self::Qmp(socket) => Box::new(Qemu::connect(socket)?),
            Self::Xen(name) => Box::new(Xen::connect(name)?),
            Self::Libvmi(name) => Box::new(Libvmi::connect(name)?),
            Self::Dump(_) => return Err(Error::NotRunning),
        })
    }
}
