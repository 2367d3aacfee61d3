"""One node's part of a run's log. There each line, and each piece that a carriage return ends, names its node."""

import codecs
import re
from collections.abc import Iterator

_PIECE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_NAME = re.compile(rb"\[node (\d{1,6})\] ")
_BEGINNING_OF_A_NAME = re.compile(rb"\[(?:n(?:o(?:d(?:e(?: (?:\d{1,6}\]?)?)?)?)?)?)?")


class NodeFilter:
    """Takes a log in chunks of any size, and leaves out the names. A line that names no node is about them all."""

    def __init__(self, node: int) -> None:
        self._node, self._held = node, b""
        # Of the piece that the last chunk has ended in or with.
        self._is_wanted, self._last_byte = True, b"\n"

    def feed(self, chunk: bytes) -> bytes:
        data, self._held, kept = self._held + chunk, b"", list[bytes]()
        for piece in _PIECE.findall(data):
            if self._last_byte == b"\n" or (self._last_byte == b"\r" and piece != b"\n"):
                if _BEGINNING_OF_A_NAME.fullmatch(piece):
                    self._held = piece
                    break
                self._is_wanted, piece = _as_seen_by(self._node, piece)
            kept += [piece] * self._is_wanted
            self._last_byte = piece[-1:]
        return b"".join(kept)


def pieces_of(node: int, data: bytes, start: int, *, is_from_the_top: bool) -> Iterator[tuple[int, int, bytes]]:
    """The node's part from `start` on, each piece with its start and end. One whose name is cut off is left out."""
    for found in _PIECE.finditer(data, _start_of_piece(data, max(0, start - 1))):
        is_wanted, piece = _as_seen_by(node, found[0])
        if is_wanted and found.end() > start and (found.start() or is_from_the_top):
            yield max(start, found.start()), found.end(), piece[start - found.end() :]


def without_a_torn_end(data: bytes) -> bytes:
    """Less a name or a character of which only the beginning has come."""
    if _BEGINNING_OF_A_NAME.fullmatch(data, last := _start_of_piece(data, len(data))):
        return data[:last]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    decoder.decode(data[-3:])
    return data[: len(data) - len(decoder.getstate()[0])]


def is_for(node: int, data: bytes, position: int) -> bool:
    """Whether the piece around that position is in the node's part."""
    named = _NAME.match(data, _start_of_piece(data, position))
    return not named or int(named[1]) == node


def _start_of_piece(data: bytes, position: int) -> int:
    line = data.rfind(b"\n", 0, position) + 1
    return max(line, data.rfind(b"\r", line, position) + 1)


def _as_seen_by(node: int, piece: bytes) -> tuple[bool, bytes]:
    named = _NAME.match(piece)
    return (int(named[1]) == node, piece[named.end() :]) if named else (True, piece)
