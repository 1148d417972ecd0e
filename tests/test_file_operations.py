"""Every route to a file operation on real kernels, against what the program says that it did."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pytest
from conftest import Command, Event

from underwatch._lab import LabGuest, Spec, boot, program

SOURCES = [
    Path(__file__).with_name("file_operations") / name
    for name in ("routes.c", "calls.c", "queues.c", "roots.c")
]
ROUNDS = 40

Start = Callable[..., Command]


def stated(output: str) -> Iterator[str]:
    folder = ""
    for line in output.splitlines():
        if line.startswith("in "):
            folder = line.removeprefix("in ")
        else:
            yield line.replace(" ./", f" {folder}/").removesuffix("/")


def described(events: Sequence[Event]) -> Iterator[str]:
    """In the words of file_operations/expect.h."""
    for event in events:
        if event["type"] == "blind_spot":
            known = (word for word in ("fixed files", "SQPOLL") if word in event["reason"])
            yield f"blind {next(known, event['reason'])}"
        elif event["type"] == "file_operation":
            words = [event["kind"], event["path"]]
            if event["kind"] == "rename":
                words.append(event["new_path"])
            if event["kind"] in ("read", "write"):
                words.append(f"{event['size']}@{event['offset']}")
            if event["entropy"] is not None:
                words.append(f"~{round(event['entropy'], 2):g}")
            yield " ".join(words)


def play(
    guest: LabGuest,
    underwatch: Start,
    scenarios: str,
    *,
    mode: str = "trap",
    rounds: int = 1,
    flags: Sequence[str] = (),
    folder: str = "/home/scenes",
) -> tuple[list[str], list[str]]:
    """What the trace showed, and what the program did."""
    guest.put("/tmp/routes", program(SOURCES, flags), 0o755)
    guest.run(f"mkdir -p {folder}")
    options = ["--comm", "routes", "--mode", mode, "--file-operations", "--json"]
    trace = underwatch("trace", "--qmp", guest.qmp, *options)
    trace.expect("ready")
    result = guest.run(f"/tmp/routes {folder} {rounds} {scenarios}")
    assert trace.stop() == 0, trace.stderr
    return list(described(trace.events())), list(stated(result.output))


@pytest.mark.parametrize("width", ["-m64", "-m32"])
def test_traps_show_exactly_the_operations_of_every_route(
    each_kernel: LabGuest, underwatch: Start, width: str
) -> None:
    scenarios = "transfers copies names mappings aio ring"
    shown, done = play(each_kernel, underwatch, scenarios, flags=[width])
    assert len(done) > 70
    assert shown == done


def test_a_reflink_is_a_read_and_a_write(underwatch: Start) -> None:
    spec = Spec(documents=0, modules=("btrfs", "loop"), packages=("btrfs-progs",))
    with boot(spec) as guest:
        guest.run("truncate -s 128M disk && mkfs.btrfs -q disk")
        guest.run("mkdir -p /mnt && mount -t btrfs -o loop disk /mnt")
        shown, done = play(guest, underwatch, "reflinks", folder="/mnt")
    assert shown == done != []


@pytest.mark.parametrize("scenario", ["jail", "container"])
def test_paths_are_right_under_another_root(
    each_kernel: LabGuest, underwatch: Start, scenario: str
) -> None:
    shown, done = play(each_kernel, underwatch, scenario)
    assert shown == done != []


def test_a_buffer_that_is_untouched_or_paged_out_is_unreadable_and_not_of_entropy_zero(
    each_kernel: LabGuest, underwatch: Start
) -> None:
    shown, done = play(each_kernel, underwatch, "unreadable")
    assert shown == done != []


def test_a_ring_that_cannot_be_followed_is_a_blind_spot_once_for_each_reason(
    each_kernel: LabGuest, underwatch: Start
) -> None:
    shown, done = play(each_kernel, underwatch, "hidden_ring")
    assert shown == done != []


def written(operations: Sequence[str]) -> Counter[str]:
    return Counter(line.split()[1] for line in operations if line.startswith("write "))


def test_polling_sees_files_written_through_mappings(
    each_kernel: LabGuest, underwatch: Start
) -> None:
    shown, done = play(each_kernel, underwatch, "mappings", mode="poll", rounds=ROUNDS)
    # A poller that loses its core misses calls, so this asks for most files and not for all.
    assert len(written(shown).keys() & written(done).keys()) > ROUNDS // 2
    assert any(line.startswith("write ") and line.endswith("~8") for line in shown)


@pytest.mark.parametrize("scenario", ["aio", "ring"])
def test_polling_sees_queued_writes_or_reports_a_blind_spot(
    each_kernel: LabGuest, underwatch: Start, scenario: str
) -> None:
    shown, done = play(each_kernel, underwatch, scenario, mode="poll", rounds=ROUNDS)
    seen = written(shown).keys() & written(done).keys()
    assert len(seen) > ROUNDS // 2 or any(line.startswith("blind ") for line in shown)
