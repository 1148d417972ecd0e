//! Which processes are reported.

use uw_record::Comm;

/// With no PID and no name, every process.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<u32>,
    /// Also matches processes that start later.
    pub comms: Vec<Comm>,
    /// Takes in the descendants of what is selected.
    pub follow: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    No,
    /// Forked under a selected name, and selected until it takes another.
    Borrowed,
    Kept,
}

impl Selection {
    pub fn is_everything(&self) -> bool {
        self.pids.is_empty() && self.comms.is_empty()
    }

    /// `parent` is the parent's choice and name.
    pub fn at_birth(&self, pid: u32, comm: Comm, parent: Option<(Choice, Comm)>) -> Choice {
        let chosen_parent = parent.filter(|(choice, _)| *choice != Choice::No);
        let followed = self.follow && chosen_parent.is_some();
        if self.is_everything() || self.pids.contains(&pid) || followed {
            Choice::Kept
        } else if !self.comms.contains(&comm) {
            Choice::No
        } else if chosen_parent.is_some_and(|(_, name)| name == comm) {
            Choice::Borrowed
        } else {
            Choice::Kept
        }
    }

    pub fn renamed(&self, before: Choice, comm: Comm) -> Choice {
        if before == Choice::Kept || self.comms.contains(&comm) { Choice::Kept } else { Choice::No }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_executes_another_program_stays_only_if_followed() {
        let (make, cc) = (Comm::new(b"make"), Comm::new(b"cc"));
        for (follow, expected) in [(false, Choice::No), (true, Choice::Kept)] {
            let selection = Selection { comms: vec![make], follow, ..Default::default() };
            let parent = selection.renamed(selection.at_birth(5, cc, None), make);
            let child = selection.at_birth(6, make, Some((parent, make)));
            assert_ne!(child, Choice::No);
            assert_eq!(selection.renamed(child, cc), expected);
            assert_eq!(selection.renamed(parent, cc), Choice::Kept);
        }
    }
}
