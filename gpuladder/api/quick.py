"""`ssh` and `sync` by a shortcut. Each returns None, with nothing done, where that fails and the cloud must be asked.

The command calls these before anything else is loaded."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuladder.local.shortcuts import Shortcut
from gpuladder.remote.session import FIRST_TRY, run_session, start_script

if TYPE_CHECKING:
    from gpuladder.local.snapshot import Part
    from gpuladder.remote.sync import Changes


def ssh_by(shortcut: Shortcut | None, command: Sequence[str], options: Sequence[str] = ()) -> int | None:
    return shortcut and run_session(shortcut.ssh, command, options, is_first_try=True)


def sync_by(shortcut: Shortcut | None, code: Path, force: bool, *, is_first_try: bool = True) -> "Changes | None":
    if shortcut is None:
        return None
    from gpuladder.local.snapshot import take_snapshot
    from gpuladder.remote.sync import NotReachedError, send, write_bundle

    parts: list[Part] = take_snapshot(code)
    start = partial(start_script, [*shortcut.ssh, *(FIRST_TRY if is_first_try else ())])
    try:
        return send(
            start, [part.path for part in parts], partial(write_bundle, parts), shortcut.short_name, force=force
        )
    except NotReachedError:
        if is_first_try:
            return None
        raise
