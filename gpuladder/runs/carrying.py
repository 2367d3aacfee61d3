"""With no `results`, an attached client copies a run's checkpoints to the project's store, and to its next machine."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.core.caller import Caller
from gpuladder.core.errors import GpuladderError, MachineError
from gpuladder.local.files import write_private
from gpuladder.remote.remote_run import RemoteRun
from gpuladder.store import layout

_PAUSE_SECONDS = 0.5
_CARRIED = (f"{layout.BLOCKS}/*", "attempt-*/so-far/*", f"{layout.CHECKPOINTS}/*.json", "attempt-*/so-far*.json")


@contextmanager
def carrying_home(remote: RemoteRun, folder: Path, caller: Caller) -> Iterator[None]:
    """Copies each new save while the block runs, and once more after it. `remote` is closed afterwards."""
    stop = threading.Event()

    def keep_copying() -> None:
        while True:
            is_last = stop.is_set()
            try:
                # A save that is replaced while it is read is copied the next time.
                with suppress(GpuladderError):
                    carry_home(remote, folder, is_last=is_last)
            except OSError as error:
                caller.reporter.warn(f"checkpoints are not being copied to {folder}: {error.strerror}")
                return
            if is_last:
                return
            stop.wait(_PAUSE_SECONDS)

    (thread := threading.Thread(target=keep_copying, daemon=True)).start()
    try:
        yield
        stop.set()
        thread.join()
    finally:
        stop.set()
        remote.close()


def carry_home(remote: RemoteRun, folder: Path, *, is_last: bool = False) -> None:
    """The indexes are read first and written last, so one that is here never names a block that is not."""
    if indexes := [key for key in _checked(remote.carried_keys()) if key.endswith(".json")]:
        texts = {key: b"".join(pieces) for key, pieces in _read(remote, indexes)}
        if any(not (folder / key).exists() or (folder / key).read_bytes() != text for key, text in texts.items()):
            _copy(remote, folder, texts)
    if is_last:
        remote.carried_keys(is_last=True)


def carry_to_machine(folder: Path, remote: RemoteRun) -> None:
    there = set(remote.carried_keys())
    for key in _keys_in(folder):
        if key not in there:
            with (folder / key).open("rb") as file:
                remote.write_carried(key, file)


def carry_earlier_runs(job: Assignment, folder_of: Callable[[str], Path], remote: RemoteRun) -> None:
    """What a run with no `results` needs to continue those. `folder_of` gives each one's folder on this computer."""
    for run_id in job.earlier_runs if job.checkpoints and not job.store else ():
        for key in _keys_in(folder := folder_of(run_id)):
            with (folder / key).open("rb") as file:
                remote.write_carried(f"{layout.carried_from(run_id)}/{key}", file)


def _copy(remote: RemoteRun, folder: Path, indexes: dict[str, bytes]) -> None:
    keys, here = _checked(remote.carried_keys()), _keys_in(folder)
    if not indexes.keys() <= set(keys):
        return
    for key, pieces in _read(remote, [key for key in keys if not key.endswith(".json") and key not in here]):
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        with (draft := folder / f"draft-{threading.get_native_id()}").open("wb") as file:
            file.writelines(pieces)
        draft.replace(folder / key)
    # The machine deletes an index before its blocks, or replaces it. So one that is still the same has had them all.
    if {key: b"".join(pieces) for key, pieces in _read(remote, list(indexes))} != indexes:
        return
    for key, text in indexes.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        write_private(folder / key, text)
    for key in reversed([key for key in here if key not in set(keys)]):
        (folder / key).unlink(missing_ok=True)


def _read(remote: RemoteRun, keys: list[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
    for index, pieces in groupby(remote.read_carried(keys), itemgetter(0)) if keys else ():
        yield keys[index], (data for _, data in pieces)


def _keys_in(folder: Path) -> list[str]:
    """The indexes come last."""
    return [str(path.relative_to(folder)) for pattern in _CARRIED for path in sorted(folder.glob(pattern))]


def _checked(keys: list[str]) -> list[str]:
    """They come from a machine."""
    if wrong := [key for key in keys if not re.fullmatch(r"(blocks|checkpoints|attempt-\d+(/so-far)?)/\w[\w.-]*", key)]:
        raise MachineError(f"The machine names a checkpoint's file {wrong[0]!r:.80}, which is no place in a store.")
    return keys
