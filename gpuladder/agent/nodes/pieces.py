"""Brings many files from another node as one stream. Small ones share a request, and a large one takes several."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import IO

from gpuladder.agent.nodes.wire import Message
from gpuladder.store.workers import in_background

# A file's name, and the offsets between which it is wanted.
Range = tuple[str, int, int]

_REQUEST_BYTES, _REQUEST_FILES = 8 << 20, 1000


def read_ranges(open_file: Callable[[str], IO[bytes]], ranges: Iterable[Range]) -> Message:
    """The verb on the node that has the files."""
    pieces = []
    for name, start, end in ranges:
        with open_file(name) as file:
            file.seek(start)
            pieces.append(file.read(end - start))
        if len(pieces[-1]) < end - start:
            raise OSError(f"{name} has become shorter")
    return {"data": b"".join(pieces)}


class Pieces:
    def __init__(self, ask: Callable[..., Message], ranges: Iterable[Range]) -> None:
        self._ask, self._requests, self._left = ask, _requests(ranges), memoryview(b"")
        self._coming = self._ask_for_more()

    def take(self, size: int) -> Iterator[bytes]:
        """The next so many bytes. The ranges come in their order."""
        while size:
            if not self._left:
                assert self._coming is not None
                self._left, self._coming = memoryview(self._coming.result()["data"]), self._ask_for_more()
            piece, self._left = self._left[:size], self._left[size:]
            size -= len(piece)
            yield bytes(piece)

    def _ask_for_more(self) -> Future[Message] | None:
        ranges = next(self._requests, None)
        return in_background(partial(self._ask, ranges=ranges)) if ranges else None


def _requests(ranges: Iterable[Range]) -> Iterator[list[Range]]:
    request, room = list[Range](), _REQUEST_BYTES
    for name, first, end in ranges:
        start = first
        while start < end:
            request.append((name, start, start + (size := min(room, end - start))))
            start, room = start + size, room - size
            if not room or len(request) == _REQUEST_FILES:
                yield request
                request, room = [], _REQUEST_BYTES
    if request:
        yield request
