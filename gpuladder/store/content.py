"""Files in a store by their hash, so that the same bytes are kept and sent once."""

import hashlib
import threading
import time
from collections import defaultdict
from typing import IO

from gpuladder.store import layout
from gpuladder.store.errors import StoreError
from gpuladder.store.in_use import InUse, declare
from gpuladder.store.objects import Store

# To ask whether the store has a smaller file would take as long as to send it.
_SMALL_BYTES = 1 << 20


class ContentWriter:
    """Threads may share one."""

    def __init__(self, store: Store, run_id: str = "", *, declares_later: bool = False) -> None:
        """No prune deletes what it adds while that run is kept, or with no run for a day.

        With `declares_later`, that holds only after `declare_all`, which saves two requests for each file."""
        self._store, self._run_id, self._declares_later, self._began = store, run_id, declares_later, time.time()
        self._held, self._declared = set[str](), set[str]()
        # Cloud Storage takes one write a second to a name, and many outputs may be alike.
        self._writing = defaultdict[str, threading.Lock](threading.Lock)

    def add(self, file: IO[bytes], size: int, name: str) -> str:
        """Returns the SHA-256 of the file's first `size` bytes, once the store is shown to hold them."""
        data = file.read(size) if size <= _SMALL_BYTES else None
        sha256, etag = (hashlib.sha256(data).hexdigest(), "") if data is not None else self._store.digests(file, size)
        key = layout.content(sha256)
        with self._writing[sha256[:2]] if data is not None else self._writing[sha256]:
            if sha256 in self._held:
                return sha256
            if not self._declares_later:
                declare(self._store, InUse(files=[sha256]), for_run=self._run_id)
            if data is not None:
                self._store.put(key, data)
            elif not self._store.holds(key, etag, sha256) and self._store.put_file(key, file, size) != sha256:
                self._store.discard(key)
                raise StoreError(f"{name} changed while it was saved")
            self._held.add(sha256)
        return sha256

    def declare_all(self) -> set[str]:
        """Returns the hashes of the files that a prune may have deleted meanwhile. Add those again."""
        if not (new := sorted(self._held - self._declared)):
            return set()
        doubtful = declare(self._store, InUse(files=new), for_run=self._run_id, since=self._began)
        self._declared.update(new)
        self._held -= doubtful
        return doubtful
