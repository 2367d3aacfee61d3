"""A run's files in the project's own store that are written piece by piece, and so not as objects."""

import hashlib
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuladder.core.run_record import Manifest, to_json
from gpuladder.local.files import write_private
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.errors import StoreError
from gpuladder.store.in_use import InUse, declare
from gpuladder.store.opening import open_store

_READ_BYTES = 1 << 20
# Outputs of up to this size are always copied.
_SMALL_BYTES = 16 << 20
# Larger ones are copied only if that leaves this much of the disk free, and at least their own size.
_SPARE_BYTES = 5 << 30


class LocalRunFiles:
    """One run's logs, as far as this computer has received them, and the code that its later attempts are to get."""

    def __init__(self, store: Path, run_id: str) -> None:
        self._store, self._run_id = store.absolute(), run_id
        self.folder = store / layout.run_folder(run_id)
        self.code_folder = self.folder / "code"
        self._content = store / layout.content("").strip("/")

    def drop_what_attempts_need(self) -> None:
        """Deletes what only a later attempt would need: its code, and the checkpoints that were carried here."""
        carried = self.folder / layout.BLOCKS, self.folder / layout.CHECKPOINTS, *self.folder.glob("attempt-*/so-far")
        for folder in (self.code_folder, *carried):
            shutil.rmtree(folder, ignore_errors=True)
        for index in self.folder.glob("attempt-*/so-far*.json"):
            index.unlink(missing_ok=True)

    def has_checkpoint(self) -> bool:
        return any(self.folder.glob(f"{layout.CHECKPOINTS}/*.json"))

    def has_outputs(self, attempt: int) -> bool:
        return (self.folder / layout.manifest(attempt)).exists()

    def keep_outputs(self, source: Path, manifest: Manifest) -> bool:
        """Copies the files that were pulled to that folder. Returns False if they would leave the disk too full."""
        try:
            used = InUse(files=[file.sha256 for file in manifest.files])
            declare(open_store(StoreAccess(self._store.as_uri())), used, for_run=self._run_id)
        except StoreError:
            return False
        new = {file.sha256: file for file in manifest.files if not self._has_whole(file.sha256)}
        size = sum(file.size for file in new.values())
        if size > _SMALL_BYTES and shutil.disk_usage(self.folder).free - size < max(size, _SPARE_BYTES):
            return False
        draft = self.folder / f"draft-{threading.get_native_id()}"
        try:
            for sha256, file in new.items():
                digest = hashlib.sha256()
                with (source / file.path).open("rb") as pulled, draft.open("wb") as copy:
                    while data := pulled.read(_READ_BYTES):
                        digest.update(data)
                        copy.write(data)
                if digest.hexdigest() != sha256:
                    return False
                # A prune that empties the folder removes it.
                self._content.mkdir(exist_ok=True)
                draft.replace(self._content / sha256)
        finally:
            draft.unlink(missing_ok=True)
        (path := self.folder / layout.manifest(manifest.record.attempt)).parent.mkdir(exist_ok=True)
        write_private(path, to_json(manifest))
        return True

    def _has_whole(self, sha256: str) -> bool:
        with suppress(FileNotFoundError), (self._content / sha256).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == sha256
        return False

    def log(self, attempt: int) -> Path:
        return self.folder / f"attempt-{attempt}.log"

    def log_size(self, attempt: int) -> int:
        return path.stat().st_size if (path := self.log(attempt)).exists() else 0

    def write_log(self, attempt: int, offset: int, data: bytes) -> None:
        """At an offset, so that two clients which follow one run write the same bytes to the same places."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(self.log(attempt), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
            file.seek(offset)
            file.write(data)

    def write_metrics(self, attempt: int, written: bytes) -> None:
        with suppress(OSError):
            (path := self.folder / layout.metrics(attempt)).parent.mkdir(parents=True, exist_ok=True)
            write_private(path, written)

    def mark_log_whole(self, attempt: int) -> None:
        self.write_log(attempt, 0, b"")
        self.log(attempt).with_suffix(".whole").touch()

    def has_whole_log(self, attempt: int) -> bool:
        return self.log(attempt).with_suffix(".whole").exists()

    def read_log(self, attempt: int, offset: int) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self.log(attempt).open("rb") as file:
            file.seek(offset)
            yield from iter(lambda: file.read(_READ_BYTES), b"")

    def take_over(self, folder: Path) -> None:
        """Copies the logs and the code that format 1 has kept there."""
        if folder.exists() and not (self.log(1).exists() or self.code_folder.exists()):
            shutil.copytree(folder, self.folder, dirs_exist_ok=True)
