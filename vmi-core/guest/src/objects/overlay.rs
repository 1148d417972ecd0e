//! `ovl_fs`: the folders that an overlayfs is made of.
//!
//! overlayfs is a module, so the kernel's own BTF does not describe it. Since Linux 5.8 an `ovl_fs`
//! begins with two or three counts and a pointer to its layers, and each layer begins with its
//! mount and holds its own index. Those indexes confirm the layout.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::{Kernel, Mount, MountTable};

const KIND: &[u8] = b"overlay";
/// Linux allows 500 below the upper one.
const MAX_LAYERS: u32 = 501;
const MAX_NAMESPACES: usize = 256;
/// For the mounts of all the namespaces together.
const MAX_TIME: Duration = Duration::from_secs(10);
const LAYER_SIZES: [u64; 2] = [32, 40];
const LAYER_INDEX: u64 = 24;

impl Kernel {
    /// Gives each overlayfs among `mounts` its layers, by their paths among `outer`. It gets none
    /// unless those show all of them.
    pub fn add_layers(&self, mounts: &mut [Mount], outer: &[Mount]) {
        let plain: Vec<_> = outer.iter().filter(|it| it.kind != KIND).cloned().collect();
        let table = MountTable::new(&plain);
        for mount in mounts.iter_mut().filter(|it| it.kind == KIND) {
            mount.layers = self.layers(mount.superblock, &table).unwrap_or_default();
        }
    }

    /// The overlayfs mounts of other namespaces that `outer`, the first process's, lack.
    pub fn contained_overlays(&self, outer: &[Mount]) -> Vec<Mount> {
        let Ok(at) = self.layout.mount_tree else { return Vec::new() };
        let mut namespaces = HashSet::new();
        let tasks = self.processes().unwrap_or_default().into_iter().filter(|task| {
            let namespace = self.memory.follow(task.address, [at.namespaces, at.namespace]);
            namespace.is_ok_and(|it| namespaces.insert(it))
        });
        let key = |it: &Mount| (it.superblock, it.path.clone());
        let mut known: HashSet<_> = outer.iter().map(key).collect();
        let began = Instant::now();
        let tasks = tasks.take(MAX_NAMESPACES).take_while(|_| began.elapsed() < MAX_TIME);
        let mounts = tasks.flat_map(|it| it.mounts().unwrap_or_default());
        let new = mounts.filter(|it| it.kind == KIND && known.insert(key(it)));
        let mut found: Vec<_> = new.take(MAX_NAMESPACES).collect();
        self.add_layers(&mut found, outer);
        found
    }

    fn layers(&self, superblock: u64, table: &MountTable<'_>) -> Option<Vec<Vec<u8>>> {
        let (memory, at) = (&self.memory, &self.layout.mount);
        let private = memory.field(superblock, self.layout.mount_tree.ok()?.private).ok()?;
        let [counts, second, third] = memory.fields(private, [0, 8, 16]).ok()?;
        // From Linux 6.5 a third count says how many of the last layers hold only data.
        let (first, data_only) =
            if second >> 63 == 1 { (second, 0) } else { (third, second as u32) };
        let count = (counts as u32).checked_sub(data_only).filter(|it| *it <= MAX_LAYERS)?;
        let has_index = |size: u64, index: u32| {
            let found = memory.field(first, size * u64::from(index) + LAYER_INDEX);
            found.is_ok_and(|it| it as u32 == index)
        };
        let size = LAYER_SIZES.into_iter().find(|&it| (0..count).all(|at| has_index(it, at)))?;
        let mut paths = Vec::new();
        for index in 0..u64::from(count) {
            // An overlayfs that is only read has no upper layer.
            let public = memory.field(first, size * index).ok()?;
            if public != 0 {
                let mount = public.wrapping_sub(at.public_part);
                let [root, superblock] = memory.fields(mount, [at.root, at.superblock]).ok()?;
                paths.push(table.path_of(superblock, &self.path_below(0, root).ok()?)?);
            }
        }
        Some(paths)
    }
}
