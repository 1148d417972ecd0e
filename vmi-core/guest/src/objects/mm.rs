//! `mm_struct`: a process's memory and the program in it.

use super::PathBuffer;
use crate::{AddressSpace, ReadError, Task, VirtAddr};

/// A longer command line is cut off here.
const MAX_COMMAND_LINE: u64 = 128 << 10;
/// Linux's own limit on what `execve` passes on.
const MAX_ENVIRONMENT: u64 = 6 << 20;

impl<'a> Task<'a> {
    pub(crate) fn mm(&self) -> Result<u64, ReadError> {
        self.part(self.kernel.layout.task.mm, "user memory")
    }

    /// The process's page tables, which refuse kernel addresses. They are good until it executes
    /// another program or ends. *Hot.*
    pub fn user_space(&self) -> Result<AddressSpace<'a>, ReadError> {
        let memory = &self.kernel.memory;
        let root = memory.locate(memory.field(self.mm()?, self.kernel.layout.mm.pgd)?)?;
        Ok(AddressSpace::new(&memory.ram, root, memory.levels).user_half())
    }

    /// The path of the program, from the root of the process's mount namespace.
    pub fn executable(&self) -> Result<Vec<u8>, ReadError> {
        let file = self.kernel.memory.field(self.mm()?, self.kernel.layout.mm.exe_file)?;
        let mut buffer = PathBuffer::new();
        match self.kernel.open_file(file, &mut buffer)?.path {
            [] => Err(ReadError::Inconsistent(VirtAddr(file))),
            path => Ok(path.to_vec()),
        }
    }

    /// The arguments as they now stand in the process's memory, which it is free to change.
    pub fn command_line(&self) -> Result<Vec<Vec<u8>>, ReadError> {
        let at = &self.kernel.layout.mm;
        let [start, end] = self.kernel.memory.fields(self.mm()?, [at.arg_start, at.arg_end])?;
        self.strings(start, end.saturating_sub(start).min(MAX_COMMAND_LINE))
    }

    /// The variables that the process was started with, as they now stand in its memory.
    pub fn environment(&self) -> Result<Vec<Vec<u8>>, ReadError> {
        let (at, mm) = (self.kernel.layout.inspection.memory?, self.mm()?);
        let [start, end] =
            self.kernel.memory.fields(mm, [at.environment_start, at.environment_end])?;
        let length = Some(end.saturating_sub(start)).filter(|&it| it <= MAX_ENVIRONMENT);
        let mut variables =
            self.strings(start, length.ok_or(ReadError::TooLarge(VirtAddr(mm)))?)?;
        variables.retain(|variable| !variable.is_empty());
        Ok(variables)
    }

    /// This thread, or another if it has ended before the rest and left them the process's memory.
    pub fn live_thread(&self) -> Task<'a> {
        let has_memory = |task: &Task<'_>| task.mm().is_ok();
        let other = || self.threads().ok()?.into_iter().find(has_memory);
        Some(*self).filter(has_memory).or_else(other).unwrap_or(*self)
    }

    fn strings(&self, start: u64, length: u64) -> Result<Vec<Vec<u8>>, ReadError> {
        let mut text = vec![0; length as usize];
        self.user_space()?.read(VirtAddr(start), &mut text)?;
        let arguments = text.split_inclusive(|&byte| byte == 0);
        Ok(arguments.map(|word| word.strip_suffix(&[0]).unwrap_or(word).to_vec()).collect())
    }
}
