"""The lists of inputs' files. Each lies in the project's store by its hash, and in `results` where a run has that."""

import hashlib
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpuladder.core.errors import SettingsError
from gpuladder.core.pinned_inputs import (
    MOST_BYTES,
    MOST_FILES,
    ListedFile,
    PinnedInput,
    files_in,
    is_a_safe_name,
    listing_lines,
    size_text,
)
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.in_use import InUse, declare
from gpuladder.store.objects import Store
from gpuladder.store.opening import open_store, store_errors_as_ours


class Listing(NamedTuple):
    sha256: str
    files: int
    size: int


class Listings:
    def __init__(self, store_folder: Path, results: Store | None = None) -> None:
        self.content, self._results = store_folder / layout.content("").strip("/"), results

    def has(self, sha256: str) -> bool:
        return (self.content / sha256).exists()

    def add(self, files: Iterable[ListedFile]) -> Listing:
        """Raises SettingsError, whose text is to follow the input's name."""
        count = size = 0

        def checked() -> Iterator[ListedFile]:
            nonlocal count, size
            for file in files:
                count, size = count + (not file.name.endswith("/")), size + max(0, file.size)
                if not is_a_safe_name(file.name):
                    raise SettingsError(f"has a file {file.name[:300]!r}, whose name no disk can hold below its path.")
                if count > MOST_FILES or size > MOST_BYTES:
                    raise SettingsError(f"is over the limit of {MOST_FILES:,} files and {size_text(MOST_BYTES)}.")
                yield file

        return Listing(self._write(listing_lines(checked())), count, size)

    def path_of(self, pin: PinnedInput) -> Path:
        if not self.has(pin.listing) and self._results:
            with store_errors_as_ours():
                self._write(self._results.read(layout.content(pin.listing)))
        if not self.has(pin.listing):
            raise SettingsError(f"The store has lost the list of the files of the {pin.label}.")
        return self.content / pin.listing

    def files(self, pin: PinnedInput) -> Iterator[ListedFile]:
        with self.path_of(pin).open("rb") as lines:
            yield from files_in(lines)

    def files_by_hash(self, sha256: str) -> list[ListedFile] | None:
        """None if no store has a list with that hash."""
        if not self.has(sha256) and self._results:
            with store_errors_as_ours():
                self._write([self._results.get(layout.content(sha256)) or b""])
        if not self.has(sha256):
            return None
        with (self.content / sha256).open("rb") as lines:
            return list(files_in(lines))

    def add_content(self, content: bytes) -> str:
        """Of a file that no run has written. Returns its SHA-256."""
        sha256 = hashlib.sha256(content).hexdigest()
        with store_errors_as_ours():
            for store in filter(None, (open_store(StoreAccess(self.content.parent.as_uri())), self._results)):
                declare(store, InUse(files=[sha256]))
                store.put(layout.content(sha256), content)
        return sha256

    def _write(self, pieces: Iterable[bytes]) -> str:
        self.content.mkdir(parents=True, exist_ok=True)
        digest, draft = hashlib.sha256(), self.content / f".draft-{threading.get_native_id()}"
        try:
            with draft.open("wb") as file:
                for data in pieces:
                    digest.update(data)
                    file.write(data)
            draft.replace(self.content / digest.hexdigest())
        finally:
            draft.unlink(missing_ok=True)
        return digest.hexdigest()
