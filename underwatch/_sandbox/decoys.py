"""Makes a lab guest look used: a name, logs, histories, and keys that open nothing."""

import posixpath
import secrets
import time
from string import Template

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from underwatch._lab import recipe
from underwatch._sandbox import contents
from underwatch._sandbox.setup_disk import SetupDisk

_HOMES = ("/root", recipe.HOME)
_DAY = 24 * 3600


def plant(steps: SetupDisk) -> dict[str, bytes]:
    """Adds the decoys. Returns, for each that holds a secret, bytes that only it holds."""
    now, host = time.time(), secrets.choice(contents.HOSTNAMES)
    shared = {
        "host": host,
        "machine_id": secrets.token_hex(16),
        "account": secrets.token_hex(8).upper(),
        "earlier": time.strftime("%b %e %H:%M:%S", time.gmtime(now - 1.3 * _DAY)),
        "lately": time.strftime("%b %e %H:%M:%S", time.gmtime(now - 0.02 * _DAY)),
    }
    steps.append("/proc/sys/kernel/hostname", host.encode())
    for home in _HOMES:
        steps.folder(posixpath.join(home, ".ssh"), 0o700)
    planted = {}
    for files, mode in ((contents.PRIVATE_FILES, 0o600), (contents.PUBLIC_FILES, 0o644)):
        for name, template in files.items():
            for path in dict.fromkeys(name.replace("~", home) for home in _HOMES):
                own = _new_secrets()
                text = Template(template).substitute(shared | own)
                age = 0.02 * _DAY if path.startswith("/var/log/") else secrets.randbelow(300 * _DAY)
                steps.write(path, text.encode(), mode, now - age)
                # The first line of a key's body is the same in every key.
                for secret in (own["secret"], own["key"].splitlines()[2]):
                    if secret in text:
                        planted[path] = secret.encode()
    return planted


def _new_secrets() -> dict[str, str]:
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    return {
        "secret": secrets.token_hex(20),
        "key": key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
        "public_key": public.decode(),
    }
