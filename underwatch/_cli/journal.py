"""Lines for systemd's journal, which takes a `<N>` at the start of each as its priority."""

import os
import re

# The journal breaks a long line, and looks for a priority at the start of each part.
_PRIORITY = re.compile(r"<(?=[0-9]{1,3}>)")


def with_priority(text: str, priority: int, descriptor: int, is_json: bool = False) -> str:
    """Gives each line a syslog priority if the descriptor is the journal, and else changes nothing.

    Whatever in the text could be taken for a priority is escaped.
    """
    if not _is_journal(descriptor):
        return text
    text = _PRIORITY.sub(r"\\u003c" if is_json else r"\\x3c", text)
    return "\n".join(f"<{priority}>{line}" for line in text.split("\n"))


def _is_journal(descriptor: int) -> bool:
    """The variable alone proves nothing: a process with redirected output inherits it too."""
    if not (stream := os.environ.get("JOURNAL_STREAM")):
        return False
    try:
        found = os.fstat(descriptor)
    except OSError:
        return False
    return stream == f"{found.st_dev}:{found.st_ino}"
