"""The content that some runs and declarations stand for, by its hashes."""

import hashlib
from collections.abc import Iterable, Sequence

from gpuladder.core.pinned_inputs import files_in
from gpuladder.runs.prune.contents import AT_ONCE, StoreContents
from gpuladder.store import layout
from gpuladder.store.in_use import InUse
from gpuladder.store.opening import store_errors_as_ours
from gpuladder.store.workers import for_each


class Needs:
    """A hash counts in every store, since a run in one may have an input from another."""

    def __init__(self, stores: Sequence[StoreContents], *, must_be_whole: bool = True) -> None:
        """With `must_be_whole`, a damaged list raises."""
        self._stores, self._must_be_whole = stores, must_be_whole
        self.hashes = set[str]()
        # The lists whose files are among the hashes.
        self.listings = set[str]()

    def add(self, uses: Iterable[InUse]) -> None:
        """A list that no store has is of no use to anybody, and so stands for nothing more."""
        listings = set[str]()
        for used in uses:
            self.hashes.update(used.files, used.listings)
            listings.update(used.listings)
        with store_errors_as_ours():
            for_each(listings - self.listings, self._add_listing, AT_ONCE // 4)

    def _add_listing(self, sha256: str) -> None:
        damaged = None
        for it in self._stores:
            if (written := it.store.get(layout.content(sha256))) is None:
                continue
            if hashlib.sha256(written).hexdigest() == sha256:
                self.hashes.update([file.id for file in files_in(written.splitlines())])
                self.listings.add(sha256)
                return
            damaged = it.damaged(layout.content(sha256))
        if damaged and self._must_be_whole:
            raise damaged
