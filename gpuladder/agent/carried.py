"""The checkpoints of a run with no `results`. They go to a store on the machine, which an attached client copies."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from gpuladder.agent.folder import RunFolder, modified_at
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess

# A client that copies asks more often than this.
_ATTACHED_SECONDS = 10
# A cloud's notice can be as short as 30 s, and the command has had part of that.
_MOST_WAIT_SECONDS = 60


class CarriedStore:
    def __init__(self, folder: RunFolder) -> None:
        self._path, self._asked, self._copied = (
            folder.path / name for name in ("carried", "carried-asked", "carried-all")
        )

    def access(self) -> StoreAccess:
        self._path.mkdir(parents=True, exist_ok=True)
        return StoreAccess(self._path.as_uri())

    def listing(self) -> list[str]:
        """obstore's drafts have a # in their names."""
        with suppress(OSError):
            self._asked.touch()
        files = (Path(top, name) for top, _, names in os.walk(self._path) for name in names if "#" not in name)
        keys = (str(path.relative_to(self._path)) for path in files)
        return [key for key in keys if not key.startswith(f"{layout.CARRIED_FROM}/")]

    def path_of(self, key: str) -> Path:
        return self._path / key

    def open(self, key: str) -> IO[bytes]:
        return (self._path / key).open("rb")

    def write(self, key: str, content: IO[bytes]) -> None:
        (target := self._path / key).parent.mkdir(parents=True, exist_ok=True)
        with (draft := target.with_name(f"{target.name}#client")).open("wb") as file:
            shutil.copyfileobj(content, file)
        draft.replace(target)

    def note_all_copied(self) -> None:
        """The client has copied it once more after the attempt's end."""
        self._copied.touch()

    def wait_for_the_client(self, ended_at: float) -> None:
        """For a machine that is about to be taken away."""
        deadline = time.monotonic() + _MOST_WAIT_SECONDS
        while modified_at(self._asked) > ended_at - _ATTACHED_SECONDS and time.monotonic() < deadline:
            if modified_at(self._copied) > ended_at - 1:
                return
            time.sleep(0.1)

    def drop(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
