"""An input that stands for a mounted bucket: whatever the command changes in it is changed in the bucket too."""

import os
import stat
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from gpuladder.agent.assignment import Assignment
from gpuladder.agent.inputs.placed import Placed, as_written
from gpuladder.agent.inputs.placing import root_of
from gpuladder.store.access import StoreAccess
from gpuladder.store.objects import Store, StoreError
from gpuladder.store.workers import for_each

_AT_ONCE = 8


class Mount:
    def __init__(self, workspace: Path, job: Assignment, path: str) -> None:
        source, self._root = job.inputs.sources[path], root_of(Path(job.checkout).resolve(), path)
        self.store = Store(StoreAccess(source.url, source.options), source.prefix, keeps_names=True)
        placed = Placed.at(workspace, self._root)
        # By name, the version of each file whose content the bucket has.
        self._in_the_bucket = dict(zip(placed.names, placed.written, strict=True))
        self._writing = threading.Lock()

    def write_back(self, being_written: Callable[[Path, Iterable[str]], Collection[str]]) -> None:
        """Raises StoreError or OSError. Nothing is deleted until all that is new has been verified."""
        with self._writing:
            files = self._files()
            changed = [name for name, info in files.items() if self._in_the_bucket.get(name) != as_written(info)]
            unfinished = being_written(self._root, changed)
            # A trainer marks a save as whole by the file that it writes last.
            due = sorted((it for it in changed if it not in unfinished), key=lambda it: files[it].st_mtime_ns)
            for_each(due[:-1], self._send, _AT_ONCE)
            for_each(due[-1:], self._send, 1)
            if not unfinished and self._root.is_dir():
                for_each(self._in_the_bucket.keys() - files.keys(), self._delete, _AT_ONCE)

    def _files(self) -> dict[str, os.stat_result]:
        found = {}
        for path in (Path(top, name) for top, _, names in os.walk(self._root, onerror=_fail) for name in names):
            with suppress(FileNotFoundError):
                if stat.S_ISREG((info := path.stat()).st_mode):
                    found[str(path.relative_to(self._root))] = info
        return found

    def _send(self, name: str) -> None:
        with suppress(FileNotFoundError), (self._root / name).open("rb") as file:
            before = os.fstat(file.fileno())
            self.store.put_file(name, file, before.st_size)
            self._in_the_bucket[name] = as_written(before)

    def _delete(self, name: str) -> None:
        if not self.store.discard(name):
            raise StoreError(f"{self.store.url}/{name} could not be deleted")
        del self._in_the_bucket[name]


def _fail(error: OSError) -> None:
    """A folder that cannot be read must not pass for one that was deleted."""
    if not isinstance(error, FileNotFoundError):
        raise error
