"""How often the vault tells of a failure that keeps coming."""

import time

from underwatch._vault.logging import Logger


def test_each_lasting_failure_is_published_once_an_hour(monkeypatch):
    published = []
    log = Logger(published.append)
    for minute in range(150):
        with monkeypatch.context() as patch:
            patch.setattr(time, "monotonic", lambda minute=minute: minute * 60.0)
            for what in "prune", "compare":
                with log.catching(what):
                    raise OSError(5, "Input/output error")
    assert [it.message.split(":")[0] for it in published] == ["cannot prune", "cannot compare"] * 3
