"""Puts a run's local inputs in `results`, each content once, so that any of its machines can fetch them from there."""

import hashlib
import os
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import wait
from dataclasses import replace
from pathlib import Path

from gpuladder.core.caller import Caller
from gpuladder.core.pinned_inputs import InputKind, ListedFile, PinnedInput
from gpuladder.core.reporter import Reporter
from gpuladder.local.files import locked
from gpuladder.local.input_files import LocalInput, changed_error, version_of
from gpuladder.local.progress import Counter, reporting
from gpuladder.runs.inputs.contents import Contents
from gpuladder.runs.inputs.listings import Listings
from gpuladder.store import layout
from gpuladder.store.access import StoreAccess
from gpuladder.store.in_use import KINDS_IN_A_STORE, InUse, declare
from gpuladder.store.objects import Store
from gpuladder.store.opening import open_store, store_errors_as_ours
from gpuladder.store.workers import for_each, in_background

# No machine is ready sooner, so an upload that needs less than this keeps no GPU waiting.
_BOOT_SECONDS = 30
_MEASURE_SECONDS = 1
_SMALL_BYTES = 1 << 20
_SMALL_AT_ONCE, _LARGE_AT_ONCE = 16, 3
# To ask after more files than this, one by one, takes longer than to list all that the store has.
_MOST_ASKED = 2000
_WEEK = 7 * 86400
# A declaration lasts for a day, and an upload may take longer.
_DECLARE_EVERY_SECONDS = 3600


def is_uploaded(store: Store, pin: PinnedInput) -> bool:
    with store_errors_as_ours():
        return store.size_of(layout.uploaded(pin.listing)) is not None


class Upload:
    """Of a run's lists of files, and of the inputs whose paths are not among `fetched`."""

    def __init__(
        self, store_folder: Path, results: StoreAccess, pins: Sequence[PinnedInput], fetched: Collection[str]
    ) -> None:
        self._store, self._pins, self._fetched = open_store(results), pins, fetched
        self._listings, self._sent = Listings(store_folder, self._store), Counter()
        self._bytes_left_at_most, self._began = sum(it.size for it in pins if it.path not in fetched), time.monotonic()
        self._declared_at = 0.0

    def run(self, caller: Caller) -> None:
        """It waits for any other process that is uploading the same. What the store has is not sent again."""
        for pin in self._pins:
            name = hashlib.sha256(f"{self._store.url} {pin.listing}".encode()).hexdigest()[:16]
            with (
                locked(f"input-{name}", "an upload", replace(caller, reporter=Reporter()), _WEEK),
                store_errors_as_ours(),
            ):
                # A prune has to read the list to know what the declaration stands for, so the list goes first.
                began = time.time()
                self._send_listing(pin)
                if pin.listing in self._declare(pin, began):
                    self._send_listing(pin)
                if pin.path in self._fetched:
                    continue
                if is_uploaded(self._store, pin):
                    self._bytes_left_at_most -= pin.size
                else:
                    self._send(pin, caller)
                    self._store.put(layout.uploaded(pin.listing), b"")

    def run_until_a_boot_would_hide_the_rest(self, caller: Caller) -> threading.Event:
        """It then goes on in the background, until the result is set. The run's start waits for it."""
        over = threading.Event()
        cancellation = caller.cancellation.when(over.is_set, "The upload is no longer needed.")
        running = in_background(lambda: self.run(replace(caller, cancellation=cancellation)))
        try:
            while not wait([running], _MEASURE_SECONDS).done:
                rate = self._sent.value / (time.monotonic() - self._began)
                if self._bytes_left_at_most - self._sent.value <= rate * _BOOT_SECONDS:
                    return over
            running.result()
        except BaseException:
            over.set()
            raise
        return over

    def _send_listing(self, pin: PinnedInput) -> None:
        if self._store.size_of(key := layout.content(pin.listing)) is None:
            with (path := self._listings.path_of(pin)).open("rb") as file:
                self._store.put_file(key, file, path.stat().st_size)

    def _declare(self, pin: PinnedInput, since: float | None = None) -> set[str]:
        """Until a run's record names the input, nothing else keeps a prune from it."""
        self._declared_at = time.time()
        if pin.kind not in KINDS_IN_A_STORE:
            return declare(self._store, InUse(files=[pin.listing]), since=since)
        listed = (file.id for file in self._listings.files(pin))
        return declare(self._store, InUse(listings=[pin.listing]), listed=listed, since=since)

    def _send(self, pin: PinnedInput, caller: Caller) -> None:
        contents = Contents(pin, self._listings)
        with contents.naming_the_input():
            local = LocalInput(Path(pin.source), caller.reporter) if pin.kind == InputKind.LOCAL else None
            if local and local.listing != pin.listing:
                raise changed_error("")
            pieces = self._missing_pieces(pin)
            total, before = sum(size for _, _, _, size in pieces.values()), self._sent.value
            self._bytes_left_at_most -= pin.size - total

            def send(key: str) -> None:
                caller.cancellation.raise_if_cancelled()
                if time.time() - self._declared_at > _DECLARE_EVERY_SECONDS:
                    for each in self._pins[: self._pins.index(pin) + 1]:
                        self._declare(each)
                at, file, offset, size = pieces[key]
                opened = contents.open(file)
                try:
                    data = os.pread(opened, size, offset)
                    if len(data) != size or (local and version_of(os.fstat(opened)) != local.versions[at]):
                        raise changed_error(file.name)
                finally:
                    os.close(opened)
                self._store.put(key, data)
                self._sent.add(size)

            with reporting(caller.reporter, f"uploading {pin.path}", total, lambda: self._sent.value - before):
                for_each((key for key, it in pieces.items() if it[3] > _SMALL_BYTES), send, _LARGE_AT_ONCE)
                for_each((key for key, it in pieces.items() if it[3] <= _SMALL_BYTES), send, _SMALL_AT_ONCE)

    def _missing_pieces(self, pin: PinnedInput) -> dict[str, tuple[int, ListedFile, int, int]]:
        """By key: the position of its file in the list, that file, and the piece's offset and size."""
        pieces = {
            key: (at, file, offset, size)
            for at, file in enumerate(self._listings.files(pin))
            for key, offset, size in _pieces_of(file)
        }

        def drop_if_there(key: str, size: int | None) -> None:
            if key in pieces and pieces[key][3] == size:
                del pieces[key]

        if len(pieces) <= _MOST_ASKED:
            for_each(list(pieces), lambda key: drop_if_there(key, self._store.size_of(key)), _SMALL_AT_ONCE)
        else:
            for folder in {key.split("/")[1] for key in pieces}:
                for key, size in self._store.sizes_below(f"/{folder}"):
                    drop_if_there(key, size)
        return pieces


def _pieces_of(file: ListedFile) -> Iterator[tuple[str, int, int]]:
    if file.size > layout.PIECE_BYTES:
        for number, offset in enumerate(range(0, file.size, layout.PIECE_BYTES)):
            yield layout.piece(file.id, number), offset, min(layout.PIECE_BYTES, file.size - offset)
    elif file.size:
        yield layout.content(file.id), 0, file.size
