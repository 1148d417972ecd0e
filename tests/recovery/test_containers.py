"""Files in an overlayfs, on real kernels: as the kernel merges them, and after an attack."""

import io
import shlex
import signal
import subprocess
import sys
import tarfile

import pytest

from recovery.attacks import KILLED, SCRAMBLE, digests, protect, recover, with_scrambler
from underwatch._classifier.corpus.guests import DOCUMENTS
from underwatch._lab import Spec, boot
from underwatch._proto.vault_pb2 import Incident
from underwatch._recovery import containers

_LAYERS = "/home/layers"
_MERGED = f"{_LAYERS}/merged"
_MOUNT = "mount -t overlay -o lowerdir=middle:image,upperdir=upper,workdir=work{} none {}"


@pytest.fixture(scope="module", params=["6.1", pytest.param("6.12", marks=pytest.mark.disks)])
def host(request):
    fields = {"modules": ("overlay",), "files": with_scrambler(), "documents": 60}
    with boot(Spec(kernel=request.param, **fields)) as guest:
        guest.run(f"mkdir {_LAYERS}; mv {DOCUMENTS} {_LAYERS}/image; mkdir {DOCUMENTS}")
        yield guest


@pytest.fixture
def layers(host):
    host.run(f"cd {_LAYERS}; rm -rf middle upper work; mkdir -p middle upper work merged; sync")
    yield host
    host.run(f"umount {_MERGED}", check=False)


def _hashes(guest, folder):
    listing = guest.run(f"find {folder} -type f -exec sha256sum -z {{}} +").output
    return {line[66:]: line[:64] for line in listing.split("\0") if line}


def test_a_point_shows_an_overlayfs_as_its_kernel_does(layers, underwatch, tmp_path):
    layers.run(
        f"set -e; cd {_LAYERS}; mkdir -p middle/{{gone/deep,replaced,moved/deep,kept}}; "
        "for it in gone/deep replaced moved/deep kept; do seq 100 > middle/$it/one; "
        "seq 200 > middle/$it/two; done; "
        f"{_MOUNT.format(',redirect_dir=on,metacopy=on', 'merged')}; sync"
    )
    before, vault = _hashes(layers, _MERGED), tmp_path / "vault"
    monitor = protect(underwatch, layers, "--vault", vault)
    first = monitor.expect("point")["id"]
    layers.run(
        f"set -e; cd {_MERGED}; rm -r gone replaced; mkdir replaced; echo new > replaced/one; "
        "mv moved kept/elsewhere; echo more >> kept/one; chmod 600 kept/two; "
        "mv kept/two renamed; sync"
    )
    assert monitor.stop() == 0
    for name, at, wanted in ("old", first, before), ("new", "latest", _hashes(layers, _MERGED)):
        recover(underwatch, vault, "--at", at, "--path", _MERGED, "--to", tmp_path / name, status=0)
        assert digests(tmp_path / name) == wanted
    assert (tmp_path / f"new{_MERGED}/renamed").stat().st_mode & 0o777 == 0o600

    command = underwatch("changes", "--vault", vault, "--from", first, "--json")
    assert command.wait() == 0
    files = (it for it in command.events("change") if (it["new"] or it["old"])["kind"] == "file")
    assert {it["path"].removeprefix(_MERGED): it["change"] for it in files} == {
        **dict.fromkeys(("/gone/deep/one", "/gone/deep/two", "/replaced/two"), "deleted"),
        **dict.fromkeys(("/moved/deep/one", "/moved/deep/two", "/kept/two"), "deleted"),
        **dict.fromkeys(("/kept/elsewhere/deep/one", "/kept/elsewhere/deep/two"), "added"),
        **dict.fromkeys(("/replaced/one", "/kept/one"), "modified"),
        "/renamed": "added",
    }


@pytest.mark.parametrize("route", ["", "--route copy"], ids=["in place", "by copies"])
def test_an_unseen_attack_on_a_container_s_image_comes_back_under_its_own_paths(
    route, layers, underwatch, tmp_path
):
    vault, out = tmp_path / "vault", tmp_path / "out"
    layers.run(f"cd {_LAYERS}; {_MOUNT.format('', 'merged')}")
    inside = f"mount --bind {_MERGED} {DOCUMENTS}; echo up; read _; {SCRAMBLE} {route}; sync"
    container = layers.start(f"unshare -m sh -ec {shlex.quote(inside)}", stdin=None)
    container.expect("up")
    monitor = protect(underwatch, layers, "--vault", vault)
    monitor.signal(signal.SIGSTOP)
    container.send(b"\n")
    container.wait(check=True)
    monitor.signal(signal.SIGCONT)
    assert monitor.expect("alarm", source="files")["files"] > 50
    recover(underwatch, vault, "--to", out, status=0)
    assert digests(out) == layers.documents

    line = [sys.executable, "-m", "underwatch", "recover", "--vault", vault, "--to", "-"]
    stream = subprocess.run([*line, "--path", DOCUMENTS], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(stream)) as archive:
        assert not any("overlay" in key for it in archive for key in it.pax_headers)
    layers.run("tar -C / -xp", stdin=stream)
    restored = {it.replace(_MERGED, DOCUMENTS): sha for it, sha in _hashes(layers, _MERGED).items()}
    assert layers.documents.items() <= restored.items()


def test_a_container_that_only_its_own_namespace_has_mounted_is_killed_and_recovered(
    layers, underwatch, tmp_path
):
    vault, out = tmp_path / "vault", tmp_path / "out"
    monitor = protect(underwatch, layers, "--vault", vault, "--on-alarm", "kill")
    inside = f"cd {_LAYERS}; {_MOUNT.format('', DOCUMENTS)}; exec {SCRAMBLE} --pause 100"
    assert layers.run(f"unshare -m sh -ec {shlex.quote(inside)}", check=False).status == KILLED
    monitor.expect("alarm", action="kill")
    recover(underwatch, vault, "--to", out, status=0)
    listed = layers.run(f"cd {_LAYERS}/upper; find . -type c -printf '%P\\0'").output.split("\0")
    damaged = {f"{DOCUMENTS}/{it}" for it in listed if it}
    assert len(damaged) > 5 and damaged <= digests(out).keys()
    assert digests(out).items() <= layers.documents.items()


def test_a_tree_keeps_the_path_by_which_its_restore_point_is_read():
    incident = Incident()
    incident.aliases.add(folder=b"/layers/upper", path=b"", is_container=True)
    incident.originals.add(path=b"/layers/upper/etc/hosts")
    incident.trees.add(path=b"/layers/upper/srv")
    containers.rename([incident], in_containers=True)
    assert incident.originals[0].path == b"/etc/hosts"
    assert incident.trees[0].path == b"/layers/upper/srv"
