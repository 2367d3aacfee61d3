"""The code that was uploaded for a run, kept so that a later attempt gets the same from any client."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import IO

from gpuladder.core.errors import CloudError
from gpuladder.core.records import Record
from gpuladder.core.reporter import Reporter
from gpuladder.local.files import write_private
from gpuladder.local.progress import reporting
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.content import ContentWriter
from gpuladder.store.opening import open_store, store_errors_as_ours

_SILENT = Reporter()


class KeptUpload(Record):
    # On this computer.
    folder: str
    store: StoreAccess | None
    prefix: str
    # "code" for an upload, and "edits" for what `--sync` has sent on top.
    name: str = "code"

    @property
    def _archive(self) -> str:
        return f"{self.name}.tar"

    @property
    def _about(self) -> str:
        """It is written after the archive, which it describes."""
        return f"{self.name}.json"

    def write(self, archive: IO[bytes], commit: str, branch: str, reporter: Reporter = _SILENT) -> None:
        folder = Path(self.folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        archive.seek(0)
        with (folder / self._archive).open("w+b") as copy:
            shutil.copyfileobj(archive, copy)
            sha256 = _sha256(copy)
        about = json.dumps({"commit": commit, "branch": branch, "sha256": sha256}).encode()
        write_private(folder / self._about, about)
        self._send_unless_stored(about, reporter)

    def read(self, into: IO[bytes], reporter: Reporter = _SILENT) -> tuple[str, str] | None:
        """The commit and its branch, or None if nothing has been kept.

        An earlier try may have kept it on this computer and then failed to reach the store. That is made up for."""
        folder, about = Path(self.folder), None
        if is_here := (folder / self._about).exists():
            about = (folder / self._about).read_bytes()
            with (folder / self._archive).open("rb") as copy:
                shutil.copyfileobj(copy, into)
        elif self.store:
            with store_errors_as_ours():
                if about := (store := open_store(self.store, self.prefix)).get(self._about):
                    # Format 1 has the archive beside its description.
                    into.writelines(store.read(json.loads(about).get("key", self._archive)))
        if about is None:
            return None
        described = json.loads(about)
        if _sha256(into) != described["sha256"]:
            raise CloudError("The copy of the code that the run's first attempt was given is damaged.")
        if is_here:
            self._send_unless_stored(about, reporter)
        return described["commit"], described["branch"]

    def _send_unless_stored(self, about: bytes, reporter: Reporter) -> None:
        if self.store is None:
            return
        store, path = open_store(self.store, self.prefix), Path(self.folder, self._archive)
        with store_errors_as_ours(), path.open("rb") as copy:
            if store.get(self._about) is None:
                size = path.stat().st_size
                with reporting(reporter, "saving your code to `results`", size, copy.tell):
                    key = layout.content(
                        ContentWriter(store, self.prefix.rpartition("/")[2]).add(copy, size, "your code")
                    )
                store.put(self._about, json.dumps(json.loads(about) | {"key": key}).encode())

    def take_from(self, prefix: str) -> bool:
        """Gives this run the archive of another in the same store. Returns whether that has one."""
        if self.store:
            with store_errors_as_ours():
                if (about := open_store(self.store, prefix).get(self._about)) and "key" in json.loads(about):
                    open_store(self.store, self.prefix).put(self._about, about)
                    return True
        return False


def _sha256(file: IO[bytes]) -> str:
    file.seek(0)
    digest = hashlib.sha256()
    while data := file.read(1 << 20):
        digest.update(data)
    return digest.hexdigest()
