"""The runs whose results this computer has lately marked as in use in a store, so that `prune` keeps them.

The mark holds for a day, so `make` renews it at most once an hour."""

import json
import time
import zlib
from collections.abc import Collection
from contextlib import suppress

from gpuladder.local.files import state_path

_FRESH_SECONDS = 3600


class ReliedOn:
    def __init__(self, store_url: str) -> None:
        self._path = state_path("relied-on", f"{zlib.crc32(store_url.encode(errors='replace')):08x}.json")
        self._times: dict[str, float] = {}
        with suppress(OSError, ValueError):
            self._times = json.loads(self._path.read_bytes())

    def lacks_any(self, run_ids: Collection[str]) -> bool:
        return not all(self._is_fresh(self._times.get(it, 0)) for it in run_ids)

    def add(self, run_ids: Collection[str]) -> None:
        fresh = {run_id: at for run_id, at in dict(self._times).items() if self._is_fresh(at)}
        self._times = fresh | dict.fromkeys(run_ids, time.time())
        # A torn note is read as none.
        with suppress(OSError):
            self._path.write_text(json.dumps(self._times), "utf-8")

    @staticmethod
    def _is_fresh(at: float) -> bool:
        return 0 <= time.time() - at < _FRESH_SECONDS
