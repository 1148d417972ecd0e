"""The generated documents are real files, and differ from seed to seed."""

import ast
import gzip
import hashlib
import io
import json
import re
import sqlite3
import tarfile
import wave
import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from underwatch._lab import documents
from underwatch._lab.documents import layout


def _open_zip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.testzip() is None
        for name in archive.namelist():
            if name.endswith((".xml", ".rels")):
                ElementTree.fromstring(archive.read(name))


def _open_database(data):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(data)
        assert connection.execute("SELECT count(*) FROM entries").fetchone()[0] > 0


def _open_pdf(data):
    index = data[int(data.split()[-2]) :]
    assert index.startswith(b"xref")
    for number, offset in enumerate(re.findall(rb"(\d{10}) 00000 n", index), 1):
        assert data.startswith(b"%d 0 obj" % number, int(offset))


_READERS = {
    **dict.fromkeys(("txt", "md", "log", "csv", "html", "c"), bytes.decode),
    **dict.fromkeys(("docx", "xlsx", "odt", "zip"), _open_zip),
    **dict.fromkeys(("jpg", "png"), lambda data: Image.open(io.BytesIO(data)).load()),
    "gz": gzip.decompress,
    "json": json.loads,
    "pdf": _open_pdf,
    "py": ast.parse,
    "sqlite": _open_database,
    "wav": lambda data: wave.Wave_read(io.BytesIO(data)).readframes(100),
}


@pytest.fixture(scope="module")
def files():
    with tarfile.open(documents.generate(400, 1).archive) as archive:
        return {f"/{x.name}": archive.extractfile(x).read() for x in archive if x.isfile()}


def test_every_document_opens_in_its_format(files):
    for path, data in files.items():
        _READERS[Path(path).suffix[1:]](data)
    assert {Path(path).suffix[1:] for path in files} == set(_READERS)


def test_the_manifest_lists_every_document(files):
    digests = {path: hashlib.sha256(data).hexdigest() for path, data in files.items()}
    assert documents.generate(400, 1).manifest == digests
    assert len(digests) == 400


def test_sizes_names_and_entropy_vary_as_real_ones_do(files):
    sizes = [len(data) for data in files.values()]
    assert min(sizes) < 1000 and max(sizes) > 1_000_000
    assert 15e6 < sum(sizes) < 25e6
    assert any(" " in path for path in files) and not all(path.isascii() for path in files)
    packed = [len(zlib.compress(data[:8192])) > 0.9 * len(data[:8192]) for data in files.values()]
    assert 100 < sum(packed) < 300


def test_a_seed_always_gives_the_same_documents_and_another_gives_none_of_them():
    first = list(layout.documents(18, 7))
    assert first == list(layout.documents(18, 7))
    assert not {data for _, data, _ in first} & {data for _, data, _ in layout.documents(18, 8)}
