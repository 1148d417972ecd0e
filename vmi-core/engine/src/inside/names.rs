//! `mount` and `dentry`: which file system a path is on, and which files changed lately.
//!
//! The cache of names knows of a change at once. The disk may not for half a minute, and polling
//! may never.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use uw_guest::{Kernel, Task, VirtAddr};

use super::files::Time;
use super::{follow, offsets, word};

const MAX_MOUNTS: usize = 4096;
const MAX_NAMES: usize = 8 << 20;
const MAX_SURVEY_BYTES: usize = 64 << 20;
const MAX_PATH: usize = 4096;
const ON_DISK: [&[u8]; 4] = [b"ext4", b"ext3", b"ext2", b"xfs"];

#[derive(Clone, Debug)]
pub struct Mount {
    /// Empty for the root.
    pub path: Vec<u8>,
    pub kind: Vec<u8>,
    pub uuid: [u8; 16],
    /// The folder of the file system that shows at `path`.
    pub root: Vec<u8>,
    dentry: u64,
}

#[derive(Clone, Debug)]
pub struct Name {
    pub path: Vec<u8>,
    /// 0 if nothing has the name now.
    pub inode: u64,
    /// 0 unless it is within the span asked for.
    pub changed: u64,
    pub is_folder: bool,
}

#[derive(Debug, Default)]
pub struct Survey {
    pub changed_folders: Vec<Vec<u8>>,
    /// The files that changed, and all that is cached of the folders that did.
    pub names: Vec<Name>,
}

#[derive(Clone, Debug)]
pub struct Names {
    to_first_mount: [u64; 3],
    mount: [u64; 5],
    to_kind: [u64; 2],
    uuid: u64,
    dentry: [u64; 5],
    kin: [u64; 2],
    inode: [u64; 2],
    ctime: Time,
}

impl Names {
    pub fn find(kernel: &Kernel) -> Option<Self> {
        let first = ["task_struct.nsproxy", "nsproxy.mnt_ns", "mnt_namespace.root"];
        let mount = ["mnt_mounts", "mnt_child", "mnt_mountpoint", "mnt.mnt_root", "mnt.mnt_sb"];
        let dentry = ["d_parent", "d_name.len", "d_name.name", "d_inode", "d_hash.pprev"];
        let within = |outer: &str, members: [&str; 5]| {
            let members = members.map(|member| format!("{outer}.{member}"));
            offsets(kernel, members.each_ref().map(String::as_str))
        };
        Some(Self {
            to_first_mount: offsets(kernel, first)?,
            mount: within("mount", mount)?,
            to_kind: offsets(kernel, ["super_block.s_type", "file_system_type.name"])?,
            uuid: kernel.offset_of("super_block.s_uuid")?,
            dentry: within("dentry", dentry)?,
            kin: offsets(kernel, ["dentry.d_children", "dentry.d_sib"])
                .or_else(|| offsets(kernel, ["dentry.d_subdirs", "dentry.d_child"]))?,
            inode: offsets(kernel, ["inode.i_ino", "inode.i_mode"])?,
            ctime: Time::find(kernel, "ctime")?,
        })
    }

    /// The mounts that a task sees. One comes after any that it hides.
    pub fn mounts(&self, kernel: &Kernel, task: Task<'_>) -> Vec<Mount> {
        let first = follow(kernel, task.address().0, &self.to_first_mount);
        let mut waiting: Vec<_> = first.into_iter().map(|mount| (mount, Vec::new())).collect();
        let (mut mounts, [children, sibling, mountpoint, ..]) = (Vec::new(), self.mount);
        while let Some((address, path)) = waiting.pop().filter(|_| mounts.len() < MAX_MOUNTS) {
            let Some(mount) = self.mount(kernel, address, path) else { continue };
            let room = MAX_MOUNTS.saturating_sub(waiting.len());
            for child in members(kernel, address.wrapping_add(children), sibling).take(room) {
                let at = word(kernel, child, mountpoint);
                let below = at.and_then(|at| self.path(kernel, at, mount.dentry));
                waiting.extend(below.map(|below| (child, [&mount.path[..], &below].concat())));
            }
            mounts.push(mount);
        }
        mounts
    }

    fn mount(&self, kernel: &Kernel, address: u64, path: Vec<u8>) -> Option<Mount> {
        let [.., root, superblock] = self.mount;
        let (dentry, superblock) =
            (word(kernel, address, root)?, word(kernel, address, superblock)?);
        let (mut uuid, mut kind) = ([0; 16], [0; 16]);
        kernel.space().read(VirtAddr(superblock.wrapping_add(self.uuid)), &mut uuid).ok()?;
        kernel.space().read_some(VirtAddr(follow(kernel, superblock, &self.to_kind)?), &mut kind);
        let kind = kind.split(|&byte| byte == 0).next()?.to_vec();
        let root = self.path(kernel, dentry, 0)?;
        (path.len() <= MAX_PATH).then_some(Mount { path, kind, uuid, root, dentry })
    }

    /// From `top`, or from the file system's root, down to `dentry`.
    fn path(&self, kernel: &Kernel, mut dentry: u64, top: u64) -> Option<Vec<u8>> {
        let mut path = Vec::new();
        while path.len() <= MAX_PATH {
            let parent = word(kernel, dentry, self.dentry[0])?;
            if dentry == top || dentry == parent {
                return Some(path);
            }
            (path, dentry) = ([b"/", &self.name(kernel, dentry)?[..], &path].concat(), parent);
        }
        None
    }

    fn name(&self, kernel: &Kernel, dentry: u64) -> Option<Vec<u8>> {
        let [_, length, text, ..] = self.dentry;
        let length =
            Some(word(kernel, dentry, length)? as u32).filter(|it| (1..256).contains(it))?;
        let mut name = vec![0; length as usize];
        kernel.space().read(VirtAddr(word(kernel, dentry, text)?), &mut name).ok()?;
        (!name.iter().any(|&byte| byte == 0 || byte == b'/')).then_some(name)
    }

    /// The guest runs meanwhile, so a name that is being moved can be passed over.
    pub fn survey(&self, kernel: &Kernel, mounts: &[Mount], span: RangeInclusive<u64>) -> Survey {
        let [parent, .., inode_at, hashed] = self.dentry;
        let change = |inode| self.ctime.of(kernel, inode).filter(|time| span.contains(time));
        let on_disk = mounts.iter().rev().filter(|mount| ON_DISK.contains(&&mount.kind[..]));
        let mut waiting: Vec<_> = on_disk.map(|it| (it.dentry, it.path.clone())).collect();
        let (mut survey, mut seen) = (Survey::default(), HashSet::new());
        let (mut steps, mut bytes) = (0, 0);
        while let Some((folder, path)) = waiting.pop() {
            if !seen.insert(folder) || path.len() > MAX_PATH {
                continue;
            }
            // Someone else's later change must not hide the family's.
            let ctime = word(kernel, folder, inode_at).and_then(|it| self.ctime.of(kernel, it));
            let folder_changed = ctime.is_some_and(|time| time >= *span.start());
            for child in members(kernel, folder.wrapping_add(self.kin[0]), self.kin[1]) {
                steps += 1;
                if steps > MAX_NAMES || bytes > MAX_SURVEY_BYTES {
                    return survey;
                } else if word(kernel, child, parent) != Some(folder) {
                    break;
                }
                let linked = word(kernel, child, hashed).is_some_and(|it| it != 0);
                let inode = word(kernel, child, inode_at).filter(|&inode| inode != 0 && linked);
                let field = |at| inode.and_then(|inode| word(kernel, inode, at)).unwrap_or(0);
                let (changed, is_folder) =
                    (inode.and_then(change), field(self.inode[1]) & 0o170000 == 0o040000);
                let wanted = folder_changed || (changed.is_some() && !is_folder);
                let name = (wanted || is_folder).then(|| self.name(kernel, child)).flatten();
                let Some(path) = name.map(|name| [&path[..], b"/", &name].concat()) else {
                    continue;
                };
                bytes += path.len();
                if is_folder {
                    waiting.push((child, path.clone()));
                }
                if wanted {
                    let (inode, changed) = (field(self.inode[0]), changed.unwrap_or(0));
                    survey.names.push(Name { path, inode, changed, is_folder });
                }
            }
            if folder_changed {
                survey.changed_folders.push(path);
            }
        }
        survey
    }
}

/// Walks a `list_head`, which comes back to its head, or an `hlist_head`, which ends in null.
fn members(kernel: &Kernel, head: u64, link: u64) -> impl Iterator<Item = u64> {
    let next = move |&at: &u64| word(kernel, at, 0).filter(|&next| next != 0 && next != head);
    std::iter::successors(next(&head), next).map(move |at| at.wrapping_sub(link))
}
