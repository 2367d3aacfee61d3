"""Tells a reader which runs a bucket has got since it last looked, in a few short listings. It is a stored format.

Each run has an empty file added/NUMBER/RUN-ID, and a reader goes on from the last number that it saw. No clock and no
conditional write takes part, so neither a late writer nor two at once can hide a run."""

import zlib

from gpuladder.core.records import Record
from gpuladder.store.objects import Store

_ADDED = "/added"
# On average. The run's id decides whether it begins a new folder, so that no writer has to count.
_RUNS_IN_A_FOLDER = 128


class Position(Record):
    """The last folder that a reader has seen, and the runs that were in it."""

    number: int
    ids: frozenset[str]


def announce(store: Store, run_id: str) -> None:
    """Call this once the run has a record."""
    number, written = _last_number(store) + (zlib.crc32(run_id.encode()) % _RUNS_IN_A_FOLDER == 0), -1
    # If a later folder has been begun meanwhile, a reader may have left this one for good.
    while number > written:
        store.put(f"{_folder(number)}/{run_id}", b"")
        written, number = number, _last_number(store)


def position_in(store: Store) -> Position:
    """Any run that a listing which begins after this call lacks is among those added since."""
    return Position(number=(number := _last_number(store)), ids=frozenset(store.children(_folder(number))))


def added_since(store: Store, seen: Position) -> tuple[set[str], Position] | None:
    """None if the store no longer has what was seen, as when it has been emptied."""
    last = max(_last_number(store), seen.number)
    folders = [frozenset(store.children(_folder(number))) for number in range(seen.number, last + 1)]
    if not seen.ids <= folders[0]:
        return None
    return set().union(*folders) - seen.ids, Position(number=last, ids=folders[-1])


def _last_number(store: Store) -> int:
    return max((int(name) for name in store.children(_ADDED) if name.isdecimal()), default=0)


def _folder(number: int) -> str:
    return f"{_ADDED}/{number:06}"
