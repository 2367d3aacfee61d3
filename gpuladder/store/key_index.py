"""Which runs were started for each key. It belongs to the whole store, so a teammate's runs are found too."""

import json
from collections.abc import Iterator

from gpuladder.core.job_keys import KeyEntry
from gpuladder.core.run_record import from_document, to_json
from gpuladder.store import layout
from gpuladder.store.objects import Store


class KeyIndex:
    """Entries are only added. Of two that are written with one number, one wins, and so a job runs once."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def keys(self) -> set[str]:
        return set(self._store.children(layout.KEYS))

    def count(self, key: str) -> int:
        names = self._store.children(f"{layout.KEYS}/{key}")
        return max((int(name.partition(".")[0]) for name in names), default=0)

    def newest_first(self, key: str, count: int) -> Iterator[KeyEntry]:
        for number in range(count, 0, -1):
            if written := self._store.get(layout.key_entry(key, number)):
                yield from_document(KeyEntry, json.loads(written))

    def add(self, key: str, count: int, entry: KeyEntry) -> bool:
        """Returns False if the key has more than `count` entries by now."""
        return self._store.create(layout.key_entry(key, count + 1), to_json(entry))
