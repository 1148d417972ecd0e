//! Damage never panics or hangs us, and never makes us hold much memory.
//!
//! `UNDERWATCH_FUZZ_SCALE=100` runs a hundred times as many rounds.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use uw_guest::{Fetcher, IoCounters, Kernel, ProfileFormat, Scratch, Socket, VirtAddr};
use uw_record::{CWD, CallData, Fetch, Phase, ROOT};

use crate::allocations::allocations_of;
use crate::synthetic::kallsyms::FORMATS;
use crate::synthetic::machine::{PAGE, PRESENT, WRITABLE};
use crate::synthetic::{Area, Build, EXT4, Guest, SHARED, both_generations};
use crate::{dumps, listings, profiles};

const MEMORY_CAP: usize = 256 << 20;
/// Far beyond what any round needs on a busy machine. It turns a hang into a failure.
const TIMEOUT: Duration = Duration::from_secs(120);

/// Runs seeded rounds. A round says whether its damage was noticed; some must be, and some not, or
/// the fuzzing reaches nothing.
fn fuzz<R: FnMut(&mut Rng) -> bool>(rounds: u64, prepare: impl FnOnce() -> R + Send + 'static) {
    let scale = std::env::var("UNDERWATCH_FUZZ_SCALE").map_or(1, |text| text.parse().unwrap());
    let (sender, outcomes) = mpsc::channel();
    std::thread::spawn(move || {
        let mut round = prepare();
        for seed in 0..rounds * scale {
            let mut noticed = false;
            let peak = allocations_of(|| noticed = round(&mut Rng::with_seed(seed))).peak;
            sender.send((noticed, peak)).unwrap();
        }
    });
    let mut noticed = 0;
    for seed in 0..rounds * scale {
        match outcomes.recv_timeout(TIMEOUT) {
            Ok((_, peak)) if peak > MEMORY_CAP => panic!("seed {seed} held {peak} bytes"),
            Ok((was_noticed, _)) => noticed += u64::from(was_noticed),
            Err(RecvTimeoutError::Timeout) => panic!("seed {seed} hangs"),
            Err(RecvTimeoutError::Disconnected) => panic!("seed {seed} panics"),
        }
    }
    assert!((1..rounds * scale).contains(&noticed), "{noticed} noticed");
}

/// A guest with one of everything, and the tasks in it.
pub fn populated(build: Build) -> (Guest, [u64; 2]) {
    let guest = Guest::new(build);
    let task = guest.fork(guest.init, 10, "sh");
    let thread = guest.thread(task, 11);
    let child = guest.fork(thread, 12, "cat");
    let link = guest.offset("task_struct.tasks");
    guest.number_tasks(&[guest.init, guest.word(guest.init + link) - link, task, thread, child]);
    guest.open_sockets(task);
    guest.load_modules(&["a", "b"]);
    let home = guest.file_system(EXT4, Some(guest.create(guest.top, "home/")));
    let flusher = guest.add_flusher(home);
    for (name, list) in [("a", "b_dirty"), ("b", "b_dirty"), ("c/d", "b_io")] {
        guest.make_dirty(guest.create(home, name), flusher, &format!("bdi_writeback.{list}"));
    }
    guest.put_on_device(home, "devices/pci0000:00/0000:00:04.0/virtio1/block/vda/vda1", 2048);
    guest.file_system(EXT4, Some(guest.create(guest.top, "home/covered/")));
    let file = guest.open(task, 0, guest.create(home, &format!("user/{}", "n".repeat(60))));
    guest.open(task, 1, guest.pseudo_file(0x5049_5045, "", 0o010600));
    guest.set(file, "file", &[("f_flags", 2)]);
    guest.cache(file, 2 * PAGE, &[0, 1]);
    guest.join_cgroup(task, &["user.slice", "session.scope"]);
    guest.map_user(task, 2 * PAGE, 1, guest.machine.page() | PRESENT | WRITABLE);
    guest.ring(task, 2, 0);
    guest.put_user(task, PAGE, b"sh\0-c\0");
    let values = [("exe_file", file), ("arg_start", PAGE), ("arg_end", PAGE + 6)];
    guest.set(guest.get(task, "task_struct.mm"), "mm_struct", &values);
    let area = |n: u64| Area { start: 2 * n * PAGE, end: (2 * n + 1) * PAGE, flags: SHARED, file };
    guest.set_areas(task, &(1..12).map(area).collect::<Vec<_>>());
    (guest, [task, thread])
}

/// Reads every kind of object, and says whether a read failed.
fn read_everything(kernel: &Kernel, tasks: [u64; 2]) -> bool {
    let (mut data, mut scratch) = (CallData::with_capacity(16 << 10), Scratch::new());
    let mut complete = kernel.processes().is_ok() & kernel.is_intact() & kernel.jiffies().is_ok();
    for task in tasks.map(|address| kernel.task(VirtAddr(address))) {
        let _ = (task.uid(), task.io_address().map(|at| IoCounters::at(kernel, at)));
        complete &= task.identity().is_ok() & task.parent().is_ok() & task.registers().is_ok();
        complete &= task.is_session_leader().is_ok() & task.exit_status().is_ok();
        complete &= task.children().is_ok() & task.io().is_ok();
        complete &= task.executable().is_ok() & task.command_line().is_ok();
        data.clear();
        let mut fetcher = Fetcher::new(task, Phase::Entry, &mut data, &mut scratch);
        fetcher.wants_details = true;
        for fd in [0, 1, 2, 3, 4, CWD, ROOT] {
            complete &= fetcher.descriptor(fd).is_some();
        }
        complete &= fetcher.submission(2, 1).is_some() & fetcher.shared_mapping(8 * PAGE);
        complete &= fetcher.string(PAGE, usize::MAX).is_some();
        complete &= fetcher.memory(PAGE, usize::MAX).is_some();
    }
    let task = kernel.task(VirtAddr(tasks[0]));
    let _ = (task.has_sigkill_pending(), task.is_forking());
    complete &= task.cgroup().is_ok();
    complete &= task.mounts().is_ok_and(|all| all.iter().any(|mount| mount.device.is_some()));
    let mounts = kernel.first_process().and_then(|first| first.mounts()).unwrap_or_default();
    let mut overlays = [mounts.clone(), kernel.contained_overlays(&mounts)].concat();
    overlays.iter_mut().for_each(|it| it.kind = b"overlay".to_vec());
    kernel.add_layers(&mut overlays, &mounts);
    let dirty = kernel.dirty_files(&mounts, false).unwrap_or_default();
    complete &= dirty.is_whole & kernel.cached_names(&mounts, b"/home/c").is_some();
    complete &= dirty.files.iter().all(|it| kernel.read_cached(it.handle, 0..1 << 20).is_some());
    let _ = kernel.idle_count();
    for mut walk in kernel.dirty_walks(None).take(4) {
        for file in std::iter::from_fn(|| walk.step(kernel)).take(16).flatten() {
            let _ = (kernel.was_only_read(&file), kernel.name_hash(&file));
            kernel.peek(&file, file.stamp.size, 600);
        }
    }
    complete &= task.program().and_then(|inode| inode.copy(1 << 20)).is_ok();
    complete &= task.writable_files().is_ok_and(|files| files.count() == 1);
    complete &= kernel.find_file(&mounts, b"/home/c/d").is_some();
    complete &= task.core_dump(1 << 20).is_ok();
    !complete
}

/// Runs the walks of the listings and the dumps, and says whether one failed or found something
/// hidden beyond the mount in `/proc`.
fn list_everything(kernel: &Kernel, task: u64) -> bool {
    let (task, budget) = (kernel.task(VirtAddr(task)).live_thread(), listings::budget);
    let mut complete = task.environment().is_ok() & task.pid_namespace().is_ok();
    complete &= task.open_files().is_ok_and(|all| all.flatten().count() == 6);
    let files = uw_guest::MappedFiles::default();
    complete &= task.memory_map(&files).is_ok_and(|all| all.flatten().count() == 11);
    for socket in task.sockets().into_iter().flatten() {
        let words = |it: Socket| (it.protocol(), it.state(), it.local.map(|it| it.to_string()));
        complete &= socket.map(|found| found.map(|(_, it)| words(it))).is_ok();
    }
    let connections = kernel.tcp_connections(&mut budget()).unwrap_or_default();
    complete &= connections.into_iter().filter_map(|it| kernel.socket(it).ok()).count() == 1;
    complete &= kernel.modules(&mut budget()).is_ok();
    for file in [task.extract_core(&mut budget()), task.extract_program()] {
        complete &= file.is_ok_and(|mut file| file.step(kernel).is_ok() && file.missing == 0);
    }
    let hidden = kernel.hidden_objects(budget);
    !(complete && hidden.unchecked.is_empty() && hidden.found.len() == 1)
}

/// The places in a range of RAM that hold something, with what they hold.
fn words_in_use(guest: &Guest, range: std::ops::Range<u64>) -> Vec<(u64, u64)> {
    let bytes = guest.machine.read(range.start, (range.end - range.start) as usize);
    let words = bytes.chunks_exact(8).map(|word| u64::from_le_bytes(word.try_into().unwrap()));
    range.step_by(8).zip(words).filter(|&(_, word)| word != 0).collect()
}

fn damaged_word(random: &mut Rng, old: u64) -> u64 {
    match random.u8(..6) {
        0 => random.choice([0, 1, u64::MAX, u64::MAX - 7, 1 << 63, u32::MAX.into()]).unwrap(),
        1 => random.u64(..),
        2 => old ^ 1 << random.u32(..64),
        3 => old | u64::from(u32::MAX) << (random.u32(..2) * 32),
        4 => old ^ random.u64(..256) << (random.u32(..8) * 8),
        _ => old.wrapping_add_signed(random.i64(-64..64) * 8),
    }
}

fn while_damaged(
    guest: &Guest,
    words: &[(u64, u64)],
    random: &mut Rng,
    work: impl FnOnce() -> bool,
) -> bool {
    let damaged: Vec<_> = (0..random.u32(1..12)).map(|_| random.usize(..words.len())).collect();
    for &index in &damaged {
        let (at, old) = words[index];
        // A neighbour's pointer is often one to an object of the same type, which makes cycles.
        let near = index.saturating_add_signed(random.isize(-24..24)).min(words.len() - 1);
        let new = if random.bool() { words[near].1 } else { damaged_word(random, old) };
        guest.machine.set_word(at, new);
    }
    let noticed = work();
    damaged.iter().for_each(|&index| guest.machine.set_word(words[index].0, words[index].1));
    noticed
}

#[test]
fn damaged_objects_under_a_kernel_that_we_are_attached_to_do_no_harm() {
    for build in both_generations() {
        fuzz(3000, move || {
            let (guest, tasks) = populated(build);
            let kernel = guest.discover().unwrap();
            assert!(!read_everything(&kernel, tasks));
            let words = words_in_use(&guest, guest.root..guest.machine.used.get());
            move |random: &mut Rng| {
                while_damaged(&guest, &words, random, || read_everything(&kernel, tasks))
            }
        });
    }
}

#[test]
fn damaged_objects_do_no_harm_to_listings_and_dumps() {
    // A finding is confirmed by waiting, so many guests are damaged side by side.
    let builds = both_generations().into_iter().cycle().zip(0..16);
    std::thread::scope(|scope| {
        for (build, seed) in builds {
            scope.spawn(move || {
                fuzz(50, move || {
                    let (guest, [task, _]) = populated(Build { seed, ..build });
                    guest.cover_in_proc(task);
                    let kernel = guest.discover().unwrap();
                    assert!(!list_everything(&kernel, task));
                    let words = words_in_use(&guest, guest.root..guest.machine.used.get());
                    move |random: &mut Rng| {
                        let random = &mut Rng::with_seed(random.u64(..) ^ seed);
                        while_damaged(&guest, &words, random, || list_everything(&kernel, task))
                    }
                })
            });
        }
    });
}

#[test]
fn damaged_lime_headers_do_no_harm() {
    fuzz(300, || {
        let header = |first: u64| [0x1_4c69_4d45, first, first + 31, 0, 1, 2, 3, 4];
        let whole = [header(0), header(PAGE), header(1 << 32)].concat();
        move |random: &mut Rng| {
            let (mut words, at) = (whole.clone(), random.usize(..whole.len()));
            words[at] = damaged_word(random, words[at]);
            let bytes: Vec<_> = words.into_iter().flat_map(u64::to_le_bytes).collect();
            dumps::open(&bytes).map(|it| Kernel::discover(it.ram, &[], None)).is_err()
        }
    });
}

#[test]
fn damaged_btf_is_exported_as_json_or_not_at_all() {
    fuzz(200, || {
        let (guest, _) = populated(Build::default());
        let kernel = Kernel::discover(guest.machine.ram(), &[], None).unwrap();
        let words = words_in_use(&guest, guest.btf().start..guest.btf().end & !7);
        move |random: &mut Rng| {
            let format = [ProfileFormat::Isf, ProfileFormat::LibVmi][random.usize(..2)];
            while_damaged(&guest, &words, random, || {
                let parse =
                    |text: String| serde_json::from_str::<serde_json::Value>(&text).unwrap();
                kernel.export(format).map(parse).is_err()
            })
        }
    });
}

#[test]
fn damaged_kallsyms_btf_notes_and_page_tables_do_no_harm() {
    for (seed, format) in (0..).zip(FORMATS) {
        fuzz(100, move || {
            let modern = seed % 2 == 0;
            let (guest, tasks) =
                populated(Build { format: Some(format), modern, seed, ..Build::default() });
            let (btf, names) = (guest.btf().start, guest.btf().end & !7);
            let parts = [
                btf..btf + 64,
                btf..names,
                names..guest.root,
                guest.root..guest.physical(guest.init),
            ];
            let parts = parts.map(|range| words_in_use(&guest, range));
            let vcpus = [guest.vcpu()];
            move |random: &mut Rng| {
                let (words, vcpus) = (random.choice(&parts).unwrap(), &vcpus[random.usize(..2)..]);
                while_damaged(&guest, words, random, || {
                    let kernel = Kernel::discover(guest.machine.ram(), vcpus, None);
                    kernel.map_or(true, |kernel| read_everything(&kernel, tasks))
                })
            }
        });
    }
}

#[test]
fn damaged_elf_dumps_do_no_harm() {
    fuzz(200, || {
        let (guest, tasks) = populated(Build::default());
        let whole = dumps::elf(&guest);
        move |random: &mut Rng| {
            let mut bytes = whole.clone();
            for _ in 0..random.u32(1..6) {
                let at = random.usize(..54) * 8;
                let old = u64::from_le_bytes(bytes[at..at + 8].try_into().unwrap());
                bytes[at..at + 8].copy_from_slice(&damaged_word(random, old).to_le_bytes());
            }
            let Ok(dump) = dumps::open(&bytes) else { return true };
            let kernel = Kernel::discover(dump.ram, &dump.vcpus, None);
            kernel.map_or(true, |kernel| read_everything(&kernel, tasks))
        }
    });
}

fn damage_json(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Object(entries) if !entries.is_empty() && random.u8(..) > 4 => {
            // The functions are filler.
            let used = entries.iter_mut().filter(|(name, _)| !name.starts_with("__function"));
            let used: Vec<_> = used.collect();
            damage_json(random.choice(used).unwrap().1, random);
        }
        Value::Number(old) => *value = damaged_word(random, old.as_u64().unwrap_or(0)).into(),
        Value::String(_) => *value = random.choice(["mm_struct", "struct", "qstr", ""]).into(),
        _ => *value = random.choice([json!(null), json!(-1), json!({}), json!([[]])]).unwrap(),
    }
}

#[test]
fn damaged_profiles_do_no_harm() {
    fuzz(200, || {
        let (guest, tasks) = populated(Build::default());
        let whole = guest.isf();
        let packed = profiles::xz(whole.to_string().as_bytes());
        move |random: &mut Rng| {
            let mut isf = whole.clone();
            (0..random.u32(1..4)).for_each(|_| damage_json(&mut isf, random));
            let mut bytes =
                if random.u8(..4) == 0 { packed.clone() } else { isf.to_string().into() };
            if random.u8(..4) == 0 {
                let reach = if random.bool() { bytes.len().min(32) } else { bytes.len() };
                bytes[random.usize(..reach)] = random.u8(..);
            }
            let Ok(profile) = profiles::load(&bytes) else { return true };
            let kernel = Kernel::discover(guest.machine.ram(), &[guest.vcpu()], Some(&profile));
            kernel.map_or(true, |kernel| read_everything(&kernel, tasks))
        }
    });
}
