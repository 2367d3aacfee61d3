"""Which runs a store has. A bucket is listed whole once a day, and in between is asked only what has changed."""

import os
from itertools import filterfalse
from pathlib import Path

from gpuladder.core.errors import CouldNotAskError
from gpuladder.core.records import Record
from gpuladder.store import format_1, layout
from gpuladder.store.added_runs import Position, added_since, position_in
from gpuladder.store.objects import is_litter
from gpuladder.store.opening import open_store, store_errors_as_ours
from gpuladder.store.runs import RunStore
from gpuladder.store.workers import in_background

# After this a bucket is listed whole again, to notice a run's folder that was copied in or deleted by hand.
_TRUSTED_SECONDS = 24 * 3600


class RunList(Record):
    # Of every project, and with those that have been pruned.
    ids: frozenset[str] = frozenset()
    # By id, the stack of each run of format 1.
    stacks: dict[str, str] = {}
    pruned: frozenset[str] = frozenset()
    # The marks that prunes had left before that was listed.
    prunes: frozenset[str] = frozenset()
    # None for a folder, which is quick to list.
    position: Position | None = None
    listed_at: float = 0


def list_runs(store: RunStore, earlier: RunList | None, now: float) -> RunList:
    """`earlier` is what this has returned for the store before."""
    if (folder := store.access.folder) and not folder.exists():
        if earlier and (earlier.ids or earlier.stacks):
            raise CouldNotAskError(f"The folder {folder}, which has had runs, is not there. Mount it, or make it anew.")
        return RunList()
    top = open_store(store.access)
    if earlier and abs(now - earlier.listed_at) > _TRUSTED_SECONDS:
        earlier = None

    def pruning() -> tuple[frozenset[str], frozenset[str]]:
        marks = frozenset(top.children(layout.PRUNES))
        is_under_way = any(it.replace(layout.BEGUN, layout.OVER) not in marks for it in marks)
        if earlier and earlier.prunes == marks and not is_under_way:
            return marks, earlier.pruned
        return marks, frozenset(top.children(layout.PRUNED_RUNS))

    # A client that writes format 1 announces no run in added/, so the folders of that format are listed each time.
    old, pruned = in_background(lambda: format_1.ids_in(store)), in_background(pruning)
    with store_errors_as_ours():
        if folder:
            ids, position, listed_at = frozenset(store.ids()), None, 0.0
        elif earlier and earlier.position and (news := added_since(top, earlier.position)):
            ids, position, listed_at = earlier.ids | news[0], news[1], earlier.listed_at
        else:
            position = position_in(top)
            ids, listed_at = frozenset(store.ids()), now
        marks, gone = pruned.result()
    stacks = {run_id: stack for stack, run_id in old.result()}
    return RunList(ids=ids, stacks=stacks, pruned=gone, prunes=marks, position=position, listed_at=listed_at)


def list_own_runs(folder: Path) -> RunList:
    """Of the project's own store, in a twentieth of the time that obstore takes to look at each folder."""

    def names_in(key: str) -> frozenset[str]:
        try:
            names = os.listdir(folder / key.strip("/"))  # noqa: PTH208 (paths take ten times as long)
            return frozenset(filterfalse(is_litter, names))
        except FileNotFoundError:
            return frozenset()
        except OSError as error:
            raise CouldNotAskError(f"The store of runs could not be used: {error}") from None

    return RunList(ids=names_in(layout.run_folder("")), pruned=names_in(layout.PRUNED_RUNS))
