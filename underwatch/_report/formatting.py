"""Numbers and clauses, formatted for a report."""


def count(number: int, noun: str) -> str:
    """A number with its noun, in the plural if need be."""
    plural = "" if number == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{number:,} {noun}{plural}"


def sentence(clause: str) -> str:
    """A clause with a capital and a full stop."""
    return clause[:1].upper() + clause[1:].removesuffix(".") + "."


def size(number: int | None) -> str:
    """Bytes in the largest binary unit that fits."""
    if number is None:
        return ""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if number >> shift:
            return f"{number / (1 << shift):.1f} {unit}"
    return f"{number} B"


def duration(span: float) -> str:
    """A rough length of time, in the largest unit of which it has two."""
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if span >= 2 * length:
            return count(round(span / length), unit)
    return count(round(span), "second")


def seconds(time: float | None) -> str:
    """A time in seconds, to the millisecond if it is short."""
    return "" if time is None else f"{time:.3f} s" if time < 10 else f"{time:,.1f} s"
