"""A report as a STIX 2.1 bundle."""

import datetime
import json
import uuid
from collections.abc import Iterator

from underwatch._report.evidence import Fact

FILE = "stix.json"
# The standard derives an observable's id from its content, under this name space.
_OBSERVABLES = uuid.UUID("00abedb4-aa42-466c-9c01-fed23315a9b7")
_HASHES = {"sha256": "SHA-256", "sha1": "SHA-1", "md5": "MD5"}
_RESULTS = {"clean": "benign", "inconclusive": "unknown", "suspicious": "suspicious"}


def bundle(report: Fact) -> Fact:
    """The sample, what was observed, and the analysis. Only a harmful sample has indicators."""
    subject, result = report["subject"], _RESULTS.get(report["verdict"], "malicious")
    written = datetime.datetime.fromtimestamp(report["written"], datetime.UTC)
    now = written.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def made(kind: str, **fields: object) -> Fact:
        common = {"spec_version": "2.1", "created": now, "modified": now}
        return {"type": kind, "id": f"{kind}--{uuid.uuid4()}", **common, **fields}

    hashes = {name: subject[key] for key, name in _HASHES.items()}
    sample = _observable("file", {"hashes": {"MD5": subject["md5"]}, "name": subject["name"]})
    sample |= {"hashes": hashes, "size": subject["size"]}
    own = {subject[key] for key in _HASHES}
    others = (it for it in report["indicators"] if it["value"] not in own)
    observed = {it["id"]: it for indicator in others for it in _observables(indicator)}
    analysis = made(
        "malware-analysis",
        product="underwatch",
        version=report["underwatch"],
        result=result,
        result_name=report["verdict"],
        sample_ref=sample["id"],
        **({"analysis_sco_refs": list(observed)} if observed else {}),
    )
    objects = [sample, *observed.values(), analysis]
    for it in report["indicators"] if result in ("suspicious", "malicious") else ():
        pattern = {"pattern_type": "stix", "pattern": _pattern(it), "valid_from": now}
        objects.append(made("indicator", name=it["value"], description=it["context"], **pattern))
    for it in report["findings"]:
        if it["suspicious"] and it["attack"]:
            source = [{"source_name": "mitre-attack", "external_id": it["attack"]}]
            about = {"name": it["technique"], "description": it["title"]}
            objects.append(made("attack-pattern", **about, external_references=source))
    summary = {"name": subject["name"], "description": report["headline"], "published": now}
    objects.append(made("report", **summary, object_refs=[it["id"] for it in objects]))
    return {"type": "bundle", "id": f"bundle--{uuid.uuid4()}", "objects": objects}


def _observable(kind: str, identity: Fact) -> Fact:
    name = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    own = f"{kind}--{uuid.uuid5(_OBSERVABLES, name)}"
    return {"type": kind, "spec_version": "2.1", "id": own, **identity}


def _kind(indicator: Fact) -> str:
    family = "ipv6-addr" if ":" in indicator["value"] else "ipv4-addr"
    return {"url": "url", "domain": "domain-name", "address": family}[indicator["type"]]


def _observables(indicator: Fact) -> Iterator[Fact]:
    kind, value = indicator["type"], indicator["value"]
    if kind in _HASHES:
        yield _observable("file", {"hashes": {_HASHES[kind]: value}})
    elif kind == "path":
        parent, _, name = value.rpartition("/")
        yield (folder := _observable("directory", {"path": parent or "/"}))
        yield _observable("file", {"name": name, "parent_directory_ref": folder["id"]})
    else:
        yield _observable(_kind(indicator), {"value": value})


def _pattern(indicator: Fact) -> str:
    def quoted(text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"

    kind, value = indicator["type"], indicator["value"]
    if kind in _HASHES:
        return f"[file:hashes.'{_HASHES[kind]}' = '{value}']"
    if kind == "path":
        parent, _, name = value.rpartition("/")
        folder = f"file:parent_directory_ref.path = {quoted(parent or '/')}"
        return f"[file:name = {quoted(name)} AND {folder}]"
    return f"[{_kind(indicator)}:value = {quoted(value)}]"
