"""One index for all nodes. Where they have different files at one path, each gets its own back."""

import re
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from gpuladder.store.checkpoints import Entry
from gpuladder.store.layout import NODES, of_a_node

_OF_A_NODE = re.compile(rf"{NODES}/(\d+)/(.+)", re.DOTALL)


@dataclass(frozen=True)
class Part:
    """One node's files."""

    entries: Sequence[Entry]
    # The paths that it has written in this attempt, or whose content was its own when it was restored.
    own: Collection[str] = ()
    # Those that it had at the attempt's start, and has no more.
    deleted: Collection[str] = ()


def union(parts: Sequence[Part]) -> list[Entry]:
    """By rank. A file that was written wins over restored copies, and one that a node has deleted is dropped."""
    deleted, owned = {path for part in parts for path in part.deleted}, [set(part.own) for part in parts]
    held: dict[str, dict[int, Entry]] = {}
    for rank, part in enumerate(parts):
        for entry in part.entries:
            held.setdefault(entry.path, {})[rank] = entry
    found: dict[str, Entry] = {}
    for path, copies in held.items():
        written = {rank: entry for rank, entry in copies.items() if path in owned[rank]}
        if written or path not in deleted:
            (_, first), *others = (written or copies).items()
            found[path] = first
            for rank, entry in others:
                if _content(entry) != _content(first):
                    found[of_a_node(rank, path)] = replace(entry, path=of_a_node(rank, path))
    for folder in {str(above) for path in found for above in PurePosixPath(path).parents} & held.keys() - found.keys():
        found[folder] = next(iter(held[folder].values()))
    return sorted(found.values(), key=lambda entry: entry.path)


def view_of(rank: int, index: Sequence[Entry]) -> tuple[list[Entry], set[str]]:
    """What that node is given, and the paths at which the nodes differ."""
    by_path, differing = {entry.path: entry for entry in index}, set[str]()
    view = dict(by_path)
    for entry in index:
        if (named := _OF_A_NODE.fullmatch(entry.path)) and named[2] in by_path:
            differing.add(named[2])
            del view[entry.path]
            if int(named[1]) == rank:
                view[named[2]] = replace(entry, path=named[2])
    # One node may have had a file where another had a folder.
    files = {path for path, entry in view.items() if not stat.S_ISDIR(entry.mode)}
    return [it for path, it in view.items() if files.isdisjoint(map(str, PurePosixPath(path).parents))], differing


def _content(entry: Entry) -> object:
    return stat.S_IFMT(entry.mode), entry.blocks, entry.link
