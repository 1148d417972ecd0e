//! `int3` events through LibVMI. Its callback must answer at once, so no vCPU can be held alone.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::time::Instant;

use super::api::{SUCCESS, Vmi};
use super::instance::{Instance, WITH_EVENTS};
use crate::error::libvmi::Error;
use crate::xen::breakpoints::{Answer, Events, Handler, Stop};

/// `VMI_EVENTS_VERSION`
pub const VERSION: u32 = 9;
const INTERRUPT: u16 = 4;
const INT3: u8 = 1;
const SET_EMUL_INSN: u32 = 1 << 8;
// Words of `x86_registers_t`.
const IP: usize = 19;
const GS_BASE: usize = 36;

/// `vmi_event_t`, as an interrupt's event uses it, and then what only we use.
#[repr(C)]
pub struct VmiEvent {
    version: u32,
    kind: u16,
    _views: [u16; 5],
    /// The handler, while one listens.
    data: *mut c_void,
    callback: unsafe extern "C" fn(Vmi, *mut VmiEvent) -> u32,
    _vcpu_and_paging: [u32; 2],
    interrupt: u8,
    _length: [u8; 11],
    reinject: i8,
    _where: [u8; 35],
    /// The registers on the way in, and the instruction on the way out.
    payload: *mut c_void,
    /// `emul_insn_t`: a byte that says not to free it, padding, and the instruction.
    instruction: [u8; 24],
}

/// # Safety
/// `event` is the one that a [`VmiListener`] has registered, as LibVMI has filled it in.
unsafe extern "C" fn on_int3(_: Vmi, event: *mut VmiEvent) -> u32 {
    // SAFETY: nothing else touches the event during the callback, and `listen` keeps `data` valid.
    let (event, handler) = unsafe { (&mut *event, (*event).data.cast::<Handler<'_>>().as_mut()) };
    event.reinject = 0;
    // While LibVMI shuts down, our bytes are back and the vCPU can try again.
    let Some(handler) = handler else { return 0 };
    // SAFETY: LibVMI passes all of `x86_registers_t`.
    let [ip, gs_base] =
        [IP, GS_BASE].map(|at| unsafe { event.payload.cast::<u64>().add(at).read() });
    let answer = handler(Stop { ip, gs_base });
    let Answer::Emulate { code, .. } = answer else {
        event.reinject = matches!(answer, Answer::PassOn).into();
        return 0;
    };
    event.instruction[8..].copy_from_slice(&code);
    event.payload = event.instruction.as_mut_ptr().cast();
    SET_EMUL_INSN
}

/// A source of `int3` events through LibVMI. It has an instance of its own, since waiting for
/// events would keep the poller from the other.
pub struct VmiListener {
    /// Destroying it closes the domain's ring, which after a stall may be another monitor's.
    instance: Option<ManuallyDrop<Instance>>,
    event: *mut VmiEvent,
}

impl VmiListener {
    /// Opens a second instance, and registers for its events.
    pub fn open(target: &str) -> Result<Self, crate::Error> {
        let instance = Instance::open(target, WITH_EVENTS)?;
        let event = Box::into_raw(Box::new(VmiEvent {
            version: VERSION,
            kind: INTERRUPT,
            _views: [0; 5],
            data: null_mut(),
            callback: on_int3,
            _vcpu_and_paging: [0; 2],
            interrupt: INT3,
            _length: [0; 11],
            reinject: 0,
            _where: [0; 35],
            payload: null_mut(),
            instruction: [1; 24],
        }));
        // SAFETY: the instance is open and locked, and the event is freed only after it.
        let status = instance.with(|vmi| unsafe { (instance.api.vmi_register_event)(vmi, event) });
        let mut listener = Self { instance: Some(ManuallyDrop::new(instance)), event };
        if status != SUCCESS {
            listener.close();
            return Err(crate::Error::NoTraps("LibVMI offers no int3 events here".into()));
        }
        Ok(listener)
    }
}

impl Events for VmiListener {
    fn holds_one_vcpu(&self) -> bool {
        false
    }

    fn listen(&mut self, deadline: Instant, mut handler: Handler<'_>) -> Result<(), crate::Error> {
        let Some(instance) = &self.instance else { return Ok(()) };
        let wait = deadline.saturating_duration_since(Instant::now()).as_micros().div_ceil(1000);
        // SAFETY: the instance is open and locked, and `data` is cleared before the handler goes.
        let status = instance.with(|vmi| unsafe {
            (*self.event).data = (&raw mut handler).cast();
            let status = (instance.api.vmi_events_listen)(vmi, wait as u32);
            (*self.event).data = null_mut();
            status
        });
        if status == SUCCESS { Ok(()) } else { Err(Error::Failed("listen for events").into()) }
    }

    fn close(&mut self) {
        if let Some(instance) = self.instance.take() {
            drop(ManuallyDrop::into_inner(instance));
            // SAFETY: it came from a box, and the instance that pointed to it is gone.
            drop(unsafe { Box::from_raw(self.event) });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::VmiEvent;

    #[test]
    fn an_event_is_laid_out_as_in_libvmis_header() {
        let head = [
            offset_of!(VmiEvent, data),
            offset_of!(VmiEvent, callback),
            offset_of!(VmiEvent, interrupt),
        ];
        let tail = [offset_of!(VmiEvent, reinject), offset_of!(VmiEvent, payload)];
        assert_eq!((head, tail), ([16, 24, 40], [52, 88]));
    }
}
