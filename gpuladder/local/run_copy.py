"""This computer's copy of a stack's latest run: its history, its logs and its uploaded code.

With it, `status` and `logs` work after the machine and the stack's state have gone."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpuladder.core.run_history import RunHistory
from gpuladder.local.files import state_path, write_private

_READ_BYTES = 1 << 20


class RunCopy:
    def __init__(self, backend: str, stack: str) -> None:
        """`backend` tells this project's stacks from another's of the same name."""
        self._path = state_path("runs", hashlib.sha256(backend.encode()).hexdigest()[:16], stack, "history.json")

    def history(self) -> RunHistory | None:
        try:
            return RunHistory.model_validate_json(self._path.read_bytes())
        except (OSError, ValueError):
            return None

    def save(self, run: RunHistory) -> None:
        """It never goes back to less than it knew, nor forgets an earlier run's key.

        A full disk is no error: this is only a copy."""
        known = self.history()
        run = run.after(known)
        if known and known.id == run.id and not run.closed:
            run = run.but(record=known.knowing(run.record).record)
        with suppress(OSError):
            if run != known and not (known and known.created > run.created):
                write_private(self._path, run.model_dump_json(by_alias=True, exclude_none=True))
                if known and known.id != run.id:
                    shutil.rmtree(self._folder(known.id))
            if run.finished:
                shutil.rmtree(self.code_folder(run.id))

    def code_folder(self, run_id: str) -> Path:
        return self._folder(run_id) / "code"

    def log(self, run_id: str, attempt: int) -> Path:
        return self._folder(run_id) / f"attempt-{attempt}.log"

    def log_size(self, run_id: str, attempt: int) -> int:
        return path.stat().st_size if (path := self.log(run_id, attempt)).exists() else 0

    def write_log(self, run_id: str, attempt: int, offset: int, data: bytes) -> None:
        """At an offset, so that two clients which follow one run write the same bytes to the same places."""
        self._folder(run_id).mkdir(mode=0o700, exist_ok=True)
        with os.fdopen(os.open(self.log(run_id, attempt), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.seek(offset)
            file.write(data)

    def mark_log_whole(self, run_id: str, attempt: int) -> None:
        self.write_log(run_id, attempt, 0, b"")
        self.log(run_id, attempt).with_suffix(".whole").touch()

    def has_whole_log(self, run_id: str, attempt: int) -> bool:
        return self.log(run_id, attempt).with_suffix(".whole").exists()

    def read_log(self, run_id: str, attempt: int, offset: int) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self.log(run_id, attempt).open("rb") as file:
            file.seek(offset)
            yield from iter(lambda: file.read(_READ_BYTES), b"")

    def _folder(self, run_id: str) -> Path:
        return self._path.with_name(run_id)
