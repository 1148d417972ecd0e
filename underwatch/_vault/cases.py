"""What the engine knows of a family, in the form that the vault stores."""

from collections.abc import Mapping
from typing import Any

from underwatch._vault import schema


def from_engine(facts: Mapping[str, Any]) -> schema.Case:
    """The engine's JSON spells each byte as the character with its number."""

    def raw(text: str) -> bytes:
        return text.encode("latin-1")

    def sample(it: Mapping[str, Any] | None) -> schema.Sample | None:
        return schema.Sample(it["offset"], raw(it["head"])) if it else None

    def process(it: Mapping[str, Any]) -> schema.Process:
        names = raw(it["comm"]), list(map(raw, it["argv"])), raw(it["executable"])
        return schema.Process(it["pid"], it["ppid"], it["uid"], *names, it["guilty"])

    def touch(it: Mapping[str, Any]) -> schema.Touch:
        plain = "how", "guest_time", "existed", "size", "intact_at", "written_at"
        return schema.Touch(
            path=raw(it["path"]),
            moved_to=raw(it["moved_to"]),
            read=sample(it["read"]),
            written=sample(it["written"]),
            **{key: it[key] for key in plain},
        )

    return schema.Case(
        **{key: facts[key] for key in ("began", "guest_began", "guest_until", "ended")},
        processes=list(map(process, facts["processes"])),
        mounts=[schema.Mount(**{key: raw(it[key]) for key in it}) for it in facts["mounts"]],
        touches=list(map(touch, facts["touches"])),
        folders=list(map(raw, facts["folders"])),
        cached=[schema.Name(raw(path), *rest) for path, *rest in facts["cached"]],
        others=[schema.Name(raw(path), *rest) for path, *rest in facts["others"]],
        guest_noticed=facts["guest_noticed"],
        has_gaps=facts["has_gaps"],
        visited=list(map(raw, facts["visited"])),
        earlier=[schema.Change(raw(path), time) for path, time in facts["earlier"]],
    )
