"""The listings of `ps` as tables. The engine has escaped their text."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from underwatch._api.listings import Row, Subject

# A guest chooses how long a cell is and how deep its tree is, and must not multiply the output.
_WIDEST, _DEEPEST = 48, 32
_NOTHING_HIDDEN = "Nothing hidden was found. A kernel that an attacker controls can hide more."

_Cells = Sequence[object]
_COLUMNS: dict[Subject, tuple[str, Callable[[Row], Iterable[_Cells]]]] = {
    "environments": (
        ">PID COMM VARIABLE",
        lambda it: [(it["pid"], it["comm"], variable) for variable in it["variables"]],
    ),
    "open_files": (
        ">PID COMM >FD ACCESS KIND PATH",
        lambda it: [(it["pid"], it["comm"], it["fd"], it["access"], it["kind"], it["path"])],
    ),
    "sockets": (
        ">PID COMM >FD NETNS PROTOCOL STATE LOCAL REMOTE",
        lambda it: [
            (
                *(("", "", "") if it["pid"] is None else (it["pid"], it["comm"], it["fd"])),
                *(it["namespace"], it["protocol"], it["state"], it["local"]),
                it["remote"]
                or (f"socket:[{it['peer_inode']}]" if it["peer_inode"] else it["remote"]),
            )
        ],
    ),
    "mappings": (
        ">PID COMM RANGE PERMS OFFSET PATH",
        lambda it: [
            (
                *(it["pid"], it["comm"], f"{it['start']:012x}-{it['end']:012x}"),
                *(it["permissions"], f"{it['offset']:08x}", it["path"]),
            )
        ],
    ),
    "modules": (
        "MODULE >SIZE ADDRESS STATE TAINTS >REFS USERS",
        lambda it: [
            (
                *(it["name"], it["size"], f"{it['address']:#x}", it["state"], it["taints"]),
                *(it["references"], ",".join(it["used_by"])),
            )
        ],
    ),
    "hidden": (
        ">PID NAME KIND REASON",
        lambda it: [("" if it["pid"] is None else it["pid"], it["name"], it["kind"], it["reason"])],
    ),
}


def of(subject: Subject, rows: Iterable[Row], is_whole: bool) -> Iterable[str]:
    """The lines of any subject but the processes. `?` could not be read, and `-` is nothing.

    `is_whole` says that the rows are of every process, and have no gap.
    """
    headings, cells = _COLUMNS[subject]
    lines = [line for row in rows for line in cells(row)]
    is_clear = subject == "hidden" and is_whole and not lines
    return [_NOTHING_HIDDEN] if is_clear else _table(headings, lines)


def processes(rows: Sequence[Row], as_tree: bool, is_long: bool) -> Iterator[str]:
    """The lines of the processes."""
    headings = ">PID >PPID >UID >THREADS COMM" + " CONTAINER CGROUP EXECUTABLE" * is_long
    lines = []
    for depth, it in _tree(rows) if as_tree else ((0, it) for it in rows):
        cells = [it[name] for name in ("pid", "ppid", "uid", "threads", "comm")]
        if is_long:
            executable = "" if it["kernel_thread"] else it["executable"]
            cells += [it["container"] or "", it["cgroup"], executable]
        branch = "   " * (min(depth, _DEEPEST) - 1) + "\\_ " * bool(depth)
        lines.append([*cells, branch + (" ".join(it["argv"]) or f"[{it['comm']}]")])
    return _table(f"{headings} COMMAND", lines, least=(7, 7, 5, 7, 15))


def _tree(rows: Sequence[Row]) -> Iterator[tuple[int, Row]]:
    """Each process after its parent, with its depth. A damaged guest's cycle loses none."""
    children, pids = defaultdict(list), {it["pid"] for it in rows}
    for index, it in enumerate(rows):
        children[it["ppid"]].append(index)
    roots = [index for index, it in enumerate(rows) if it["ppid"] not in pids]
    waiting, done = [(0, index) for index in reversed([*roots, *range(len(rows))])], set()
    while waiting:
        depth, index = waiting.pop()
        if index not in done:
            done.add(index)
            yield depth, rows[index]
            waiting += [(depth + 1, it) for it in reversed(children.pop(rows[index]["pid"], []))]


def _table(headings: str, rows: Sequence[_Cells], least: Sequence[int] = ()) -> Iterator[str]:
    """A heading that begins with `>` stands over a column that is aligned to the right."""
    columns = headings.split()
    lines = [[it.lstrip(">") for it in columns]]
    lines += [["?" if it is None else str(it) or "-" for it in row] for row in rows]
    widths = [min(_WIDEST, max(map(len, column))) for column in zip(*lines, strict=True)]
    widths[: len(least)] = map(max, widths, least)
    forms = [
        f"{{:{'>' * name.startswith('>')}{it}}}" for name, it in zip(columns, widths, strict=True)
    ]
    form = " ".join([*forms[:-1], "{}"])
    return (form.format(*line) for line in lines)
