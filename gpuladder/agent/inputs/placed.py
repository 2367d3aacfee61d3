"""What the machine has put at an input's path, so that it knows later which of the files there are still that."""

import hashlib
import marshal
import os
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from gpuladder.agent.folder import read_if_there, replace_file


@dataclass
class Placed:
    """Its lists have an item for each file."""

    listing: str = ""
    names: list[str] = field(default_factory=list)
    # Numbers that stand for the content with its mode, for the file as written, and for that with its change time.
    contents: "array[int]" = field(default_factory=lambda: array("q"))
    written: "array[int]" = field(default_factory=lambda: array("q"))
    untouched: "array[int]" = field(default_factory=lambda: array("q"))

    @classmethod
    def at(cls, workspace: Path, root: Path) -> "Placed":
        if not (saved := read_if_there(_note(workspace, root, "placed"))):
            return cls()
        listing, names, *numbers = marshal.loads(saved)
        return cls(listing, names.split("\0")[:-1], *(array("q", it) for it in numbers))

    def add(self, name: str, content: int, info: os.stat_result) -> None:
        self.names.append(name)
        self.contents.append(content)
        self.written.append(as_written(info))
        self.untouched.append(as_untouched(info))

    def are_untouched(self, root: Path) -> Iterator[bool]:
        """For each file, whether it is as it was placed."""
        top = str(root)
        for name, version in zip(self.names, self.untouched, strict=True):
            try:
                yield as_untouched(os.lstat(f"{top}/{name}" if name else top)) == version
            except OSError:
                yield False

    def save(self, workspace: Path, root: Path) -> None:
        (link := _note(workspace, root, "root")).parent.mkdir(exist_ok=True)
        numbers = (it.tobytes() for it in (self.contents, self.written, self.untouched))
        replace_file(link.with_suffix(".placed"), marshal.dumps((self.listing, "\0".join([*self.names, ""]), *numbers)))
        if not link.is_symlink():
            link.symlink_to(root)
        if root.is_relative_to(top := workspace.resolve()):
            # By this list and its time, the check before a deletion tells a person's edits from inputs.
            place = f"./{root.relative_to(top)}".removesuffix("/.")
            names = "".join(f"{place}/{name}\0" if name else f"{place}\0" for name in self.names)
            replace_file(link.with_suffix(".names"), os.fsencode(names))


class PlacedInputs:
    """All that are on a machine, whichever run or push has brought them."""

    def __init__(self, workspace: Path) -> None:
        self._workspace, self._versions = workspace, dict[str, set[int]]()

    def has(self, real: Path, info: os.stat_result) -> bool:
        """Whether that file is an input's, and has not been written to since."""
        for root in self._roots:
            if f"{real}/".startswith(f"{root}/"):
                if root not in self._versions:
                    self._versions[root] = set(Placed.at(self._workspace, Path(root)).written)
                if as_written(info) in self._versions[root]:
                    return True
        return False

    @cached_property
    def _roots(self) -> list[str]:
        return [str(link.readlink()) for link in (self._workspace / ".gpuladder" / "inputs").glob("*.root")]


def as_written(info: os.stat_result) -> int:
    """A new link to the file, or another mode, leaves this as it is. The hash of integers is the same everywhere."""
    return hash((info.st_ino, info.st_size, info.st_mtime_ns))


def as_untouched(info: os.stat_result) -> int:
    return hash((info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))


def _note(workspace: Path, root: Path, kind: str) -> Path:
    return workspace / ".gpuladder" / "inputs" / f"{hashlib.sha256(bytes(root)).hexdigest()[:20]}.{kind}"
