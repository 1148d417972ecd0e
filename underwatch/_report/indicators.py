"""The indicators of a sandbox run: what an analyst can search for on other machines."""

import re
from collections.abc import Iterable, Iterator
from ipaddress import ip_address

from underwatch._report import addresses, connections
from underwatch._report.evidence import Fact

KINDS = ("url", "domain", "address", "path", "sha256", "sha1", "md5")
MAX_OF_A_KIND = 500
_URL = re.compile(r"\b(?:https?|t?ftp)://[^\s'\"`<>|;()\\]{3,2048}", re.IGNORECASE)
_HOST = re.compile(r"\w+://(?:[^/@?#]*@)?(?:\[([0-9a-f:.]+)\]|([^/:?#]*))", re.IGNORECASE)
_DOMAIN = re.compile(r"(?=.{1,253}$)([a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}$")
_FETCHER = re.compile(r"(.*/)?(curl|wget|busybox|t?ftp\w*|git|GET|lwp-\w+|fetch|aria2c)$")

_Found = tuple[str, str, str]
"""A kind, a value, and how it was seen."""


def find(report: Fact, caveats: list[str]) -> list[Fact]:
    """Each value once, in the order of the kinds."""
    found: dict[str, dict[str, str]] = {kind: {} for kind in KINDS}
    for kind, value, context in (*_of_files(report), *_of_network(report), *_of_members(report)):
        found[kind].setdefault(value, context)
    listed = []
    for kind, values in found.items():
        if len(values) > MAX_OF_A_KIND:
            caveats.append(f"Only {MAX_OF_A_KIND} of {len(values):,} {kind} indicators are listed.")
        first = list(values.items())[:MAX_OF_A_KIND]
        listed += [{"type": kind, "value": value, "context": why} for value, why in first]
    return listed


def _of_members(report: Fact) -> Iterable[_Found]:
    return [
        (it["type"], it["value"], f"{member['name']}: {it['context']}")
        for member in report["members"]
        for it in member["indicators"]
    ]


def _of_files(report: Fact) -> Iterator[_Found]:
    what = "the archive" if report["members"] else "the sample"
    yield from ((kind, report["subject"][kind], what) for kind in ("sha256", "sha1", "md5"))
    if report["archive"]:
        yield "sha256", report["archive"]["sha256"], "the archive that it came in"
    ours = {it["answer_sha256"] for it in report["network"]["requests"] if not it["served"]}
    old = {it["path"] for it in report["files"]["changes"] if "created" not in it["changes"]}
    for dropped in report["dropped"]:
        paths = [it for it in dropped["paths"] if it not in old]
        yield from (("path", it, "a file that it made") for it in paths[:5])
        if paths and dropped["sha256"] not in ours:
            yield "sha256", dropped["sha256"], f"the content of {paths[0]}"


def _of_network(report: Fact) -> Iterator[_Found]:
    network = report["network"]
    urls = [
        (it["url"], f"requested with {it['method']}") for it in network["requests"] if it["method"]
    ]
    requested = {url.rstrip("/") for url, _ in urls}
    for program in (it for process in report["processes"] for it in process["programs"]):
        named = _URL.findall(" ".join(program["argv"])) if _FETCHER.match(program["path"]) else ()
        urls += [(it, "on a command line") for it in named if it.rstrip("/") not in requested]
    for it in filter(connections.is_outward, network["connections"]):
        yield from _host(it["name"] or it["address"], f"contacted on port {it['port']}")
    for url, context in urls:
        named_host = _HOST.match(url)
        host = (named_host[1] or named_host[2]).lower() if named_host else ""
        if hosts := list(_host(host, "in a URL")):
            yield from [("url", url, context), *hosts]
    for request in network["requests"]:
        yield from _host(request["server_name"] or "", "named in a TLS handshake")
    for it in network["connections"]:
        if it["port"] == 53 and it["action"] != "bind":
            yield from _host(it["address"], "asked as a name server")
    for lookup in network["lookups"]:
        yield from _host(lookup["name"], "looked up")


def _host(host: str, context: str) -> Iterator[_Found]:
    """Nothing for the guest itself, or for what the fake network made up."""
    try:
        address = ip_address(host)
    except ValueError:
        name = host.removesuffix(".")
        if _DOMAIN.match(name) and not name.endswith((".arpa", ".localhost")):
            yield "domain", name, context
        return
    address = getattr(address, "ipv4_mapped", None) or address
    is_own = address.is_loopback or address.is_unspecified or addresses.is_made_up(str(address))
    if not is_own:
        yield "address", str(address), context
