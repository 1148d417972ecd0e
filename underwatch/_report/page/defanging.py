"""Spells URLs and hosts so that no program takes them for a link."""

import re
from typing import Any

from underwatch._report.evidence import Fact

# In a program's strings and after an escaped byte, a URL follows other text with no gap.
_URL = re.compile(r"(h|f)(tt|t)(ps?://)((?:(?!(?:htt|ft)ps?://)[^\s/'\"])*)", re.IGNORECASE)
_WORD = re.compile(r"[\w.-]+")
# These name files beside the page, or are not drawn.
_KEPT = ("report", "saved_as", "calls")


def defanged(report: Fact) -> Fact:
    """A copy of a report with every URL, and every host among its indicators, defanged."""
    hosts = {it["value"] for it in report["indicators"] if it["type"] in ("domain", "address")}

    def word(match: re.Match[str]) -> str:
        bare = match[0].rstrip(".")
        is_host = bare.lower() in hosts
        return bare.replace(".", "[.]") + match[0][len(bare) :] if is_host else match[0]

    def url(match: re.Match[str]) -> str:
        return match[1] + "x" * len(match[2]) + match[3] + match[4].replace(".", "[.]")

    def copy(value: Any) -> Any:
        if isinstance(value, str):
            return _WORD.sub(word, _URL.sub(url, value))
        if isinstance(value, dict):
            return {key: it if key in _KEPT else copy(it) for key, it in value.items()}
        return list(map(copy, value)) if isinstance(value, list) else value

    result: Fact = copy(report)
    if static := result["static"]:
        named = static["addresses"]
        static["addresses"] = [it if "://" in it else it.replace(".", "[.]") for it in named]
    return result
