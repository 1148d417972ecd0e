"""A report as a MISP event."""

import time
import uuid

from underwatch._report.evidence import Fact

FILE = "misp.json"
_ATTRIBUTES = {
    "url": ("url", "Network activity"),
    "domain": ("domain", "Network activity"),
    "address": ("ip-dst", "Network activity"),
    "path": ("filename", "Artifacts dropped"),
    **{kind: (kind, "Payload delivery") for kind in ("sha256", "sha1", "md5")},
}
_THREAT_LEVELS = {"ransomware": "1", "wiped": "1", "suspicious": "2"}
_UNDEFINED = "4"


def event(report: Fact) -> Fact:
    """An unpublished event, for its organisation only. A harmful sample's are marked for IDS."""
    is_harmful, stamp = report["verdict"] in _THREAT_LEVELS, str(int(report["written"]))

    def attribute(kind: str, category: str, value: str, comment: str, to_ids: bool) -> Fact:
        about = {"type": kind, "category": category, "value": value, "comment": comment}
        return {"uuid": str(uuid.uuid4()), "timestamp": stamp, **about, "to_ids": to_ids}

    attributes = [
        attribute(*_ATTRIBUTES[it["type"]], it["value"], it["context"], is_harmful)
        for it in report["indicators"]
    ]
    findings = [it for it in report["findings"] if it["suspicious"]]
    attributes += [
        attribute("text", "Other", it["title"], it["evidence"][0]["text"], False) for it in findings
    ]
    techniques = {f"{it['technique']} - {it['attack']}": None for it in findings if it["attack"]}
    return {
        "Event": {
            "uuid": str(uuid.uuid4()),
            "info": f"{report['subject']['name']}: {report['verdict']}. {report['headline']}",
            "date": time.strftime("%Y-%m-%d", time.gmtime(report["written"])),
            "timestamp": stamp,
            "threat_level_id": _THREAT_LEVELS.get(report["verdict"], _UNDEFINED),
            "analysis": "2",
            "distribution": "0",
            "published": False,
            "Attribute": attributes,
            "Tag": [{"name": f'misp-galaxy:mitre-attack-pattern="{it}"'} for it in techniques],
        }
    }
