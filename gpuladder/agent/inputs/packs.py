"""Small contents, many to a file. Making a file takes longer than all else that is done with a small one.

A pack has its contents, then a key and a place for each, and last their count. It appears whole and never changes."""

import hashlib
import os
from array import array
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PACKED_UP_TO_BYTES = 1 << 16
_PACK_BYTES = 8 << 20
# A place is one number: the pack's position among the packs, then the offset, then the size.
_SIZE_BITS, _OFFSET_BITS = 17, 24
_NUMBER_BYTES = 8


def key_of(content_id: str) -> int:
    """Stands for the id where there may be millions."""
    return int(content_id[-15:] or "0", 16)


class Packs:
    def __init__(self, folder: Path, draft: Callable[[], str]) -> None:
        """`draft` gives a path on the same disk for this thread to write to."""
        self._folder, self._draft = folder, draft
        # The packs, and each key's place. They are replaced together, since several threads read them.
        self._known = list[Path](), dict[int, int]()
        self._unwritten, self._unwritten_bytes = dict[int, bytes](), 0

    def refresh(self) -> None:
        """Other processes add packs, and drop them."""
        if (found := set(self._folder.glob("*.pack"))) == set(self._known[0]):
            return
        paths, places = sorted(found), dict[int, int]()
        for number, path in enumerate(paths):
            first = number << _OFFSET_BITS + _SIZE_BITS
            places.update((key, first + place) for key, place in _index_of(path))
        self._known = paths, places

    def has(self, content_id: str) -> bool:
        """As of the last `refresh`."""
        return key_of(content_id) in self._known[1]

    def read(self, content_id: str) -> bytes | None:
        """None if no pack has it. A pack in which it is damaged is deleted, so that it is sent again."""
        with self.reading() as read:
            return read(content_id)

    @contextmanager
    def reading(self) -> Iterator[Callable[[str], bytes | None]]:
        """Gives a `read` that opens each pack only once."""
        opened = dict[Path, int]()

        def read(content_id: str) -> bytes | None:
            for _ in range(2):
                paths, places = self._known
                if (place := places.get(key_of(content_id))) is None:
                    return None
                path = paths[place >> _OFFSET_BITS + _SIZE_BITS]
                try:
                    if path not in opened:
                        opened[path] = os.open(path, os.O_RDONLY)
                    data = os.pread(opened[path], *_size_and_offset(place))
                    if hashlib.sha256(data).hexdigest() == content_id:
                        return data
                    path.unlink()
                except FileNotFoundError:
                    pass
                self.refresh()
            return None

        try:
            yield read
        finally:
            for descriptor in opened.values():
                os.close(descriptor)

    def add(self, key: int, data: bytes) -> None:
        """It is in the cache once `flush` has been called."""
        self._unwritten[key] = data
        self._unwritten_bytes += len(data)
        if self._unwritten_bytes >= _PACK_BYTES:
            self.flush()

    def flush(self) -> None:
        contents, self._unwritten, self._unwritten_bytes = self._unwritten, {}, 0
        if not contents:
            return
        index, offset = array("q"), 0
        for key, data in contents.items():
            index.extend((key, (offset << _SIZE_BITS) + len(data)))
            offset += len(data)
        index.append(len(contents))
        self._folder.mkdir(exist_ok=True)
        (draft := Path(self._draft())).write_bytes(b"".join([*contents.values(), index.tobytes()]))
        draft.replace(self._folder / f"{hashlib.sha256(index).hexdigest()[:24]}.pack")

    def take_out(self, keys: Collection[int]) -> Iterator[bytes]:
        """Yields those contents as it removes them. It needs room for one more pack."""
        for path in list(self._folder.glob("*.pack")):
            index = dict(_index_of(path))
            if not any(key in keys for key in index):
                continue
            with suppress(FileNotFoundError), path.open("rb") as file:
                contents = {key: os.pread(file.fileno(), *_size_and_offset(place)) for key, place in index.items()}
                yield from (data for key, data in contents.items() if key in keys)
                self._unwritten |= {key: data for key, data in contents.items() if key not in keys}
                self.flush()
                path.unlink()
        self.refresh()


def _size_and_offset(place: int) -> tuple[int, int]:
    return place % (1 << _SIZE_BITS), (place >> _SIZE_BITS) % (1 << _OFFSET_BITS)


def _index_of(path: Path) -> Iterator[tuple[int, int]]:
    """Each key with its place. A pack that has gone, or that a crash has cut short, has none."""
    numbers = array("q")
    with suppress(OSError, EOFError, ValueError, OverflowError), path.open("rb") as file:
        file.seek(-_NUMBER_BYTES, os.SEEK_END)
        (count,) = array("q", file.read())
        file.seek(-_NUMBER_BYTES * (2 * count + 1), os.SEEK_END)
        numbers.fromfile(file, 2 * count)
    return zip(numbers[::2], numbers[1::2], strict=False)
