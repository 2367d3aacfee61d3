"""A run's inputs once they are pinned: what is on record, and what a machine needs to get them.

The agent on the machine uses this module too, so it imports only the standard library. It is a stored format."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

MOST_FILES = 5_000_000
MOST_BYTES = 30 * 10**12
UNKNOWN_SIZE = -1
_MOST_NAME_BYTES = 255
_FILES_PER_LINE = 1000
# What a repository has in a folder only to have that folder, or to say what belongs there.
_PLACEHOLDER = re.compile(r"(?i)\.(gitkeep|keep|gitignore|gitattributes|placeholder)|readme(\.\w+)?|.*\.dvc")


class InputKind(StrEnum):
    LOCAL = "local"
    BUCKET = "bucket"
    WEB = "web"
    HUB = "hub"
    RUN = "run"


@dataclass(frozen=True)
class PinnedInput:
    # From the top of the working folder, unless it begins with / or ~.
    path: str
    # With no key or signature in it.
    source: str
    kind: InputKind
    # The SHA-256 of the list of its files, which is in the store under that hash.
    listing: str
    files: int
    size: int
    # The hub's commit, the id of the run that made it, or the server's version of a single file.
    revision: str = ""
    # Of a single file, where that is known before it is fetched.
    sha256: str = ""
    # Whether it goes where it lies in the user's checkout, so that any code there is a part of it.
    is_in_place: bool = False

    def __post_init__(self) -> None:
        vars(self).update(kind=InputKind(self.kind))

    @property
    def is_outside(self) -> bool:
        return self.path.startswith(("/", "~"))

    @property
    def label(self) -> str:
        return f"input of {self.source}" if self.path == "." else label_of(self.path, self.source)


class Protocol(StrEnum):
    BUCKET = "bucket"
    WEB = "web"
    HUB = "hub"
    # A store of runs, which has outputs whole and a client's inputs in pieces.
    OUTPUTS = "outputs"
    PIECES = "pieces"


@dataclass(frozen=True)
class InputSource:
    """Where a machine fetches an input from. It holds secrets."""

    protocol: Protocol
    url: str = field(repr=False)
    # Of a bucket's keys.
    prefix: str = ""
    options: dict[str, str] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        vars(self).update(protocol=Protocol(self.protocol))


class ListedFile(NamedTuple):
    # Below the input's path. It is empty where the input is one file, and ends in a slash for an empty folder.
    name: str
    size: int
    # Names the content: its SHA-256, or "git" and git's hash, or "v" and a hash of its address and version.
    id: str
    is_executable: bool = False
    # What its source knows this content by, such as an ETag.
    version: str = ""


def label_of(path: str, source: str) -> str:
    """How a message names an input."""
    return f"input {path!r} ({json.dumps(source, ensure_ascii=False)[1:-1]})"


def listing_lines(files: Iterable[ListedFile]) -> Iterator[bytes]:
    remaining = iter(files)
    while batch := list(islice(remaining, _FILES_PER_LINE)):
        yield json.dumps(batch, separators=(",", ":")).encode() + b"\n"


def files_in(lines: Iterable[bytes]) -> Iterator[ListedFile]:
    for line in lines:
        yield from map(ListedFile._make, json.loads(line))


def is_a_safe_name(name: str) -> bool:
    """Whether a file of that name stays below its input's path, and a disk can hold it."""
    parts = name.removesuffix("/").split("/")
    is_short = len(name) < _MOST_NAME_BYTES // 4 or all(
        len(part.encode(errors="surrogateescape")) <= _MOST_NAME_BYTES for part in parts
    )
    return not name or (is_short and "\0" not in name and {"", ".", ".."}.isdisjoint(parts))


def code_covered_by(path: str, is_in_place: bool, code: Iterable[str]) -> str | None:
    """A file of the code that an input at this path would hide, replace or be mixed with."""
    for name in () if is_in_place else code:
        is_inside = name.startswith(f"{path}/") and not _PLACEHOLDER.fullmatch(name.rpartition("/")[2])
        if is_inside or name == path or path.startswith(f"{name}/"):
            return name
    return None


def size_text(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.{int(size < 1e7)}f} MB"


def progress_text(what: str, done: int, total: int, seconds: float) -> str:
    text = f"{what}: {done / 1e6:,.0f} of {total / 1e6:,.0f} MB ({done / max(total, 1):.0%})"
    if not (done and seconds):
        return text
    left = max(0, total - done) * seconds / done
    time_left = f"{left:.0f} s" if left < 100 else f"{left / 60:.0f} min" if left < 6000 else f"{left / 3600:.1f} h"
    return f"{text}, {done / seconds / 1e6:,.1f} MB/s, {time_left} left"
