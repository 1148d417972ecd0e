//! `inode` and `address_space`: a file as the page cache has it, on disk yet or not.

use uw_guest::{Kernel, PageCache, Task};

use super::{follow, offsets, word};

const PAGE: u64 = 4096;

#[derive(Clone, Debug, Default)]
pub struct Cached {
    pub inode: u64,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub mtime: u64,
    pub atime: u64,
    pub ctime: u64,
    /// Offsets and bytes. What lies between them is on disk only, or a hole.
    pub runs: Vec<(u64, Vec<u8>)>,
}

impl Cached {
    pub(crate) fn bytes(&self) -> usize {
        self.runs.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    /// The content, if there is some and the cache has all of it.
    pub(crate) fn whole(mut self) -> Option<Vec<u8>> {
        self.runs.pop().map(|(_, bytes)| bytes).filter(|bytes| bytes.len() as u64 == self.size)
    }
}

/// One of an inode's times.
#[derive(Clone, Copy, Debug)]
pub(super) struct Time([u64; 2]);

impl Time {
    pub fn find(kernel: &Kernel, name: &str) -> Option<Self> {
        let shapes = [("i_", ".tv"), ("__i_", ".tv"), ("i_", "")];
        shapes.into_iter().find_map(|(prefix, inner)| {
            let member = |part| format!("inode.{prefix}{name}{inner}_{part}");
            offsets(kernel, [&member("sec"), &member("nsec")]).map(Self)
        })
    }

    pub fn of(self, kernel: &Kernel, inode: u64) -> Option<u64> {
        // The bits above a billion are flags.
        let nanoseconds = word(kernel, inode, self.0[1])? & 0x3fff_ffff;
        let seconds = (word(kernel, inode, self.0[0])? as i64).max(0) as u64;
        Some(seconds.saturating_mul(1_000_000_000).saturating_add(nanoseconds))
    }
}

#[derive(Clone, Debug)]
pub struct Files {
    to_descriptors: [u64; 3],
    to_program: [u64; 2],
    to_inode: [u64; 2],
    to_pages: u64,
    facts: [u64; 5],
    times: [Time; 3],
    cache: PageCache,
}

impl Files {
    pub fn find(kernel: &Kernel) -> Option<Self> {
        let facts = ["inode.i_ino", "inode.i_mode", "inode.i_uid", "inode.i_gid", "inode.i_size"];
        Some(Self {
            to_descriptors: offsets(
                kernel,
                ["task_struct.files", "files_struct.fdt", "fdtable.fd"],
            )?,
            to_program: offsets(kernel, ["task_struct.mm", "mm_struct.exe_file"])?,
            to_inode: offsets(kernel, ["file.f_mapping", "address_space.host"])?,
            to_pages: kernel.offset_of("inode.i_mapping")?,
            facts: offsets(kernel, facts)?,
            times: [
                Time::find(kernel, "mtime")?,
                Time::find(kernel, "atime")?,
                Time::find(kernel, "ctime")?,
            ],
            cache: PageCache::find(kernel)?,
        })
    }

    /// The inode behind a descriptor that is known to be open.
    pub fn opened(&self, kernel: &Kernel, task: Task<'_>, fd: u32) -> Option<u64> {
        let table = follow(kernel, task.address().0, &self.to_descriptors)?;
        follow(kernel, word(kernel, table, u64::from(fd) * 8)?, &self.to_inode)
    }

    pub fn program(&self, kernel: &Kernel, task: Task<'_>) -> Option<u64> {
        follow(kernel, follow(kernel, task.address().0, &self.to_program)?, &self.to_inode)
    }

    pub fn ctime(&self, kernel: &Kernel, inode: u64) -> Option<u64> {
        self.times[2].of(kernel, inode)
    }

    /// `None` for a file of over `limit` bytes, and for one that changed meanwhile.
    pub fn copy(&self, kernel: &Kernel, inode: u64, limit: u64) -> Option<Cached> {
        let [number, mode, uid, gid, size] = self.facts.map(|at| word(kernel, inode, at));
        let mut file = Cached {
            inode: number?,
            mode: mode? as u16,
            uid: uid? as u32,
            gid: gid? as u32,
            size: size.filter(|&size| size <= limit)?,
            mtime: self.times[0].of(kernel, inode)?,
            atime: self.times[1].of(kernel, inode)?,
            ctime: self.ctime(kernel, inode)?,
            runs: Vec::new(),
        };
        let pages = word(kernel, inode, self.to_pages)?;
        let mut page = [0; PAGE as usize];
        for offset in (0..file.size).step_by(page.len()) {
            let page = &mut page[..PAGE.min(file.size - offset) as usize];
            let frame = self.cache.frame(kernel, pages, offset / PAGE);
            if frame.is_some_and(|frame| kernel.ram().read(frame, page).is_ok()) {
                match file.runs.last_mut() {
                    Some((at, run)) if *at + run.len() as u64 == offset => run.extend(&*page),
                    _ => file.runs.push((offset, page.to_vec())),
                }
            }
        }
        (self.ctime(kernel, inode)? == file.ctime).then_some(file)
    }
}
