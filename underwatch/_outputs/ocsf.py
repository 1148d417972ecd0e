"""Records in the Open Cybersecurity Schema Framework.

An incident is a Detection Finding, which its alarm creates and later events update. The rest have
no class of their own, and are Base Events. What the schema has no name for is under `unmapped`.
"""

from collections.abc import Mapping
from typing import Any

VERSION = "1.5.0"

_Json = Mapping[str, Any]
_INFORMATIONAL, _MEDIUM, _HIGH, _CRITICAL = 1, 3, 4, 5
_CREATE, _UPDATE, _CLOSE, _OTHER = 1, 2, 3, 99
_NEW, _IN_PROGRESS, _SUPPRESSED = 1, 2, 3
_FINDINGS, _DETECTION_FINDING = 2, 2004
_VIRTUAL, _LEARNING, _REGULAR_FILE = 6, 4, 1
_DENIED, _OBSERVED = 2, 3
_OUTCOMES = {
    "kill": (_DENIED, 2, "Blocked"),
    "pause": (_DENIED, 14, "Delayed"),
    "log": (_OBSERVED, 17, "Logged"),
}
_ATTACK = {
    "tactic": {"uid": "TA0040", "name": "Impact"},
    "technique": {"uid": "T1486", "name": "Data Encrypted for Impact"},
}
_DESTRUCTION = {**_ATTACK, "technique": {"uid": "T1485", "name": "Data Destruction"}}
_MAPPED = ("type", "uid", "time", "host", "guest", "id", "paths", "reasons")


def severity(record: _Json) -> int:
    """A record's `severity_id`."""
    if record["type"] == "alarm":
        return _CRITICAL
    if (record["type"] == "vault" and record["lost"]) or record.get("problem"):
        return _HIGH
    if record["type"] == "blind_spot" or record.get("state") == "lost":
        return _MEDIUM
    return _INFORMATIONAL


def event(record: _Json) -> _Json:
    """A record as an OCSF event."""
    device = {"type_id": _VIRTUAL, "name": record["guest"], "hypervisor": record["host"]}
    fields: dict[str, Any] = {
        "category_uid": 0,
        "class_uid": 0,
        "activity_id": _OTHER,
        "time": int(record["time"] * 1000),
        "severity_id": severity(record),
        "metadata": {
            "version": VERSION,
            "uid": record["uid"],
            "event_code": record["type"],
            "product": {"name": "underwatch", "vendor_name": "underwatch"},
            "profiles": ["host", "security_control"] if record["type"] == "alarm" else ["host"],
        },
        "device": device if record["guest"] else {"type_id": 1, "name": record["host"]},
        "unmapped": {key: value for key, value in record.items() if key not in _MAPPED},
    }
    if record["type"] in ("alarm", "vault", "decision"):
        fields |= _finding(record)
    else:
        fields["activity_name"] = record["type"]
        said = filter(None, map(record.get, ("message", "reason", "problem", "type")))
        fields["message"] = next(said)
        if "id" in record:
            fields["unmapped"]["id"] = record["id"]
    return {**fields, "type_uid": fields["class_uid"] * 100 + fields["activity_id"]}


def _finding(record: _Json) -> _Json:
    about: dict[str, Any] = {
        "uid": f"{record['host']}/{record['guest']}/{record['id']}",
        "title": f"Ransomware in {record['guest']}",
    }
    finding = {"category_uid": _FINDINGS, "class_uid": _DETECTION_FINDING, "finding_info": about}
    if record["type"] == "vault":
        message = f"{record['kept']} originals are in the vault, and {record['lost']} are lost"
        return {**finding, "activity_id": _UPDATE, "message": message}
    if record["type"] == "decision":
        allowed = record["decision"] == "allow"
        return {
            **finding,
            "activity_id": _CLOSE if allowed else _UPDATE,
            "status_id": _SUPPRESSED if allowed else _IN_PROGRESS,
            "message": f"a person chose to {record['decision']}",
        }
    about["desc"] = "; ".join(record["reasons"])
    about["analytic"] = {"type_id": _LEARNING, "name": "underwatch"}
    about["attacks"] = [_DESTRUCTION if record.get("kind") == "wiped" else _ATTACK]
    action, disposition, caption = _OUTCOMES.get(record["action"], _OUTCOMES["log"])
    files = (
        {"file": {"type_id": _REGULAR_FILE, "name": path.rpartition("/")[2], "path": path}}
        for path in record["paths"]
    )
    bound = "" if record.get("source") == "files" else "at least "
    who, processes = "an unknown process", []
    if record["pid"] is not None:
        who = f"{record['comm']} (pid {record['pid']})"
        processes = [{"process": {"pid": record["pid"], "name": record["comm"]}}]
    return {
        **finding,
        "activity_id": _CREATE,
        "status_id": _NEW,
        "is_alert": True,
        "message": f"{who} damaged {bound}{record['files']} files",
        "confidence_score": round(record["score"] * 100),
        "action_id": action,
        "disposition_id": disposition,
        "disposition": caption,
        "evidences": [*processes, *files],
    }
