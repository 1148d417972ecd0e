"""Plain formats. Each function makes a file of about the size asked for."""

import csv
import io
import json
import sqlite3
from contextlib import closing

from underwatch._lab.documents.author import Author


def prose(author: Author, size: int) -> bytes:
    gap = author.random.choice(("\n", "\n\n", "\r\n\r\n"))
    return (gap.join(author.paragraphs(size)) + "\n").encode()


def log(author: Author, size: int) -> bytes:
    count = max(size // 70, 3)
    words, day = author.words(6 * count, native=True), author.random.randint(10, 28)
    levels = author.random.choices(("INFO", "DEBUG", "WARN", "ERROR"), (12, 5, 2, 1), k=count)
    return "".join(
        f"2024-03-{day} {n // 3600 % 24:02}:{n // 60 % 60:02}:{n % 60:02}."
        f"{author.random.randrange(1000):03} {level} {' '.join(words[6 * n : 6 * n + 6])}\n"
        for n, level in enumerate(levels)
    ).encode()


def table(author: Author, size: int) -> bytes:
    names, rows = author.table(size)
    text = io.StringIO()
    csv.writer(text, delimiter=author.random.choice(",,;")).writerows([names, *rows])
    return text.getvalue().encode()


def records(author: Author, size: int) -> bytes:
    names, rows = author.table(size // 3)
    items = [dict(zip(names, row, strict=True)) for row in rows]
    return json.dumps(items, indent=author.random.choice((None, 2)), ensure_ascii=False).encode()


def page(author: Author, size: int) -> bytes:
    title, *styles = author.names(4)
    body = "".join(
        f'<p class="{author.random.choice(styles)}">{paragraph}</p>\n'
        for paragraph in author.paragraphs(size)
    )
    head = f'<head><meta charset="utf-8"><title>{title}</title></head>'
    return f"<!DOCTYPE html>\n<html>\n{head}\n<body>\n{body}</body>\n</html>\n".encode()


def _functions(author: Author, size: int, template: str) -> bytes:
    count = max(size // 150, 2)
    words = author.words(8 * count, native=True)
    return "".join(
        template.format(*words[8 * n : 8 * n + 8], n=n, limit=author.random.randrange(4096))
        for n in range(count)
    ).encode()


def python(author: Author, size: int) -> bytes:
    return _functions(
        author,
        size,
        'def {0}_{n}({1}_in, {2}_max={limit}):\n    """{3} {4} {5} {6} {7}."""\n'
        "    if {1}_in > {2}_max:\n        return {2}_max\n    return {1}_in * {n}\n\n\n",
    )


def c(author: Author, size: int) -> bytes:
    return _functions(
        author,
        size,
        "/* {3} {4} {5} {6} {7} */\nint {0}_{n}(int {1}_in)\n{{\n\tint {2}_sum = {n};\n"
        "\twhile ({1}_in-- > {limit})\n\t\t{2}_sum += {1}_in;\n\treturn {2}_sum;\n}}\n\n",
    )


def database(author: Author, size: int) -> bytes:
    names, rows = author.table(size)
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(f"CREATE TABLE entries ({', '.join(names)})")
        connection.executemany(f"INSERT INTO entries VALUES ({','.join('?' * len(names))})", rows)
        connection.commit()
        return connection.serialize()
