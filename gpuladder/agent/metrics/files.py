"""One file of metrics, which may grow, be cut short or be written anew at any time."""

import json
import os
from pathlib import Path
from typing import IO

from gpuladder.agent.metrics.rows import Rows
from gpuladder.agent.metrics.series import (
    MOST_METRICS,
    Series,
    UnreadableError,
    as_number,
    leaves_of,
    numbers_in,
    step_in,
)
from gpuladder.agent.metrics.tensorboard import read_events

_MOST_JSON_BYTES, _MOST_LINE_BYTES = 16 << 20, 1 << 20
# This many bytes at its start, and before the offset reached, tell a file that has grown from one written anew.
_COMPARED_BYTES = 256
_KINDS = {".json": "json", ".jsonl": "lines", ".ndjson": "lines", ".csv": "csv", ".tsv": "csv"}


def kind_of(name: str) -> str | None:
    return "events" if "tfevents" in Path(name).name else _KINDS.get(Path(name).suffix.lower())


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self._path, self._kind = path, kind_of(path.name)
        self.modified_ns, self.problem = 0, ""
        self._version: object = None
        self._begin_anew()

    def read(self, *, is_last: bool = False) -> bool:
        """Returns whether it has changed. Once the command has ended, a last line needs no line end."""
        try:
            with os.fdopen(os.open(self._path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                info = os.fstat(file.fileno())
                version = info.st_ino, info.st_size, info.st_mtime_ns
                if version == self._version and not (is_last and 0 < self._offset < info.st_size):
                    return False
                self._version, self.modified_ns, self.problem = version, info.st_mtime_ns, ""
                self._read(file, info.st_size, is_last)
        except FileNotFoundError:
            # It may have been in a checkpoint that a later one has replaced. What was read of it stays.
            return False
        except (OSError, UnreadableError) as error:
            self.problem = error.strerror or "" if isinstance(error, OSError) else str(error)
        if self.series.has_too_many:
            self.problem = self.problem or f"it has more than {MOST_METRICS} metrics, or a name that is too long"
        return True

    def _begin_anew(self) -> None:
        self.series, self._offset, self._sample = Series(), 0, b""
        self._rows = Rows(self.series, is_csv=self._kind == "csv")

    def _read(self, file: IO[bytes], size: int, is_last: bool) -> None:
        if self._kind == "json" and self._read_json(file, size):
            return
        if self._sample_of(file) != self._sample:
            self._begin_anew()
        file.seek(self._offset)
        try:
            if self._kind == "events":
                self._offset = read_events(file, size, self.series)
            else:
                self._read_lines(file, size, is_last)
        finally:
            self._sample = self._sample_of(file)

    def _sample_of(self, file: IO[bytes]) -> bytes:
        size = min(self._offset, _COMPARED_BYTES)
        return os.pread(file.fileno(), size, 0) + os.pread(file.fileno(), size, self._offset - size)

    def _read_json(self, file: IO[bytes], size: int) -> bool:
        """Returns False for JSON lines under that name."""
        content = file.read(_MOST_JSON_BYTES)
        try:
            given = json.loads(content)
        except (ValueError, RecursionError) as error:
            if getattr(error, "msg", "") == "Extra data":
                self._kind = "lines"
                self._begin_anew()
                return False
            raise UnreadableError("it is over 16 MiB" if size > _MOST_JSON_BYTES else "it is not valid JSON") from None
        given = given.get("log_history", given) if isinstance(given, dict) else given
        if isinstance(given, dict) and step_in(dict(numbers_in(given))):
            # Each time that it is written, it has the next row.
            self.series.add_row(given)
            return True
        self.series = Series()
        for name, value in leaves_of(given if isinstance(given, dict) else {self._path.stem: given}):
            if (number := as_number(value)) is not None:
                self.series.set(name, number)
            for step, item in enumerate(value if isinstance(value, list) else (), 1):
                if isinstance(item, dict):
                    self.series.add_row(item)
                elif (number := as_number(item)) is not None:
                    self.series.add(name, step, number)
        return True

    def _read_lines(self, file: IO[bytes], size: int, is_last: bool) -> None:
        while self._offset < size and (piece := file.readline(_MOST_LINE_BYTES)):
            if not piece.endswith(b"\n") and b"\r" in piece:
                file.seek(self._offset + len(piece := piece[: piece.rindex(b"\r") + 1]))
            if not (is_whole := piece.endswith((b"\n", b"\r"))) and len(piece) == _MOST_LINE_BYTES:
                raise UnreadableError("it has a line of over 1 MiB")
            if not (is_whole or is_last):
                self._version = self._version if self._offset else None
                break
            self._offset += len(piece)
            for line in piece.splitlines():
                self._rows.add(line.decode("utf-8-sig", "replace"), is_whole=is_whole)
        if problem := self._rows.problem():
            raise UnreadableError(problem)
