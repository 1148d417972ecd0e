"""The outputs as the service drives them, without the guests."""

import json
import time
import tomllib
from pathlib import Path

from guests import eventually

from underwatch import _sinks

UNIT = Path(__file__).parents[2] / "packaging/underwatch.service"
SECRET = "whsec_bm90IGEgcmVhbCBzZWNyZXQsIGEgdGVzdCdz"
# Each piece would end a field, a line or a label, or steer a terminal.
AWKWARD = 'a"b\\c\n<1>x\r\x1b[2J}{,=* >.\u202e\x9b\udcff'


def alarm(number=1, **fields):
    return {
        "type": "alarm",
        "id": f"1798000000-85-{number}",
        "time": time.time(),
        "pid": 85,
        "comm": "scrambler",
        "scope": "process",
        "score": 0.97,
        "files": 14,
        "paths": ["/home/user/documents/a.txt", "/home/user/documents/b.pdf"],
        "reasons": ["it replaced 14 files with random data"],
        "action": "kill",
        **fields,
    }


def vault(number=1, kept=14, lost=0):
    return {"type": "vault", "id": alarm(number)["id"], "kept": kept, "lost": lost}


def decision(number=1, choice="allow"):
    return {"type": "decision", "id": alarm(number)["id"], "decision": choice}


def lines(path):
    return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []


class Host:
    def __init__(self, folder, name):
        folder.mkdir(exist_ok=True)
        (folder / "secret").write_text(SECRET)
        self.folder, self.name = folder, name
        self.guests, self.notices = [_sinks.GuestStatus("web", "watched")], []
        self.outputs = _sinks.Outputs(lambda: self.guests, self.notices.append)
        self.tell, self.close = self.outputs.tell, self.outputs.close

    def configure(self, text):
        """`text` is TOML, as if under [outputs]."""
        table = {"host": self.name, "spool": "spool", **tomllib.loads(text)}
        self.outputs.configure(_sinks.parse(table, self.folder))

    def output(self, name):
        return next(it for it in self.outputs.status().outputs if it.name == name)

    def expect_notice(self, text):
        try:
            eventually(lambda: any(text in notice for notice in self.notices), 15)
        except AssertionError:
            raise AssertionError(f"no {text!r} in {self.notices}") from None
