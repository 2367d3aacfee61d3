"""The Vast.ai rungs. Each of the cheapest offers is one, since every host has prices of its own."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from gpuladder.core.gpus import Gpus
from gpuladder.core.policy import Policy
from gpuladder.core.records import Rung
from gpuladder.lanes.spec import LaneSpec
from gpuladder.lanes.vast.cards import SOLD, card_of, estimate_of, names_of
from gpuladder.lanes.vast.replies import Offer, printable
from gpuladder.lanes.vast.settings import VastSettings
from gpuladder.lanes.vast.wanted import MOST_ROWS, Search, filters_text, searches_for, wanted_gpus

ESTIMATED_AT = int(datetime(2026, 12, 1, tzinfo=UTC).timestamp())
# The most offers of one search that become rungs. It is enough for a sweep's machines to start together, with a few
# offers taken by others.
MOST_RUNGS = 20
_LEAST_BID = 0.001
# An estimate, at $0.30 for a GB-month.
_DOLLARS_PER_GB_HOUR = 0.3 / 720
# Vast.ai rounds prices, and a disk's size upwards.
_ROUNDING, _DISK_ROUNDING = 0.0002, 1.02


def built_in_rungs(spec: LaneSpec, settings: Policy) -> Iterator[Rung]:
    if settings.wants_no_gpu:
        yield spec.skipped("Vast.ai rents no machine without a GPU")
    elif not searches_for(settings):
        yield spec.skipped(f"it has nothing for gpu: {settings.gpu}")
    for search in searches_for(settings):
        yield from (
            _estimated(spec, gpus, search, settings) for gpus in wanted_gpus(settings) if gpus.count == search.gpu_count
        )


def rungs_of(
    spec: LaneSpec, found: Mapping[Search, Sequence[Rung]], cut: Collection[Search], settings: Policy
) -> Iterator[Rung]:
    """`found` has each search's offers, best first. A card with none still has a rung, to adopt a machine by.

    `cut` are the searches that had more rows than Vast.ai returns."""
    for search, offers in found.items():
        if search.is_bid:
            offers = _cheaper_than_on_demand(offers, found[Search(search.gpu_count, False)])
        wanted = [gpus for gpus in wanted_gpus(settings) if gpus.count == search.gpu_count]
        by_card = [[it for it in offers if it.gpu_type == gpus.card.name] for gpus in wanted]
        # The ranking may know of large inputs, for which the host with the cheapest traffic is the cheapest.
        kept = [*offers[:MOST_RUNGS], *(it for same in by_card if same for it in (same[0], _cheapest_traffic(same)))]
        for gpus, same in zip(wanted, by_card, strict=True):
            for place, offer in enumerate((it for it in same if it in kept), 1):
                yield offer.model_copy(update={"name": offer.name + f"_{place}" * (place > 1)})
            if not (same or search.is_bid):
                unknown = {"detail": f"not among the {MOST_ROWS} cheapest offers, so the price is an estimate"}
                sold_out = {"stock": "none", "detail": "no offer passes the filters"}
                yield _estimated(spec, gpus, search, settings).model_copy(update=unknown if search in cut else sold_out)


def offered(
    spec: LaneSpec, offers: Iterable[Offer], search: Search, settings: Policy, priced_at: int
) -> Iterator[Rung]:
    """A rung for each offer of a card that is wanted."""
    wanted, factor = wanted_gpus(settings), VastSettings.of(settings).vast_bid_factor
    for offer in offers:
        card = card_of(offer.gpu_name, offer.gpu_ram)
        for gpus in wanted:
            is_it = card == gpus.card if gpus.card in SOLD else offer.gpu_name in names_of(gpus.card)
            if is_it and gpus.count == offer.num_gpus:
                bid = max(_LEAST_BID, math.ceil((offer.min_bid or offer.dph_base) * factor * 1e4) / 1e4)
                place = printable(offer.geolocation).strip(", ") or "an unknown place"
                host = f"host {offer.machine_id}, {place}, {offer.reliability:.1%} reliable"
                yield _rung(
                    spec,
                    Gpus(replace(gpus.card, memory_gb=card.memory_gb), gpus.count),
                    search,
                    {"offer": str(offer.id), "host": str(offer.machine_id), "hostCuda": str(offer.cuda_max_good)},
                    price=bid if search.is_bid else round(offer.dph_base, 4),
                    disk_price=offer.disk_price,
                    price_per_gib_in=offer.price_per_gib_in,
                    price_per_gib_out=offer.price_per_gib_out,
                    bandwidth_mbps=offer.inet_down or None,
                    cpus=int(offer.cpu_cores_effective) or None,
                    memory_gb=offer.memory_gb or None,
                    priced_at=priced_at,
                    stock="low",
                    detail="a bid on " * search.is_bid + host,
                )


def search_of(rung: Rung) -> Search:
    return Search(rung.gpu_count, "bid" in rung.options)


def dearer_than_shown(shown: Rung, hourly: float, per_gib_in: float | None, per_gib_out: float | None) -> str | None:
    """What costs more than the rung showed, if anything does. `hourly` includes the disk."""
    if shown.price is not None and hourly > shown.price + shown.disk_price * _DISK_ROUNDING + _ROUNDING:
        return f"${hourly:.4f} an hour, not ${shown.price_with_disk:.4f}"
    for price, most in ((per_gib_in, shown.price_per_gib_in), (per_gib_out, shown.price_per_gib_out)):
        if most is not None and (price or 0) > most + _ROUNDING / 10:
            return f"${price:.4f} for a GiB of traffic, not ${most:.4f}"
    return None


def no_offer(rung: Rung, settings: Policy) -> str:
    if "offer" in rung.options:
        return f"host {rung.options['host']} no longer offers it at that price"
    limit = f" for at most ${rung.price_with_disk:.2f} an hour" if rung.price else " under that name"
    return f"no host offers it{limit} ({filters_text(settings)})"


def _estimated(spec: LaneSpec, gpus: Gpus, search: Search, settings: Policy) -> Rung:
    each = estimate_of(gpus.card)
    return _rung(
        spec,
        gpus,
        search,
        {},
        price=each and round(each * gpus.count, 2),
        disk_price=round(VastSettings.of(settings).vast_disk_gb * _DOLLARS_PER_GB_HOUR, 4),
        cpus=settings.cpus,
        memory_gb=settings.memory_gb,
        priced_at=ESTIMATED_AT,
        detail=f"{'a bid on ' * search.is_bid}the cheapest host up to this price",
    )


def _rung(spec: LaneSpec, gpus: Gpus, search: Search, options: dict[str, str], **fields: Any) -> Rung:
    slug = gpus.card.rung or re.sub(r"[^a-z0-9]+", "_", gpus.card.name.lower())[:24]
    name = f"{spec.name}_{'bid_' * search.is_bid}{slug}" + f"_x{gpus.count}" * (gpus.count > 1)
    return spec.rung(name, spec.name, gpus, options=options | ({"bid": "yes"} if search.is_bid else {}), **fields)


def _cheapest_traffic(offers: Sequence[Rung]) -> Rung:
    return min(offers, key=lambda offer: offer.price_per_gib_in or 0)


def _cheaper_than_on_demand(bids: Sequence[Rung], on_demand: Sequence[Rung]) -> list[Rung]:
    """A bid that costs as much as renting the same host outright only adds the risk."""
    outright = {(it.options["host"], it.gpu_type): it.price or 0 for it in reversed(on_demand)}
    return [bid for bid in bids if (bid.price or 0) < outright.get((bid.options["host"], bid.gpu_type), math.inf)]
