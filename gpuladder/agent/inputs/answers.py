"""What a client asks of a machine about inputs. agent/answers.py describes the requests and the frames."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from gpuladder.agent.code import files_of
from gpuladder.agent.input_order import InputError, InputOrder
from gpuladder.agent.inputs.cache import InputCache
from gpuladder.agent.inputs.drafts import RESUMES_ABOVE_BYTES, Check, draft_of, resumes_at
from gpuladder.agent.inputs.fetching import Fetching, bytes_lacking, require_room
from gpuladder.agent.inputs.packs import PACKED_UP_TO_BYTES, key_of
from gpuladder.agent.inputs.placed import Placed
from gpuladder.agent.inputs.placing import Place, root_of
from gpuladder.agent.queue import Queue, count_as_a_session
from gpuladder.core.pinned_inputs import ListedFile
from gpuladder.core.run_record import to_json
from gpuladder.store.workers import ahead

_READ_BYTES = 1 << 20
_REPORT_SECONDS = 0.5
# While inputs arrive, a machine that lingers is told so often to wait so much longer for their run.
_STAY_EVERY_SECONDS, _STAY_SECONDS = 5, 30


class InputAnswers:
    def __init__(self, queue: Queue, holder: str, order: dict[str, Any], frame: Callable[..., None]) -> None:
        self._queue, self._frame, self._order = queue, frame, InputOrder.from_document(order)
        self._cache = InputCache(queue.workspace, self._order, holder)
        self._stayed_at = -_STAY_EVERY_SECONDS - 1.0

    def take_listing(self, data: IO[bytes], listing: str) -> None:
        self._cache.add_listing(listing, data)

    def wanted(self, _: IO[bytes]) -> None:
        """The lists that it lacks. With none: by path, the position of each file to send, and from which offset."""
        cache, order = self._cache, self._order
        count_as_a_session()
        for pin in order.pins:
            cache.hold(pin)
        if listings := [pin.listing for pin in order.pins if not cache.has_listing(pin)]:
            self._frame(to_json({"listings": listings}))
            return
        for pin in order.pins:
            cache.take_from_working_folders(pin)
        files, lacking = {}, {pin: bytes_lacking(cache, pin) for pin in order.pins if pin.path in order.sources}
        for pin in (it for it in order.pins if it.path not in order.sources):
            wanted = [(at, resumes_at(cache, file), file.size) for at, file in cache.missing(pin)]
            files[pin.path], lacking[pin] = [it[:2] for it in wanted], sum(size - start for _, start, size in wanted)
        try:
            require_room(cache, lacking)
        except InputError as error:
            self._frame(to_json({"noRoom": str(error)}))
            return
        self._frame(to_json({"files": files, "bytes": {pin.path: size for pin, size in lacking.items()}}))

    def take_files(self, data: IO[bytes], files: list[tuple[str, int, int]]) -> None:
        """The data has each content from its offset on. Answers with the ids of those that fail their hash."""
        try:
            wrong = [content for content, size, offset in files if not self._take(data, content, size, offset)]
        finally:
            self._cache.packs.flush()
        self._frame(wrong=wrong)

    def fetch(self, _: IO[bytes]) -> None:
        fetching = Fetching(self._cache, self._order)
        while not fetching.wait(_REPORT_SECONDS):
            self._stay()
            self._frame(fetched=fetching.done_bytes)

    def look(self, _: IO[bytes], path: str) -> None:
        """Answers with the list of the input that is at that path of the checkout, if none of its files has changed."""
        count_as_a_session()
        root = root_of(Path(os.environ["GPULADDER_CHECKOUT"]).resolve(), path)
        placed = Placed.at(self._queue.workspace, root)
        self._frame(listing=placed.listing if all(placed.are_untouched(root)) else "")

    def place(self, _: IO[bytes], force: bool) -> None:
        """In the machine's checkout."""
        checkout = Path(os.environ["GPULADDER_CHECKOUT"])
        code = files_of(checkout)
        for pin in self._order.pins:
            (place := Place(self._queue.workspace, checkout, pin)).check(code)
            place.fill(self._cache, code, owns_the_folder=False, force=force)

    def _take(self, data: IO[bytes], content: str, size: int, offset: int) -> bool:
        if size <= PACKED_UP_TO_BYTES:
            self._stay()
            if is_right := hashlib.sha256(whole := data.read(size)).hexdigest() == content:
                self._cache.packs.add(key_of(content), whole)
            return is_right
        file = ListedFile("", size, content)
        with draft_of(self._cache, file, check := Check(file), resume_at=offset) as draft:
            pieces, is_large = self._pieces(data, size - offset), size > RESUMES_ABOVE_BYTES
            has_spare = is_large and not offset and self._cache.has_room_twice(sum(it.size for it in self._order.pins))
            pieces = self._cache.spares.written_from(pieces, file) if has_spare else pieces
            draft.append(ahead(pieces) if is_large else pieces)
            if check.has_passed:
                self._cache.add(draft.path, file)
                if has_spare:
                    self._cache.spares.keep(file)
        return check.has_passed

    def _pieces(self, data: IO[bytes], size: int) -> Iterator[bytes]:
        while size:
            self._stay()
            size -= len(piece := data.read(min(size, _READ_BYTES)))
            yield piece

    def _stay(self) -> None:
        if (now := time.monotonic()) > self._stayed_at + _STAY_EVERY_SECONDS:
            self._stayed_at = now
            count_as_a_session()
            self._queue.linger_at_least(_STAY_SECONDS)
            for pin in self._order.pins:
                self._cache.hold(pin)
