"""Whether what the nodes have on their disks is one save. Nothing tells that, so it is read from names and times."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

_STEP = re.compile(r"(?i)(step|iter(?:ation)?|epoch|checkpoint|ckpt)s?[-_=. ]?(\d+)")
_SHARDED = re.compile(r"(?i)rank|shard|node|distcp")
# With these, a number may be a rank's.
_MAY_BE_RANKS = ("checkpoint", "ckpt")
# The share of the patience for a node that has never written, where no file's name looks like a shard's.
_LIKELY_HEAD_ALONE = 1 / 12
# Ages are measured on each node, a moment apart.
_SKEW_SECONDS = 1


@dataclass(frozen=True)
class Writes:
    """What one node has written to the checkpoint in this attempt, less its logs."""

    # By path, the seconds since the file was written.
    ages: Mapping[str, float]
    # For how long another node has had a write that is newer than any here.
    behind_seconds: float = 0
    # Whether it is known to have written all that it meant to.
    is_finished: bool = False
    # Whether earlier saves show that it has a part in what the others have just written, and that part is missing.
    is_due: bool = False

    @property
    def age(self) -> float | None:
        return min(self.ages.values(), default=None)


def why_not_one_save(nodes: Sequence[Writes], patience: float, ended_ago: float = 0) -> str:
    """Nothing if it is one. `ended_ago` is the time since the commands ended, which does not count as a pause."""
    reasons = (*_other_steps(nodes), *_unfinished_folders(nodes), *_laggards(nodes, patience, ended_ago))
    return reasons[0] if reasons else ""


def looks_sharded(names: Iterable[str]) -> bool:
    return any(map(_SHARDED.search, names))


def _other_steps(nodes: Sequence[Writes]) -> Iterator[str]:
    numbers: dict[str, dict[int, set[int]]] = {}
    for rank, node in enumerate(nodes):
        for word, digits in (found for name in node.ages for found in _STEP.findall(name)):
            numbers.setdefault(word.lower(), {}).setdefault(rank, set()).add(int(digits))
    for word, by_rank in numbers.items():
        highest = {rank: max(found) for rank, found in by_rank.items()}
        low, high = min(highest, key=highest.__getitem__), max(highest, key=highest.__getitem__)
        if highest[low] != highest[high] and not (word in _MAY_BE_RANKS and _are_ranks(by_rank, len(nodes))):
            yield f"node {high} has {word} {highest[high]}, and node {low} {word} {highest[low]}"


def _are_ranks(by_rank: Mapping[int, set[int]], nodes: int) -> bool:
    """As in ckpt_0.pt to ckpt_15.pt, from two nodes with eight processes each."""
    each = len(by_rank.get(0, ()))
    return all(by_rank.get(rank) == set(range(rank * each, (rank + 1) * each)) for rank in range(nodes))


def _unfinished_folders(nodes: Sequence[Writes]) -> Iterator[str]:
    """PyTorch writes a distributed checkpoint's .metadata last. Older folders may be half deleted, and do not count."""
    marks = [(name, age) for node in nodes for name, age in node.ages.items() if name.endswith(".metadata")]
    for node in nodes:
        if shards := [(age, name) for name, age in node.ages.items() if name.endswith(".distcp")]:
            age, folder = min(shards)[0], _folder(min(shards)[1])
            if not any(_folder(name) == folder and marked <= age + _SKEW_SECONDS for name, marked in marks):
                yield f"{folder} has no .metadata yet"


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _laggards(nodes: Sequence[Writes], patience: float, ended_ago: float) -> Iterator[str]:
    """The nodes' parts of one save lie closer to each other than to the pause that follows them."""
    newest = min((age for node in nodes if (age := node.age) is not None), default=None)
    if newest is None:
        return
    is_sharded = looks_sharded(name for node in nodes for name in node.ages)
    for rank, node in enumerate(nodes):
        age, waited = node.age, node.behind_seconds - ended_ago
        if age is None:
            is_behind = waited < patience * (1 if is_sharded else _LIKELY_HEAD_ALONE)
        else:
            is_behind = node.is_due or (age - newest > max(0, newest - ended_ago) and waited < patience)
        if is_behind and not node.is_finished:
            yield f"node {rank} has not written its part of the newest save"


class Lags:
    """Remembers since when each node has been behind, since a save that is written over the last leaves no trace."""

    def __init__(self) -> None:
        # By rank: what it had written, and the time of the first later write that was seen on another node.
        self._since: dict[int, tuple[object, float]] = {}

    def seconds(self, ages: Sequence[Mapping[str, float]], versions: Sequence[object], now: float) -> list[float]:
        """A node's version changes whenever it writes."""
        lags, everyones = [], [age for of_a_node in ages for age in of_a_node.values()]
        newest, oldest = min(everyones, default=0), max(everyones, default=0)
        for rank, (own, version) in enumerate(zip(ages, versions, strict=True)):
            if rank in self._since and self._since[rank][0] != version:
                del self._since[rank]
            if everyones and (not own or min(own.values()) > newest):
                self._since.setdefault(rank, (version, now - (newest if own else oldest)))
            lags.append(now - self._since[rank][1] if rank in self._since else 0)
        return lags


class SavingTogether:
    """Learns which nodes write together. One that has twice written beside a file is waited for, however long it takes.

    Once is not enough, since nodes also write things at the start that they never write again."""

    def __init__(self) -> None:
        # By rank and name, less its numbers: the nodes that wrote in each of the last two saves in which it changed.
        self._writers: dict[tuple[int, str], tuple[set[int], set[int]]] = {}
        self._saved_at = -math.inf

    def note_save(self, ages: Sequence[Mapping[str, float]], now: float) -> None:
        new = self._written_since_the_save(ages, now)
        writers = {rank for rank, _ in new}
        for file in new:
            self._writers[file] = self._writers[file][1] if file in self._writers else set(), writers
        self._saved_at = now

    def due(self, ages: Sequence[Mapping[str, float]], now: float) -> list[bool]:
        new = self._written_since_the_save(ages, now)
        expected = {rank for file in new & self._writers.keys() for rank in set.intersection(*self._writers[file])}
        missing = expected - {rank for rank, _ in new}
        return [rank in missing for rank in range(len(ages))]

    def _written_since_the_save(self, ages: Sequence[Mapping[str, float]], now: float) -> set[tuple[int, str]]:
        return {
            (rank, re.sub(r"\d+", "", name))
            for rank, own in enumerate(ages)
            for name, age in own.items()
            if now - age > self._saved_at
        }
