"""Reads a window of a log, or searches a stretch of it, in a time that does not grow with the log's size."""

import codecs
from collections.abc import Callable
from typing import NamedTuple

from gpuladder.core.errors import SettingsError
from gpuladder.core.node_log import is_for, pieces_of, without_a_torn_end
from gpuladder.core.run_files import LogMatch, LogMatches

WINDOW_BYTES, MOST_WINDOW_BYTES = 64 << 10, 4 << 20
SEARCH_BYTES, MOST_MATCHES, MOST_SEARCH_CHARACTERS = 16 << 20, 200, 200
# A window moves by at most so much to begin with a line, and a match has at most so much on either side.
_LINE_BYTES, _AROUND_BYTES = 4096, 200


class LogBytes(NamedTuple):
    size: int
    # Given a start and an end.
    read: Callable[[int, int], bytes]


def window_of(log: LogBytes, offset: int | None, size: int, *, whole_lines: bool) -> tuple[int, int, str]:
    """Its start, its end and its text. With no offset it is the log's end. A character is never cut in two."""
    _check_window(offset, size)
    start = max(0, log.size - size) if offset is None else offset
    if start >= log.size:
        return start, start, ""
    looks_back = int(start > 0 and (whole_lines or offset is None))
    data = log.read(start - looks_back, min(start + size, log.size))
    if looks_back:
        skipped = data.find(b"\n", 0, min(_LINE_BYTES, len(data) - 1)) + 1 or _next_character(data, 1)
        start, data = start - 1 + skipped, data[skipped:]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data)
    return start, start + len(data) - len(decoder.getstate()[0]), text


def window_of_node(log: LogBytes, offset: int | None, size: int, node: int) -> tuple[int, int, str]:
    """As `window_of`, with about `size` bytes of that node's lines. It spans at most the largest window."""
    _check_window(offset, size)
    start = max(0, log.size - MOST_WINDOW_BYTES) if offset is None else offset
    if start >= log.size:
        return start, start, ""
    # The line that it begins in has its node's name further back.
    first = max(0, start - WINDOW_BYTES)
    data = without_a_torn_end(log.read(first, min(start + MOST_WINDOW_BYTES, log.size)))
    pieces, end = pieces_of(node, data, start - first, is_from_the_top=not first), max(start, first + len(data))
    kept, room = list[bytes](), size
    for piece_start, piece_end, piece in reversed([*pieces]) if offset is None else pieces:
        kept.append(piece)
        if (room := room - len(piece)) <= 0:
            start, end = (first + piece_start, end) if offset is None else (start, first + piece_end)
            break
    return start, end, b"".join(kept[::-1] if offset is None else kept).decode(errors="replace")


def _check_window(offset: int | None, size: int) -> None:
    if not 4 <= size <= MOST_WINDOW_BYTES or (offset or 0) < 0:
        raise SettingsError(f"A window of a log has 4 to {MOST_WINDOW_BYTES:,} bytes, and no offset below 0.")


def matches_in(log: LogBytes, text: str, offset: int, node: int | None = None) -> LogMatches:
    """A line is listed once. The case of ASCII letters is ignored, and no character has a special meaning."""
    if not 0 < len(text) <= MOST_SEARCH_CHARACTERS or offset < 0:
        raise SettingsError(f"Search for 1 to {MOST_SEARCH_CHARACTERS} characters, from an offset of 0 or more.")
    wanted = text.encode(errors="replace").lower()
    # A line's node is named at its beginning.
    behind = _AROUND_BYTES if node is None else WINDOW_BYTES
    start, end = max(0, offset - behind), min(offset + SEARCH_BYTES, log.size)
    data = log.read(start, min(end + len(wanted) + _AROUND_BYTES, log.size)) if offset < end else b""
    lowered, position, matches = data.lower(), offset - start, list[LogMatch]()
    while len(matches) < MOST_MATCHES:
        found = lowered.find(wanted, position)
        if found < 0 or start + found >= end:
            position = max(position, end - start)
            break
        first, position = _line_around(data, found, found + len(wanted))
        if node is None or is_for(node, data, found):
            matches.append(LogMatch(offset=start + found, line=data[first:position].decode(errors="replace")))
    next_offset = start + position
    return LogMatches(
        matches=tuple(matches), next_offset=next_offset if next_offset < log.size else None, size=log.size
    )


def _line_around(data: bytes, start: int, end: int) -> tuple[int, int]:
    """A progress bar ends its lines with a carriage return."""
    lowest, highest = max(0, start - _AROUND_BYTES), min(len(data), end + _AROUND_BYTES)
    first = max(lowest, *(data.rfind(ending, lowest, start) + 1 for ending in (b"\n", b"\r")))
    endings = (data.find(ending, end, highest) for ending in (b"\n", b"\r"))
    return _next_character(data, first), min((it for it in endings if it >= 0), default=highest)


def _next_character(data: bytes, position: int) -> int:
    """In UTF-8, up to three bytes that begin with the bits 10 go on from an earlier one."""
    limit = min(position + 3, len(data))
    return next((it for it in range(position, limit) if data[it] >> 6 != 0b10), limit)
