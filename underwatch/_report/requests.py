"""What the fake network's server received, with each body saved beside the report."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from underwatch import _core
from underwatch._report import content
from underwatch._report.evidence import Evidence, Fact, Request
from underwatch._vault import storage

FOLDER = "requests"
_PREVIEW = 2048
_LONGEST_HEAD = 4096


def describe(evidence: Evidence, folder: Path) -> list[Fact]:
    """report.json's `network.requests`."""
    names = {it["address"]: it["name"] for it in evidence.lookups}
    forms = {path: _forms(secret) for path, secret in evidence.secrets.items()}
    # Thousands of requests may get the same large file.
    answers = {id(it.answer): it.answer for it in evidence.requests if it.answer}
    hashes = {key: hashlib.sha256(it).hexdigest() for key, it in answers.items()}
    described = []
    for number, it in enumerate(evidence.requests, 1):
        host = it.server_name or names.get(it.address, it.address)
        body = bytes(it.body)
        is_text = bool(body) and _core.is_text(body[:_PREVIEW])
        described.append(
            {
                "method": it.method,
                "url": it.url or f"{'tls' if it.is_tls else 'tcp'}://{host}:{it.port}",
                **{key: getattr(it, key) for key in ("address", "port", "server_name", "size")},
                "tls": it.is_tls,
                "tls_failure": it.tls_failure,
                "head": content.lines(it.head[:_LONGEST_HEAD].rstrip()) or None,
                "is_whole": it.is_whole and len(body) == it.size,
                "sha256": hashlib.sha256(body).hexdigest() if body else None,
                "preview": content.lines(body[:_PREVIEW]) if is_text else None,
                "saved_as": _save(body, folder, f"{FOLDER}/{number}.bin") if body else None,
                "secrets": _secrets_in(it, forms),
                "served": it.served,
                "answer_sha256": hashes.get(id(it.answer)),
            }
        )
    return described


def _forms(secret: bytes) -> list[bytes]:
    """A secret as it is, in hexadecimal, and in base64 at each of the three alignments."""
    whole = (secret[at:][: (len(secret) - at) // 3 * 3] for at in range(3))
    return [secret, secret.hex().encode(), *map(base64.b64encode, whole)]


def _secrets_in(request: Request, forms: Mapping[str, Sequence[bytes]]) -> list[str]:
    sent = request.head + request.body.translate(None, b"\r\n")
    return [path for path, spellings in forms.items() if any(it in sent for it in spellings)]


def _save(data: bytes, folder: Path, name: str) -> str:
    (folder / FOLDER).mkdir(exist_ok=True)
    with open(folder / name, "xb", opener=storage.private) as file:
        file.write(data)
    return name
