"""The few files that gpuladder keeps on this computer, shared safely between runs."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_state_path

from gpuladder.core.caller import Caller, poll
from gpuladder.core.errors import LockedError

LOCK_SECONDS = 600


def state_path(*parts: str) -> Path:
    path = user_state_path("gpuladder").joinpath(*parts)
    # Ending a machine needs nothing here, and a write that is needed fails by itself.
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write_private(path: Path, content: str | bytes, *, is_synced: bool = True) -> None:
    """Writes the file atomically, readable by its owner alone."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            if is_synced:
                os.fsync(descriptor)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def replace_content(path: Path, content: bytes) -> None:
    """Rewrites a file of the user's atomically. Its mode is kept, and a link to it stays a link."""
    target = path.resolve()
    if target.exists() and target.stat().st_nlink > 1:
        target.write_bytes(content)
        return
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        write_private(draft := Path(folder, "draft"), content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


@contextmanager
def restored_on_failure(path: Path) -> Iterator[None]:
    """Puts the file back if the block fails. Pulumi rewrites files in place, and on a full disk leaves them empty."""
    target = path.resolve()
    if not target.exists():
        yield
        return
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as folder:
        copy = Path(shutil.copy(target, folder))
        try:
            yield
        except BaseException:
            if target.read_bytes() != copy.read_bytes():
                copy.replace(target)
            raise


@contextmanager
def locked(name: str, holder: str, caller: Caller, seconds: float = LOCK_SECONDS) -> Iterator[None]:
    """The system frees the lock when its holder dies, however it dies."""
    with state_path("locks", name).open("ab") as file:
        for _ in poll(caller, holder, seconds, every=0.05):
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield
            return
    raise LockedError(f"Gave up waiting for {holder} after {seconds:.0f} s.")
