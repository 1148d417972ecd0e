use uw_guest::{Fetcher, IoCounters, Kernel, Scratch, VirtAddr};
use uw_record::{CWD, CallData, Fetch, FileKind, Phase};

use crate::allocations::allocations_of;
use crate::synthetic::{Area, Build, Guest, SHARED, both_generations, fetch};

fn with_bytes(address: u64, bytes: &[u8]) -> (Guest, Kernel) {
    let guest = Guest::new(Build::default());
    guest.put_user(guest.init, address, bytes);
    let kernel = guest.discover().unwrap();
    (guest, kernel)
}

#[test]
fn memory_is_copied_as_far_as_it_is_readable_and_only_once() {
    let (guest, kernel) = with_bytes(0x1ffc, b"tail");
    let data = fetch(&kernel, guest.init, |fetcher| {
        for _ in 0..2 {
            assert_eq!(fetcher.memory(0x1ffc, usize::MAX), Some(&b"tail"[..]));
            assert_eq!(fetcher.memory(0x1ffd, 2), Some(&b"ai"[..]));
        }
        assert_eq!(fetcher.memory(0x1ffc, 0), Some(&b""[..]));
    });
    assert_eq!(data.items().count(), 1);
}

#[test]
fn a_buffer_that_is_untouched_swapped_or_in_the_kernel_is_unreadable() {
    let (guest, kernel) = with_bytes(0x1000, b"x");
    guest.map_user(guest.init, 0x3000, 1, 0x1234_5600 & !0x100);
    let data = fetch(&kernel, guest.init, |fetcher| {
        for address in [0, 0x2000, 0x3000, guest.init, u64::MAX] {
            assert_eq!(fetcher.memory(address, 16), None);
            assert_eq!(fetcher.string(address, 16), None);
        }
    });
    assert_eq!(data.items().count(), 0);
}

#[test]
fn a_string_ends_at_its_nul_its_limit_or_the_last_readable_page() {
    let text = [&[b'a'; 5000][..], b"\0after"].concat();
    let (guest, kernel) = with_bytes(0x1f00, &text);
    guest.put_user(guest.init, 0x8ffd, b"cut");
    let data = fetch(&kernel, guest.init, |fetcher| {
        assert_eq!(fetcher.string(0x1f00, 10), Some(&text[..10]));
        assert_eq!(fetcher.string(0x1f00, 9000), Some(&text[..5001]));
        assert_eq!(fetcher.string(0x1f01, 9000), Some(&text[1..5001]));
        assert_eq!(fetcher.string(0x8ffd, 100), Some(&b"cut"[..]));
    });
    assert_eq!(data.items().count(), 3);
}

#[test]
fn a_path_that_does_not_fit_is_left_out_and_the_kind_is_kept() {
    let (guest, kernel) = with_bytes(0x1000, b"x");
    guest.open(guest.init, 3, guest.create(guest.top, "a-name"));
    let mut data = CallData::with_capacity(CallData::ITEM_OVERHEAD + 3);
    let (task, mut scratch) = (kernel.task(VirtAddr(guest.init)), Scratch::new());
    let kind = Fetcher::new(task, Phase::Exit, &mut data, &mut scratch).descriptor(3);
    assert_eq!(kind, Some(FileKind::Regular));
    assert_eq!(data.descriptor(Phase::Exit, 3).unwrap().path, b"");
}

#[test]
fn nothing_on_the_hot_path_allocates_however_little_room_there_is() {
    for build in both_generations() {
        let guest = Guest::new(build);
        let file = guest.open(guest.init, 3, guest.create(guest.top, "home/user/notes.txt"));
        guest.open(guest.init, 4, guest.pseudo_file(0x5049_5045, "", 0o010600));
        guest.ring(guest.init, 5, 0);
        guest.put_user(guest.init, 0x1000, &[b'x'; 300]);
        guest.set_areas(guest.init, &[Area { start: 0x1000, end: 0x2000, flags: SHARED, file }]);
        let ram = if build.modern { guest.machine.ram() } else { guest.machine.private_ram() };
        let kernel = Kernel::discover(ram, &[guest.vcpu()], None).unwrap();
        let (task, mut scratch) = (kernel.task(VirtAddr(guest.init)), Scratch::new());
        for room in 0..1200 {
            let mut data = CallData::with_capacity(room);
            let allocated = allocations_of(|| {
                assert!(kernel.is_intact() && task.identity().is_ok() && task.registers().is_ok());
                assert!(task.parent().is_ok() && task.io().is_ok());
                assert!(IoCounters::at(&kernel, task.io_address().unwrap()).is_ok());
                let mut fetcher = Fetcher::new(task, Phase::Entry, &mut data, &mut scratch);
                for fd in [3, 4, CWD] {
                    fetcher.descriptor(fd);
                }
                assert!(fetcher.shared_mapping(0x1000));
                fetcher.submission(5, 0);
                fetcher.string(0x1000, 4096);
                fetcher.memory(0x1000, 4096);
            });
            assert_eq!(allocated.count, 0, "with {room} bytes of room");
        }
    }
}
