//! The files that are not on the disk yet, their pages, and the cache of names.

use uw_guest::{CachedEntry, FileHandle, Kernel, Mount};

use crate::synthetic::machine::PAGE;
use crate::synthetic::{EXT4, Guest, Location, both_generations};

const DIRTY: &str = "bdi_writeback.b_dirty";

/// Runs a test on each generation of the kernel, with a disk at `/home` and its flusher.
fn with_disk(test: impl Fn(&Guest, &Kernel, Location, u64)) {
    for guest in both_generations().map(Guest::new) {
        let home = guest.file_system(EXT4, Some(guest.create(guest.top, "home/")));
        test(&guest, &guest.discover().unwrap(), home, guest.add_flusher(home));
    }
}

fn mounts(kernel: &Kernel) -> Vec<Mount> {
    kernel.first_process().unwrap().mounts().unwrap()
}

/// The paths with a space between them, and whether they are all.
fn listed(kernel: &Kernel, with_flushed: bool) -> (String, bool) {
    let dirty = kernel.dirty_files(&mounts(kernel), with_flushed).unwrap();
    let paths: Vec<_> = dirty.files.into_iter().map(|it| it.path).collect();
    (String::from_utf8(paths.join(&b' ')).unwrap(), dirty.is_whole)
}

#[test]
fn each_list_is_read_and_a_file_that_is_on_two_counts_once() {
    with_disk(|guest, kernel, home, flusher| {
        let [a, b, c, d] = ["a", "b", "c", "in/d"].map(|name| guest.create(home, name));
        for (file, list) in [(a, "b_dirty"), (b, "b_io"), (c, "b_more_io")] {
            guest.make_dirty(file, flusher, &format!("bdi_writeback.{list}"));
        }
        for file in [a, d] {
            guest.make_dirty(
                file,
                guest.get(home.dentry, "dentry.d_sb"),
                "super_block.s_inodes_wb",
            );
        }
        assert_eq!(listed(kernel, false), ("/home/a /home/b /home/c /home/in/d".into(), true));
    });
}

#[test]
fn a_deleted_file_and_a_folder_are_left_out_and_a_flushed_file_is_unless_asked_for() {
    with_disk(|guest, kernel, home, flusher| {
        let dirty = |name| guest.make_dirty(guest.create(home, name), flusher, DIRTY);
        let [deleted, _, flushed] = ["deleted", "folder/", "flushed"].map(dirty);
        guest.set(deleted, "inode", &[("i_nlink", 0)]);
        let pages = guest.get(flushed, "inode.i_mapping");
        guest.set_word(guest.get(pages, "address_space.i_pages.xa_head"), 0);
        assert_eq!(listed(kernel, false), (String::new(), true));
        assert_eq!(listed(kernel, true), ("/home/flushed".into(), true));
    });
}

#[test]
fn a_file_beneath_a_covered_folder_has_the_path_of_a_bind_mount_that_shows_it() {
    with_disk(|guest, kernel, home, flusher| {
        let folder = guest.create(home, "ann/");
        guest.make_dirty(guest.create(folder, "a"), flusher, DIRTY);
        guest.make_dirty(guest.create(home, "anna"), flusher, DIRTY);
        guest.bind(folder.dentry, Some(guest.create(guest.top, "mnt/")));
        assert_eq!(listed(kernel, false).0, "/home/ann/a /home/anna");
        guest.file_system(EXT4, Some(home));
        assert_eq!(listed(kernel, false), ("/mnt/a".into(), true));
    });
}

#[test]
fn a_broken_list_or_a_lost_name_gives_what_could_be_read_and_says_so() {
    with_disk(|guest, kernel, home, flusher| {
        let dirty = |name| guest.make_dirty(guest.create(home, name), flusher, DIRTY);
        let inodes = ["a", "b", "c"].map(dirty);
        let [a, b, c] = inodes.map(|inode| inode + guest.offset("inode.i_io_list"));
        for next in [a, b, 0xdead_0000_0000_0100, flusher + guest.offset("bdi_writeback.b_io")] {
            guest.set_word(b, next);
            assert_eq!(listed(kernel, false), ("/home/a /home/b".into(), false), "{next:x}");
        }
        guest.set_word(b, c);
        guest.set(inodes[1], "inode", &[("i_dentry", 0)]);
        assert_eq!(listed(kernel, false), ("/home/a /home/c".into(), false));
    });
}

#[test]
fn a_range_is_read_from_the_cache_until_the_inode_is_freed_or_used_again() {
    with_disk(|guest, kernel, home, flusher| {
        let file = guest.create(home, "a");
        let inode = guest.make_dirty(file, flusher, DIRTY);
        guest.cache(guest.file(file), 3 * PAGE + 2, &[0, 1, 3]);
        let handle = kernel.dirty_files(&mounts(kernel), true).unwrap().files[0].handle;
        let runs = [(PAGE - 1, [&[1][..], &[2; 4096]].concat()), (3 * PAGE, vec![4, 4])];
        assert_eq!(kernel.read_cached(handle, PAGE - 1..u64::MAX).unwrap(), runs);
        assert_eq!(kernel.read_cached(FileHandle { number: 1, ..handle }, 0..1), None);
        assert_eq!(kernel.read_cached(FileHandle { generation: 1, ..handle }, 0..1), None);
        let link = inode + guest.offset("inode.i_sb_list");
        guest.set_word(link, link);
        assert_eq!(kernel.read_cached(handle, 0..1), None);
    });
}

#[test]
fn a_folder_s_names_tell_what_exists_from_what_is_known_not_to() {
    with_disk(|guest, kernel, home, _| {
        let folder = guest.create(home, "ann/");
        let names = ["kept", "gone", "open", "kept", "unknown", &"n".repeat(256)];
        let [first, gone, open, replaced, unknown, last] =
            names.map(|it| guest.create(folder, it).dentry);
        guest.set(gone, "dentry", &[("d_inode", 0)]);
        guest.set(unknown, "dentry", &[("d_inode", 0), ("d_hash.pprev", 0)]);
        for deleted in [open, replaced] {
            guest.set(deleted, "dentry", &[("d_hash.pprev", 0)]);
            guest.set(guest.get(deleted, "dentry.d_inode"), "inode", &[("i_nlink", 0)]);
        }
        let (kept, none) = (CachedEntry { inode: 4026, size: 123 }, CachedEntry::default());
        let expected = [("kept".into(), kept), ("gone".into(), none), ("open".into(), none)];
        let names = |path: &str| kernel.cached_names(&mounts(kernel), path.as_bytes());
        assert_eq!(names("/home/ann/"), Some(expected.clone().into()));
        assert_eq!((names("/home/bob"), names("/home/ann/kept")), (None, None));
        let [_, sibling] = guest.child_list();
        guest.set_word(first + sibling, last + sibling);
        assert_eq!((names("/home/ann"), names("/home/ann/other")), (Some(expected.into()), None));
    });
}

#[test]
fn a_walk_ends_at_what_was_dirty_before_and_in_a_list_that_is_broken() {
    with_disk(|guest, kernel, home, flusher| {
        let dirty = |(name, tick)| {
            let inode = guest.make_dirty(guest.create(home, name), flusher, DIRTY);
            guest.set(inode, "inode", &[("dirtied_when", tick)]);
            inode
        };
        let [a, _, b, c] = [("a", 9), ("folder/", 9), ("b", 8), ("c", 7)].map(dirty);
        let walked = |since| {
            let mut walk = kernel.dirty_walks(since).next().unwrap();
            let files = std::iter::from_fn(|| walk.step(kernel)).flatten();
            files.map(|it| it.address.0).collect::<Vec<_>>()
        };
        assert!(kernel.can_scan_files());
        assert_eq!((walked(None), walked(Some(8))), (vec![a, b, c], vec![a, b]));
        let link = b + guest.offset("inode.i_io_list");
        for next in [link, 0, 0xdead_0000_0000_0100] {
            guest.set_word(link, next);
            assert_eq!(walked(None), [a, b], "{next:x}");
        }
    });
}
