//! Tells a call's entry and exit from the other things that write a frame's `ax`.
//!
//! Several vCPUs may hit at one stop, and a vCPU may not run at all between two. So this goes by
//! the state of each trapped thread first, and by whose watchpoint was hit only where that fails.

use uw_driver::Registers;

use crate::frame::{AX_OFFSET, ENOSYS, Frame};

/// What a trapped thread has done since the last stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    None,
    Entry(Frame),
    Exit,
    /// The call ended with ENOSYS and no hit, and an interrupt has since written the frame.
    SilentExit,
    /// The last call ended with ENOSYS and no hit, and another has begun.
    Reentry(Frame),
}

/// One trapped thread at one stop.
pub struct TrapStop {
    pub frame: Frame,
    /// The frame's virtual address.
    pub at: u64,
    /// The frame's `ax` at the last stop.
    pub ax_before: i64,
    pub in_call: bool,
    /// The call's number is beyond the table, so the kernel leaves `ax` as it is.
    pub may_exit_silently: bool,
    /// Whether this thread's watchpoint was hit.
    pub was_hit: bool,
}

impl TrapStop {
    /// Whether the vCPU's registers are needed, which cost a round trip to QEMU.
    pub fn needs_registers(&self) -> bool {
        self.may_exit_silently || (self.frame.ax() == ENOSYS && (self.was_hit || !self.in_call))
    }

    /// Decides what the thread has done. `live` is of the vCPU that is on the thread's stack.
    /// Interrupts copy their frame while they are on another.
    pub fn transition(&self, live: Option<Registers>) -> Transition {
        if self.frame.ax() != ENOSYS {
            return match self.in_call {
                true if self.may_exit_silently && live.is_none() => Transition::SilentExit,
                true => Transition::Exit,
                false => Transition::None,
            };
        }
        let Some(live) = live else { return Transition::None };
        let ax_at = self.at + AX_OFFSET;
        let frame = self.frame.completed_from_vcpu(self.at, &live);
        // The entry code pushes `ax`, and keeps the call's number in the register meanwhile.
        let pushing = (self.at - 8..=ax_at).contains(&live.sp) && live.ax as u32 == frame.number();
        if self.in_call {
            match live.sp {
                sp if sp == ax_at && pushing && self.was_hit => Transition::Reentry(frame),
                sp if sp < self.at && live.ax as i64 == ENOSYS && self.was_hit => Transition::Exit,
                _ => Transition::None,
            }
        } else if pushing {
            Transition::Entry(frame)
        } else if self.ax_before != ENOSYS && live.sp < self.at && (self.was_hit || frame.is_call())
        {
            // `int 0x80` and FRED save the frame first, then move the number out of `ax` in C.
            let numbered = frame.with_number(self.ax_before as u64);
            Transition::Entry(if frame.is_call() { frame } else { numbered })
        } else {
            Transition::None
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AT: u64 = 0x10_0000;

    fn just_pushed() -> (TrapStop, Registers) {
        let states = Frame::default().through_call(9, 0x1000, [1, 2, 3, 4, 5, 6], 0);
        let frame = *states.iter().find(|frame| frame.in_progress()).unwrap();
        let live =
            Registers { ax: 9, sp: AT + AX_OFFSET, r10: 4, r8: 5, r9: 6, ..Default::default() };
        (
            TrapStop {
                frame,
                at: AT,
                ax_before: 0,
                in_call: false,
                may_exit_silently: false,
                was_hit: true,
            },
            live,
        )
    }

    #[test]
    fn an_entry_takes_its_last_arguments_from_the_vcpu() {
        let (stop, live) = just_pushed();
        let Transition::Entry(frame) = stop.transition(Some(live)) else { panic!("no entry") };
        assert_eq!(frame.invocation(None).args, [1, 2, 3, 4, 5, 6]);
    }

    #[test]
    fn a_vcpu_that_has_not_run_since_its_entry_is_not_asked_again() {
        let (stop, _) = just_pushed();
        assert!(!TrapStop { in_call: true, was_hit: false, ..stop }.needs_registers());
    }

    #[test]
    fn the_way_back_from_enosys_is_no_entry() {
        let (stop, live) = just_pushed();
        let returning = Registers { ax: ENOSYS as u64, sp: AT - 64, ..live };
        let stop = TrapStop { ax_before: ENOSYS, in_call: true, ..stop };
        assert_eq!(stop.transition(Some(returning)), Transition::Exit);
        let stop = TrapStop { in_call: false, ..stop };
        assert_eq!(stop.transition(Some(returning)), Transition::None);
        assert_eq!(stop.transition(None), Transition::None);
    }
}
