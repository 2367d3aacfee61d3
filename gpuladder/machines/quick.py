"""`ssh` and `sync` by a shortcut. Each returns None, with nothing done, where that fails and the cloud must be asked.

The command calls these before anything else is loaded."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuladder.local.shortcuts import Shortcut
from gpuladder.remote.session import FIRST_TRY, run_session, start_script

if TYPE_CHECKING:
    from gpuladder.remote.sync import Changes


def ssh_by(shortcut: Shortcut | None, command: Sequence[str], options: Sequence[str] = ()) -> int | None:
    return shortcut and run_session(shortcut.ssh, command, options, is_first_try=True)


def sync_by(shortcut: Shortcut | None, code: Path, force: bool, *, is_first_try: bool = True) -> "Changes | None":
    if shortcut is None or shortcut.nodes > 1:
        return None
    from gpuladder.local.snapshot import checkout_to_sync, snapshot_of
    from gpuladder.remote.sync import NotReachedError, send, write_bundle

    checkout = checkout_to_sync(code)
    parts = cache(partial(snapshot_of, checkout))
    # Without submodules to ask the machine about, the snapshot is taken while ssh logs in.
    paths = [part.path for part in parts()] if (checkout.top / ".gitmodules").exists() else ["."]
    start = partial(start_script, [*shortcut.ssh, *(FIRST_TRY if is_first_try else ())])
    try:
        return send(
            start,
            paths,
            lambda haves, into: write_bundle(parts(), haves, into),
            shortcut.short_name,
            force=force,
            meanwhile=parts,
        )
    except NotReachedError:
        if is_first_try:
            return None
        raise
