//! `vm_area_struct`: what kind of memory an instruction lies in.

use uw_record::FileKind;

use crate::address::PAGE;
use crate::{Kernel, ReadError, Scratch, Task, VirtAddr};

const VM_WRITE: u64 = 0x2;
const VM_EXEC: u64 = 0x4;

/// Identifies a file at one size. The kernel reuses addresses and inode numbers, but a later file
/// does not match in all four fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FileId {
    /// Its `address_space`, which holds its pages.
    pub pages: u64,
    pub number: u64,
    pub generation: u64,
    pub size: u64,
}

/// Where the content of a memory area comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AreaBacking {
    /// Also a memfd, shared memory and `/dev/zero`.
    #[default]
    Anonymous,
    /// Code that the kernel lends to the process: the vDSO, or the trampoline of uprobes.
    Kernel,
    File(FileId),
}

/// The memory at one address of a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Area<'a> {
    /// As [`Task::space_id`].
    pub space: u64,
    pub backing: AreaBacking,
    /// Of the address, in the file or else in the area.
    pub offset: u64,
    pub executable: bool,
    pub writable: bool,
    /// The process has written to it, so it may hold other bytes than the file.
    pub has_copies: bool,
    /// The address is in the code of the main executable.
    pub main: bool,
    /// Empty without a file, and when it could not be read.
    pub path: &'a [u8],
}

impl Kernel {
    /// The file that now owns an `address_space`. *Hot.*
    pub fn file_id(&self, pages: u64) -> Result<FileId, ReadError> {
        let (code, at) = (self.layout.code?, &self.layout.inode);
        let inode = self.memory.field(pages, code.host)?;
        let [number, generation, size] =
            self.memory.fields(inode, [at.number, code.generation, at.size])?;
        Ok(FileId { pages, number, generation: u64::from(generation as u32), size })
    }
}

impl Task<'_> {
    /// A number that names the address space for as long as the guest runs. An exec makes a new
    /// one. *Hot.*
    pub fn space_id(&self) -> Result<u64, ReadError> {
        self.kernel.memory.field(self.mm()?, self.kernel.layout.code?.space_id)
    }

    /// Describes the memory at an address. *Hot.*
    pub fn area<'b>(&self, address: u64, scratch: &'b mut Scratch) -> Result<Area<'b>, ReadError> {
        let kernel = self.kernel;
        let (memory, code, at, mm) =
            (&kernel.memory, kernel.layout.code?, &kernel.layout.vma, self.mm()?);
        let unmapped = ReadError::NotPresent(VirtAddr(address));
        let vma = kernel.vma_at(mm, address).ok_or(unmapped)?;
        let [owner, flags, file, start, end, first_page, operations, copies] = memory.fields(
            vma,
            [at.mm, at.flags, at.file, at.start, at.end, at.page_offset, code.ops, code.copies],
        )?;
        if owner != mm || !(start..end).contains(&address) {
            return Err(unmapped);
        }
        let [space, main_start, main_end] =
            memory.fields(mm, [code.space_id, code.main_start, code.main_end])?;
        let mut area = Area {
            space,
            offset: address - start,
            executable: flags & VM_EXEC != 0,
            writable: flags & VM_WRITE != 0,
            has_copies: copies != 0,
            main: (main_start..main_end).contains(&address),
            ..Area::default()
        };
        if file != 0 {
            let open = kernel.mapped_file(file, &mut scratch.path)?;
            area.path = open.path;
            area.offset = area.offset.wrapping_add(first_page.wrapping_mul(PAGE));
            let is_stored = open.kind == FileKind::Regular && !open.path.starts_with(b"/dev/shm/");
            // A program that was started from a memfd is still the main executable.
            if is_stored || (area.main && open.size.is_some()) {
                area.backing = AreaBacking::File(kernel.file_id(memory.field(file, code.pages)?)?);
            }
        } else if operations != 0 {
            area.backing = AreaBacking::Kernel;
        }
        Ok(area)
    }
}
