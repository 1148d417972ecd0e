"""Which documents a seed has: their formats, sizes, names and folders."""

from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import NamedTuple

from underwatch._lab.documents import media, packed, text
from underwatch._lab.documents.author import Author

_MEAN_SIZE = 55_000
_SMALLEST, _LARGEST = 200, 4_000_000
_MAX_DEPTH = 5


class _Format(NamedTuple):
    suffix: str
    make: Callable[[Author, int], bytes]
    share: float
    bulk: float
    """How much larger than other files this kind tends to be."""


_FORMATS = (
    _Format("txt", text.prose, 10, 0.2),
    _Format("md", text.prose, 3, 0.15),
    _Format("log", text.log, 2, 1),
    _Format("csv", text.table, 6, 0.7),
    _Format("json", text.records, 5, 0.3),
    _Format("html", text.page, 5, 0.4),
    _Format("py", text.python, 3, 0.15),
    _Format("c", text.c, 3, 0.2),
    _Format("sqlite", text.database, 2, 1.5),
    _Format("docx", packed.docx, 10, 0.7),
    _Format("xlsx", packed.xlsx, 6, 0.6),
    _Format("odt", packed.odt, 4, 0.7),
    _Format("pdf", packed.pdf, 10, 1),
    _Format("log.gz", packed.gzipped_log, 2, 0.7),
    _Format("zip", packed.bundle, 3, 3),
    _Format("jpg", media.jpeg, 14, 4),
    _Format("png", media.png, 7, 1),
    _Format("wav", media.wav, 2, 8),
)


def documents(count: int, seed: int) -> Iterator[tuple[str, bytes, int]]:
    """The relative path, content and modification time of each."""
    author = Author(seed)
    random = author.random
    shares = [kind.share * random.lognormvariate(0, 0.6) for kind in _FORMATS]
    kinds = [*_FORMATS, *random.choices(_FORMATS, shares, k=count)]
    kinds = kinds[:count] if count >= len(_FORMATS) else random.sample(kinds, count)
    folders = _folders(author, count // random.randint(6, 30))
    popularity = [random.lognormvariate(0, 1) for _ in folders]
    # People keep like with like, so a walk of the tree meets runs of one format.
    homes = {kind: random.choices(folders, popularity, k=3) for kind in _FORMATS}
    tidiness = random.uniform(0.2, 0.8)
    taken = set()
    for kind, size in zip(kinds, _sizes(author, kinds), strict=True):
        folder = random.choice(homes[kind] if random.random() < tidiness else folders)
        while (path := f"{folder}{_name(author)}.{kind.suffix}") in taken:
            pass
        taken.add(path)
        yield path, kind.make(author, size), random.randint(1_450_000_000, 1_700_000_000)


def _sizes(author: Author, kinds: list[_Format]) -> list[int]:
    """Log-normal, as file sizes are. Even quantiles give every seed both of the tails."""
    curve = NormalDist(0, author.random.uniform(1.1, 1.5))
    weights = [2.718 ** curve.inv_cdf((n + 0.5) / len(kinds)) for n in range(len(kinds))]
    author.random.shuffle(weights)
    weights = [weight * kind.bulk for weight, kind in zip(weights, kinds, strict=True)]
    scale = _MEAN_SIZE * len(kinds) / (sum(weights) or 1)
    return [int(min(max(weight * scale, _SMALLEST), _LARGEST)) for weight in weights]


def _folders(author: Author, count: int) -> list[str]:
    folders = [""]
    while len(folders) <= count:
        parent = author.random.choice(["", *folders])
        folder = f"{parent}{_name(author)}/"
        if parent.count("/") < _MAX_DEPTH and folder not in folders:
            folders.append(folder)
    return folders


def _name(author: Author) -> str:
    random = author.random
    name = random.choice(" _-").join(author.words(random.randint(1, 4)))
    name = random.choice((name, name, name.capitalize(), name.title()))
    date = f"{random.randint(2015, 2023)}-{random.randint(1, 12):02}-{random.randint(1, 28):02}"
    numbered = f"{name[:3].upper()}_{random.randrange(10000):04}"
    return random.choice((name, name, name, f"{date} {name}", f"{name} (2)", numbered))
