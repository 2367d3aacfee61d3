"""What is on offer: the searches, from this computer's cache while that is fresh, less what is to be passed over."""

import hashlib
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from gpuladder.core.caller import Caller
from gpuladder.core.errors import GpuladderError, TryElsewhereError
from gpuladder.core.policy import Policy
from gpuladder.core.records import Offers, Rung
from gpuladder.core.requirements import hardware_misses
from gpuladder.lanes.catalogs import Catalog, Fetched, fetch_catalog
from gpuladder.lanes.traffic import with_traffic
from gpuladder.lanes.vast.api import Api, SearchQuotaError
from gpuladder.lanes.vast.pacing import in_real_time
from gpuladder.lanes.vast.passed_over import Notes
from gpuladder.lanes.vast.replies import Offer
from gpuladder.lanes.vast.rungs import (
    ESTIMATED_AT,
    built_in_rungs,
    dearer_than_shown,
    no_offer,
    offered,
    rungs_of,
    search_of,
)
from gpuladder.lanes.vast.spec import SPEC
from gpuladder.lanes.vast.wanted import MOST_ROWS, Search, query_for, searches_for
from gpuladder.local.files import locked

FRESH_SECONDS = 120
# How old a search may be at a create. Machines that start together then need four a minute, of the ten allowed.
RENTING_SECONDS = 15


class Found(Catalog):
    # 0 where no search has answered.
    asked_at: float = 0
    offers: tuple[Offer, ...] = ()

    @property
    def is_cut(self) -> bool:
        return len(self.offers) >= MOST_ROWS


class Market:
    def __init__(self, api: Api, pace: float, caller: Caller) -> None:
        self._api, self._pace, self._caller = api, pace, caller
        self._bad_hosts, self._taken = Notes("bad-hosts", api.url), Notes("taken", api.url)

    def offers(self, settings: Policy, refresh: bool) -> Offers | None:
        if not (searches := searches_for(settings)):
            return None
        with ThreadPoolExecutor(len(searches)) as pool:
            fetch = partial(self._fetch, fresh_for=0 if refresh else FRESH_SECONDS)
            answers = pool.map(fetch, [query_for(search, settings) for search in searches])
            fetched = {search: it for search, (it, _) in zip(searches, answers, strict=True)}
        oldest = min(fetched.values(), key=lambda it: (not it.is_fallback, it.catalog.asked_at))
        if not oldest.catalog.asked_at:
            return oldest.offers(built_in_rungs(SPEC, settings))
        found = {search: self._on_offer(search, it.catalog, settings) for search, it in fetched.items()}
        cut = [search for search, it in fetched.items() if it.catalog.is_cut]
        return oldest.offers(rungs_of(SPEC, found, cut, settings))

    def choose(self, rung: Rung, settings: Policy, image_cuda: str) -> Rung:
        """The rung's own offer as it stands now, or else the best that is no dearer in any way."""
        search = search_of(rung)
        for fresh_for in (RENTING_SECONDS * self._pace, 0):
            fetched, error = self._fetch(query_for(search, settings), fresh_for)
            cards = {it.gpu_type for it in self._on_offer(search, fetched.catalog, settings)}
            if fetched.catalog.is_cut and rung.gpu_type not in cards:
                fetched, error = self._fetch(query_for(search, settings, rung.gpu_type), fresh_for)
            # An old search will do where no new one is allowed, since the instance's own price is checked as well.
            if error and not isinstance(error, SearchQuotaError):
                raise error
            fitting = [
                it for it in self._on_offer(search, fetched.catalog, settings) if _is_as_good(it, rung, settings)
            ]
            usable = [it for it in fitting if float(it.options["hostCuda"]) >= float(image_cuda or 0)]
            taken = self._taken.times(time.time())
            if left := [it for it in usable if taken.get(int(it.options["offer"]), 0) < fetched.catalog.asked_at]:
                return next((it for it in left if it.options["offer"] == rung.options.get("offer")), left[0])
            # Only a newer search can tell whether the hosts of offers that were taken since have more GPUs.
            if error or not usable:
                break
        if error and not fetched.catalog.asked_at:
            raise TryElsewhereError("search-quota", str(error), rules_out=lambda other, _: other.lane == rung.lane)
        reason = f"its host cannot run CUDA {image_cuda}" if fitting and not usable else no_offer(rung, settings)
        raise TryElsewhereError("no-capacity", f"{reason}. {error}" if error else reason)

    def is_open_to_bid(self, offer_id: int, bid: float) -> bool:
        """Whether that bid would get the offer's GPUs now. With no search left to tell, it is taken to."""
        query = {"id": {"eq": offer_id}, "rentable": {"eq": True}, "type": "bid", "limit": 1}
        fetched, error = self._fetch(query, RENTING_SECONDS * self._pace)
        if isinstance(error, SearchQuotaError):
            return True
        if error:
            raise error
        return any(offer.min_bid <= bid for offer in fetched.catalog.offers)

    def note_taken(self, offer_id: int) -> None:
        self._taken.add(offer_id, time.time())

    def note_bad_host(self, host_id: int) -> None:
        self._bad_hosts.add(host_id, self._caller.clock.now())

    def _on_offer(self, search: Search, found: Found, settings: Policy) -> list[Rung]:
        """The cheapest comes first, by the whole price."""
        bad_hosts = self._bad_hosts.times(self._caller.clock.now())
        left = [offer for offer in found.offers if offer.machine_id not in bad_hosts]
        rungs = offered(SPEC, left, search, settings, found.priced_at)
        return sorted(rungs, key=lambda rung: with_traffic(rung, settings).ranking_price or 0)

    def _fetch(self, query: dict[str, Any], fresh_for: float) -> tuple[Fetched[Found], GpuladderError | None]:
        """Commands that want the same search take turns, so that one call serves them all."""
        errors = []

        def ask() -> Found:
            asked_at = time.time()
            try:
                return Found(priced_at=int(asked_at), asked_at=asked_at, offers=tuple(self._api.search(query)))
            except GpuladderError as error:
                errors.append(error)
                raise

        key = self._api.url, self._api.key_digest, query
        lock = f"vast-search-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
        with locked(lock, "another command's search", in_real_time(self._caller)):
            fetched = fetch_catalog("Vast.ai", key, ask, Found(priced_at=ESTIMATED_AT), time.time(), fresh_for)
        return fetched, next(iter(errors), None)


def _is_as_good(offer: Rung, shown: Rung, settings: Policy) -> bool:
    dearer = dearer_than_shown(shown, offer.price_with_disk or 0, offer.price_per_gib_in, offer.price_per_gib_out)
    return offer.gpu_type == shown.gpu_type and not dearer and not any(hardware_misses(offer, settings))
