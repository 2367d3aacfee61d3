"""The scalars in TensorBoard's event files, which are protobuf messages, each after its length."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any

from gpuladder.agent.metrics.series import Series, UnreadableError

_HEADER_BYTES, _CRC_BYTES = 12, 4
# A larger record is an image, a graph or the like.
_MOST_RECORD_BYTES = 1 << 18
_WIDTHS = {1: 8, 5: 4}
# By TensorFlow's number for a type: its format, and the field of a tensor that lists such values.
_TYPES = {1: ("<f", 5), 2: ("<d", 6)}


def read_events(file: IO[bytes], size: int, series: Series) -> int:
    """From the file's position on. Returns where the first record begins that is not whole yet."""
    offset = file.tell()
    while offset + _HEADER_BYTES <= size:
        if (length := _length_in(file.read(_HEADER_BYTES))) is None:
            raise UnreadableError(f"it is damaged at byte {offset:,}")
        if (end := offset + _HEADER_BYTES + length + _CRC_BYTES) > size:
            break
        if length > _MOST_RECORD_BYTES:
            file.seek(end)
        else:
            try:
                _add_event(file.read(length + _CRC_BYTES)[:length], series)
            except (LookupError, TypeError, AttributeError, struct.error):
                raise UnreadableError(f"it is damaged at byte {offset:,}") from None
        offset = end
    return offset


@lru_cache(256)
def _length_in(header: bytes) -> int | None:
    """None unless its masked CRC-32C follows it."""
    crc = 0xFFFFFFFF
    for byte in header[:8]:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    return int.from_bytes(header[:8], "little") if masked.to_bytes(4, "little") == header[8:] else None


def _add_event(event: bytes, series: Series) -> None:
    fields = dict(_fields(event))
    step = fields.get(2, 0)
    for number, summary in _fields(fields.get(5, b"")):
        value = dict(_fields(summary)) if number == 1 else {}
        scalar = struct.unpack("<f", value[2])[0] if 2 in value else _scalar_in(value.get(8, b""))
        if scalar is not None:
            series.add(value.get(1, b"").decode(errors="replace"), step - (step >> 63 << 64), scalar)


def _scalar_in(tensor: bytes) -> float | None:
    fields = dict(_fields(tensor))
    if fields.get(1) not in _TYPES:
        return None
    form, listed = _TYPES[fields[1]]
    content = fields.get(4) or fields.get(listed, b"")
    return float(struct.unpack(form, content)[0]) if len(content) == struct.calcsize(form) else None


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with an integer or its bytes."""
    at, size = 0, len(message)
    while at < size:
        key, at = (message[at], at + 1) if message[at] < 128 else _varint(message, at)
        if (kind := key & 7) in (0, 2):
            number, at = (message[at], at + 1) if message[at] < 128 else _varint(message, at)
            if kind == 0:
                yield key >> 3, number
                continue
        else:
            number = _WIDTHS[kind]
        yield key >> 3, message[at : at + number]
        at += number


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := message[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
    return number | byte << shift, at + 1
