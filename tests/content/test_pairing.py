"""The judgement of files whose names changed."""

import base64
import gzip
import io
import random
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from content.test_versions import TEXT, noise, run
from content.trees import judge
from underwatch import _core

TOP = "/home/user/documents"
UNRELATED = {f"/srv/build/part{n % 7}/{n}.c": TEXT[n * 50 :][: 900 + 331 * n] for n in range(60)}

NAMES = {
    "suffix": lambda path: f"{path}.locked",
    "other suffix": lambda path: f"{path.rpartition('.')[0]}.locked{len(path)}",
    "random": lambda path: f"{Path(path).parent}/{noise(8, path).hex()}",
    "elsewhere": lambda path: f"/var/tmp/out/{noise(8, path).hex()}",
}
CIPHERS = {
    "stream": lambda it: noise(len(it)),
    "padded": lambda it: noise(len(it) // 16 * 16 + 32),
    "compressing": lambda it: noise(len(gzip.compress(it, 1)) + 70),
    "base64": lambda it: base64.b64encode(noise(len(it))),
}


@pytest.mark.parametrize("cipher", CIPHERS)
@pytest.mark.parametrize("naming", NAMES)
def test_a_deleted_file_is_paired_with_its_ciphertext(documents, naming, cipher):
    names = {path: NAMES[naming](path) for path in documents}
    new = {names[path]: CIPHERS[cipher](data) for path, data in documents.items()}
    # ext4 gives each new file the inode of the one that was deleted just before.
    inodes = dict(zip(list(names.values())[1:], names, strict=False))
    judged = judge(documents | UNRELATED, new, inodes=inodes)
    assert judged.outcomes(documents)["encrypted"] >= 0.97 * len(documents)
    assert judged.outcomes(UNRELATED) == {"deleted": len(UNRELATED)}
    assert judged.outcomes(new) == {"added": len(new)}
    if naming == "suffix":
        assert {path: judged.verdicts[path].partner for path in documents} == names


@pytest.mark.parametrize("keeps_inodes", [True, False])
@pytest.mark.parametrize("naming", NAMES)
def test_a_moved_file_is_the_same(documents, naming, keeps_inodes):
    names = {NAMES[naming](path): path for path in documents}
    new = {name: documents[path] for name, path in names.items()}
    judged = judge(documents, new, inodes=names if keeps_inodes else None)
    assert judged.outcomes(documents) == {"same": len(documents)}
    assert all(new[judged.verdicts[path].partner] == data for path, data in documents.items())


@pytest.fixture(scope="module")
def home(documents, tmp_path_factory):
    root = tmp_path_factory.mktemp("home")
    for path, data in documents.items():
        file = root / path.removeprefix("/home/user/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return root


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("7z a -mx1 -ptest -mhe X.7z documents >/dev/null; cat X.7z; rm X.7z", "encrypted"),
        ("7z a -mx1 -ptest X.7z documents >/dev/null; cat X.7z; rm X.7z", "encrypted"),
        ("zip -1qr -P test - documents", "encrypted"),
        ("tar c documents | openssl enc -aes-256-ctr -pbkdf2 -k test", "encrypted"),
        ("tar cz documents | openssl enc -aes-256-cbc -pbkdf2 -k test", "encrypted"),
        ("7z a -mx1 X.7z documents >/dev/null; cat X.7z; rm X.7z", "converted"),
        ("zip -1qr - documents", "converted"),
        ("tar cz documents", "converted"),
        ("tar c documents", "converted"),
    ],
)
def test_many_files_are_paired_with_one_archive(documents, home, command, outcome):
    data = subprocess.check_output(["sh", "-c", command], cwd=home)
    for path in ("/home/user/X", "/tmp/X"):
        for earlier in ((), [path], documents):
            judged = judge(documents | UNRELATED, {path: data}, earlier=earlier)
            assert {judged.verdicts[it][::2] for it in documents} == {(outcome, path)}
            assert judged.outcomes(UNRELATED) == {"deleted": len(UNRELATED)}
    growing = data[: len(data) * 9 // 10]
    if data.startswith(b"7z"):
        growing = data[:8] + bytes(24) + growing[32:]
    judged = judge(documents | {"/home/user/X": growing[:70_000]}, {"/home/user/X": growing})
    assert judged.outcomes(documents) == {outcome: len(documents)}


def test_an_unfinished_encrypted_7z_is_known_whatever_its_ciphertext_starts_with(documents):
    rest = noise(sum(map(len, documents.values())) * 9 // 10)
    for first in range(256):
        growing = b"7z\xbc\xaf\x27\x1c\0\4" + bytes(24) + bytes([first, 0x80]) + rest
        judged = judge(documents, {"/home/user/X": growing})
        assert judged.outcomes(documents) == {"encrypted": len(documents)}, first


@pytest.mark.parametrize("size", [60_000, 300_000])
def test_an_unfinished_plain_7z_may_start_with_a_file_that_does_not_compress(tmp_path, size):
    files = {"a": noise(size)} | {f"b{n}.txt": TEXT[n * 50 :] for n in range(20)}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    subprocess.check_output(["7z", "a", "-mx1", "-m0=lzma2", "X.7z", "."], cwd=tmp_path)
    data = (tmp_path / "X.7z").read_bytes()
    assert data[32] == 1
    old = {f"{TOP}/{name}": it for name, it in files.items()}
    judged = judge(old, {"/home/user/X": data[:8] + bytes(24) + data[32:-1000]})
    assert "encrypted" not in judged.outcomes(old)


@pytest.mark.parametrize("size", [200, 40_000])
def test_an_archive_of_one_file_excuses_no_other(documents, tmp_path, size):
    kept = TEXT[:size].ljust(size)
    (tmp_path / "kept.txt").write_bytes(kept)
    archive = subprocess.check_output(["tar", "cz", "kept.txt"], cwd=tmp_path)
    judged = judge(documents | {"/home/user/kept.txt": kept}, {"/home/user/X.tgz": archive})
    assert judged.outcomes(documents) == {"deleted": len(documents)}


def test_an_archive_of_some_files_hides_no_ciphertext_of_the_others(documents, home):
    archive = subprocess.check_output(["tar", "cz", "documents"], cwd=home)
    renamed = {
        f"{path.rpartition('/')[0]}/{noise(8, path).hex()}": noise(len(data) + 16, path)
        for path, data in documents.items()
    }
    outcomes = judge(documents, renamed | {"/home/user/X.tgz": archive}).outcomes(documents)
    assert outcomes["encrypted"] > len(documents) * 0.9


@pytest.mark.parametrize("size", [3000, 30 << 20])
def test_a_deletion_beside_an_encrypted_backup_is_a_deletion(documents, size):
    for path in ("/var/backups/all.gpg", "/home/user/download.gpg"):
        judged = judge(documents, {path: noise(size)})
        assert judged.outcomes(documents) == {"deleted": len(documents)}


def test_a_backup_repository_is_left_alone(documents):
    def packs(seed):
        sizes = [int(random.Random(seed + n).lognormvariate(10, 2)) + 99 for n in range(200)]
        names = [noise(32, (seed, size)).hex() for size in sizes]
        return {f"/repo/data/{a[:2]}/{a}": noise(b) for a, b in zip(names, sizes, strict=True)}

    for seed in range(0, 5000, 1000):
        assert not judge(packs(seed) | documents | UNRELATED, packs(seed + 500)).damaged()


@pytest.mark.parametrize("rotated", ["/log/a.1", "/log/a.1.gz", "/log/a-20240101.gz", "/old/b.gz"])
@pytest.mark.parametrize("rest", [b"", b"a new line\n", bytes(len(TEXT)) + b"a new line\n"])
def test_a_rotated_log_lives_on(rotated, rest):
    pack = gzip.compress if rotated.endswith("gz") else bytes
    for old in (TEXT, TEXT[:40]):
        new = {"/log/a": rest, rotated: pack(TEXT + b"one more line\n")}
        assert judge({"/log/a": old}, new).verdicts["/log/a"][::2] == ("converted", rotated)


def test_a_chain_of_rotations_and_a_swap_lose_nothing():
    logs = [TEXT[n * 999 :] for n in range(4)]
    old = {"/a": logs[0], "/a.1": logs[1], "/a.2.gz": gzip.compress(logs[2])}
    new = {"/a": b"", "/a.1": logs[0], "/a.2.gz": gzip.compress(logs[1]), "/a.3.gz": old["/a.2.gz"]}
    old |= {"/x": logs[3], "/y": noise(5000)}
    new |= {"/y": logs[3], "/x": noise(5000)}
    assert {path: it[::2] for path, it in judge(old, new).verdicts.items()} == {
        "/a": ("same", "/a.1"),
        "/a.1": ("converted", "/a.2.gz"),
        "/a.2.gz": ("same", "/a.3.gz"),
        "/a.3.gz": ("added", None),
        "/x": ("same", "/y"),
        "/y": ("same", "/x"),
    }


def test_conversions_are_paired_by_name(documents):
    photograph = next(data for path, data in documents.items() if path.endswith(".jpg"))
    Image.open(io.BytesIO(photograph)).save(webp := io.BytesIO(), "WEBP")
    old = {"/a.txt": TEXT, "/b.zst": run("zstd", noise(900_000)), "/c.jpg": photograph}
    new = {"/a.txt.br": run("brotli", TEXT), "/b": noise(900_000), "/c.webp": webp.getvalue()}
    assert judge(old, new).outcomes(old) == {"converted": 3}


def test_an_empty_replacement_is_a_wipe():
    judged = judge({"/a": TEXT, "/b": TEXT[9:]}, {"/a.x": b"", "/b.x": bytes(len(TEXT)), "/c": b""})
    assert judged.outcomes(["/a", "/b"]) == {"wiped": 2}


def test_earlier_changes_are_read_only_for_a_fresh_one(documents):
    locked = {f"{path}.locked": noise(len(data)) for path, data in documents.items()}
    first = next(iter(documents))
    earlier = {*documents, *locked} - {first}
    judged = judge(documents | {"/log": TEXT}, locked | {"/log": TEXT * 2}, earlier=earlier)
    assert set(judged.damaged()) == {first}
    assert set(judged.reads) == {first, f"{first}.locked", "/log"}


def test_a_file_that_is_wiped_beside_its_ciphertext_is_encrypted():
    new = {"/a": bytes(len(TEXT)), "/a.locked": noise(len(TEXT))}
    assert judge({"/a": TEXT}, new).verdicts["/a"][::2] == ("encrypted", "/a.locked")


def test_a_cache_of_plain_and_random_entries_is_left_alone():
    def entries(numbers):
        sizes = {n: random.Random(n).randrange(300, 9000) for n in numbers}
        return {f"/cache/{n}": noise(it, n) if n % 2 else TEXT[n:][:it] for n, it in sizes.items()}

    assert not judge(entries(range(300)), entries(range(300, 600))).damaged()


@pytest.mark.parametrize("naming", ["suffix", "random", "elsewhere"])
def test_the_reads_of_many_files_are_in_step_with_their_number(naming):
    old = {f"{TOP}/{n % 3}/{n}.txt": TEXT[n:][: 200 + n % 900] for n in range(6000)}
    new = {NAMES[naming](path): noise(len(data) + 16, path) for path, data in old.items()}
    earlier = {f"/usr/lib/{n}.so": TEXT[n:][: 5000 + n] for n in range(3000)}
    judged = judge(old | earlier, new, earlier=earlier)
    assert judged.outcomes(old)["encrypted"] >= 0.99 * len(old)
    assert judged.reads.total() <= 4 * len(old)
    assert not judged.reads.keys() & earlier.keys()


def test_a_file_does_not_live_on_in_its_own_earlier_addition():
    file = (len(TEXT), 7)
    changes = [(b"/a", None, file, None, False), (b"/a", file, None, None, True)]
    verdicts = _core.judge(changes, lambda _, __, at, length: TEXT[at : at + length])
    assert [it[0] for it in verdicts] == ["added", "deleted"]
