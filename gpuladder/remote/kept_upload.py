"""The code that `repoAuth: upload` sent for a run, kept so that a later attempt gets the same from any client."""

import hashlib
import json
import shutil
from pathlib import Path
from typing import IO

from gpuladder.core.errors import CloudError
from gpuladder.core.records import Record
from gpuladder.local.files import write_private
from gpuladder.remote.supervisor.job import StoreAccess

_ARCHIVE = "code.tar"
# Written after the archive, which it describes.
_ABOUT = "code.json"


class KeptUpload(Record):
    # On this computer.
    folder: str
    store: StoreAccess | None
    prefix: str

    def write(self, archive: IO[bytes], commit: str, branch: str) -> None:
        from gpuladder.remote.results_store import open_store, store_errors_as_ours

        size, folder = archive.tell(), Path(self.folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        archive.seek(0)
        with (folder / _ARCHIVE).open("w+b") as copy:
            shutil.copyfileobj(archive, copy)
            about = json.dumps({"commit": commit, "branch": branch, "sha256": _sha256(copy)}).encode()
            write_private(folder / _ABOUT, about)
            if self.store:
                with store_errors_as_ours():
                    copy.seek(0)
                    (store := open_store(self.store, self.prefix)).put_file(_ARCHIVE, copy, size)
                    store.put(_ABOUT, about)

    def read(self, into: IO[bytes]) -> tuple[str, str] | None:
        """The commit and its branch, or None if nothing has been kept."""
        from gpuladder.remote.results_store import open_store, store_errors_as_ours

        folder, about = Path(self.folder), None
        if (folder / _ABOUT).exists():
            about = (folder / _ABOUT).read_bytes()
            with (folder / _ARCHIVE).open("rb") as copy:
                shutil.copyfileobj(copy, into)
        elif self.store:
            with store_errors_as_ours():
                if about := (store := open_store(self.store, self.prefix)).get(_ABOUT):
                    into.writelines(store.read(_ARCHIVE))
        if about is None:
            return None
        described = json.loads(about)
        if _sha256(into) != described["sha256"]:
            raise CloudError("The copy of the code that the run's first attempt was given is damaged.")
        return described["commit"], described["branch"]


def _sha256(file: IO[bytes]) -> str:
    file.seek(0)
    digest = hashlib.sha256()
    while data := file.read(1 << 20):
        digest.update(data)
    return digest.hexdigest()
