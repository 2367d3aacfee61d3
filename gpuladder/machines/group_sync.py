"""`sync` for a group: every node gets the same snapshot, side by side."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpuladder.core.errors import GpuladderError, combined_error
from gpuladder.core.groups import on_each, ranks_text
from gpuladder.local.shortcuts import Shortcut
from gpuladder.local.snapshot import checkout_to_sync, snapshot_of
from gpuladder.remote.session import start_script
from gpuladder.remote.sync import Changes, send, write_bundle


def sync_group(way_to: Callable[[int], Shortcut], nodes: int, code: Path, force: bool) -> Changes:
    """The counts are those of the node that has changed most."""
    parts = snapshot_of(checkout_to_sync(code))

    def sync_one(rank: int) -> Changes | GpuladderError:
        try:
            way = way_to(rank)
            start, paths = partial(start_script, way.ssh), [part.path for part in parts]
            return send(start, paths, partial(write_bundle, parts), way.short_name, force=force)
        except GpuladderError as error:
            return error

    results = dict(enumerate(on_each(sync_one, range(nodes))))
    done = {rank: it for rank, it in results.items() if isinstance(it, Changes)}
    errors = {rank: it for rank, it in results.items() if isinstance(it, GpuladderError)}
    lines = [f"Node {rank}: {error}" for rank, error in errors.items()]
    lines += [f"The nodes' code may differ now, since the sync has reached {ranks_text(done)}."] * bool(done)
    if failure := combined_error("\n".join(lines), errors.values()):
        raise failure
    return max(done.values(), key=sum)
