"""One log of all nodes. Every line begins with its node, and so does each piece that a progress bar writes over it."""

import os
import re
import threading
import time
from contextlib import suppress
from pathlib import Path

from gpuladder.agent.folder import read_if_there

# The rest of a line is waited for so long, before another node's may come in between.
_HOLD_SECONDS = 0.3
_MOST_HELD_BYTES = 1 << 16
_OFFSET_BYTES = 20
_PIECE_ENDS = re.compile(rb"(\n|\r(?!\n))(?=.)", re.DOTALL)


class MergedLog:
    def __init__(self, path: Path, offsets: Path) -> None:
        """`offsets` is where it notes how much it has of each node's log, for a supervisor that takes over."""
        self._path, self._offsets, self._writing = path, offsets, threading.Lock()
        noted = read_if_there(offsets).replace(b"\0", b" ")
        places = range(0, len(noted), _OFFSET_BYTES)
        self._taken = {rank: int(noted[at : at + _OFFSET_BYTES].strip() or 0) for rank, at in enumerate(places)}
        self._held: dict[int, tuple[bytes, float]] = {}
        self._last_rank, self._last_byte = -1, _last_byte_of(path)
        self.incomplete = False

    def offset(self, rank: int) -> int:
        """In that node's own log, from where `add` goes on."""
        return self._taken.get(rank, 0)

    def add(self, rank: int, data: bytes, *, is_last: bool = False) -> None:
        """Call it with no data too, so that an unfinished line is shown after a pause."""
        with self._writing:
            held, since = self._held.pop(rank, (b"", time.monotonic()))
            self._taken[rank], text = self.offset(rank) + len(data), held + data
            cut = max(text.rfind(b"\n"), text.rfind(b"\r")) + 1
            since = time.monotonic() if cut else since
            if is_last or time.monotonic() - since >= _HOLD_SECONDS or len(text) - cut > _MOST_HELD_BYTES:
                cut = len(text)
            if text[cut:]:
                self._held[rank] = text[cut:], since
            if cut:
                self._write(rank, text[:cut], self._taken[rank] - len(text) + cut)

    def finish(self) -> None:
        for rank in list(self._held):
            self.add(rank, b"", is_last=True)

    def _write(self, rank: int, text: bytes, offset: int) -> None:
        prefix = b"[node %d] " % rank
        if self._last_byte == b"\n":
            first = prefix
        elif rank != self._last_rank:
            first = b"\n" + prefix
        else:
            first = prefix * (self._last_byte == b"\r" and not text.startswith(b"\n"))
        if b"\r" in text:
            lines = _PIECE_ENDS.sub(rb"\1" + prefix, text)
        else:
            lines = text[:-1].replace(b"\n", b"\n" + prefix) + text[-1:]
        self._last_rank, self._last_byte = rank, text[-1:]
        try:
            with self._path.open("ab") as log:
                log.write(first + lines)
            with os.fdopen(os.open(self._offsets, os.O_WRONLY | os.O_CREAT, 0o644), "wb", buffering=0) as note:
                os.pwrite(note.fileno(), b"%*d" % (_OFFSET_BYTES, offset), rank * _OFFSET_BYTES)
        except OSError:
            self.incomplete = True


def _last_byte_of(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as log:
        log.seek(-1, os.SEEK_END)
        return log.read(1)
    return b"\n"


def read_from(path: Path, offset: int, most: int = 4 << 20) -> tuple[bytes, bool]:
    """Also whether that is all that there is now."""
    with suppress(FileNotFoundError), path.open("rb") as log:
        log.seek(offset)
        return (data := log.read(most)), len(data) < most
    return b"", True
