"""The pages. Each is one file that loads nothing, and runs only the script that it came with."""

import base64
import errno
import functools
import hashlib
import os
import time
import urllib.parse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jinja2
from markupsafe import Markup

from underwatch._report import addresses, connections, formatting, processes, verdict
from underwatch._report.digest import PackedRows
from underwatch._report.evidence import Fact
from underwatch._report.page import charts
from underwatch._report.page.defanging import defanged

_HERE = Path(__file__).parent


def report(facts: Fact, chunks: Sequence[PackedRows]) -> str:
    """The HTML of one report."""
    packed = [(chunk.rows, base64.b64encode(chunk.packed).decode()) for chunk in chunks]
    drawn = {it.__name__: it(facts) for it in (charts.scores, charts.timeline, charts.points)}
    # The tables of findings and of programs say these in full.
    tabled = {
        *map(verdict.reason, facts["findings"]),
        *map(verdict.member_reason, facts["members"]),
    }
    facts = {**facts, "reasons": [it for it in facts["reasons"] if it not in tabled]}
    tried = facts["network"]["connections"]
    if facts["kind"] == "sandbox":
        own = [it for it in tried if not _is_the_sandboxs(it)]
        facts = defanged({**facts, "network": {**facts["network"], "connections": own}})
    return _render(
        "report.html.j2",
        "calls.js",
        r=facts,
        chunks=packed,
        file_counts=Counter(map(_file_label, facts["files"]["changes"])).most_common(),
        **drawn,
    )


def _is_the_sandboxs(connection: Fact) -> bool:
    """Whether it only asks the guest's own name server, or chooses a source address."""
    is_ours = addresses.is_made_up(connection["address"]) or connection["address"] == "127.0.0.1"
    return is_ours and connection["action"] != "bind" and connection["port"] in (0, 53)


def _file_label(entry: Fact) -> str:
    """One label for each entry, so that their counts add up to the number of entries."""
    if entry["damage"]:
        return "destroyed" if entry["damage"] == "deleted" else str(entry["damage"])
    return "converted" if entry["outcome"] == "converted" else " and ".join(entry["changes"])


def _result(word: str | None) -> str | None:
    """An error's name in words."""
    return os.strerror(getattr(errno, word)) if word in errno.errorcode.values() and word else word


def index(rows: Sequence[Fact]) -> str:
    """The HTML of an index of reports."""
    return _render("index.html.j2", None, rows=rows, counts=Counter(it["verdict"] for it in rows))


def _render(template: str, script_name: str | None, **facts: object) -> str:
    style = (_HERE / "style.css").read_text(encoding="utf-8")
    script = (_HERE / script_name).read_text(encoding="utf-8") if script_name else ""
    policy = (
        f"default-src 'none'; style-src {_allowed(style)}; script-src {_allowed(script)}; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    own = {"style": Markup(style), "script": Markup(script), "policy": policy}
    html = _templates().get_template(template).render(**own, **facts)
    # A name that came from a command line may hold surrogates.
    return html.encode(errors="replace").decode()


def _allowed(source: str) -> str:
    digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
    return f"'sha256-{digest}'" if source else "'none'"


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: "" if value is None else value,
    )
    templates.filters |= {
        "counted": formatting.count,
        "size": formatting.size,
        "seconds": formatting.seconds,
        "sentence": formatting.sentence,
        "number": "{:,}".format,
        "command_line": processes.command_line,
        "describe_exit": processes.describe_exit,
        "endpoint": connections.endpoint,
        "file_label": _file_label,
        "result": _result,
        "date": _date,
        "link": lambda path: "./" + urllib.parse.quote(path, errors="surrogateescape"),
    }
    return templates


def _date(since_1970: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(since_1970))
