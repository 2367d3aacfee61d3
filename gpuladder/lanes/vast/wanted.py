"""Turns the settings into the cards that will do, and the searches that find them."""

from typing import Any, NamedTuple

from gpuladder.core.gpus import A100_40, Card, Gpus, has_enough_memory, known_card
from gpuladder.core.intents import general_gpus
from gpuladder.core.policy import DAY, Policy
from gpuladder.lanes.vast.cards import LEAST_MB_PER_GB, SOLD, names_of
from gpuladder.lanes.vast.settings import VastSettings

# Vast.ai returns no more offers for one search, and has no second page.
MOST_ROWS = 64


class Search(NamedTuple):
    gpu_count: int
    is_bid: bool


def gpus_of_intent(settings: Policy) -> tuple[Gpus, ...]:
    intent = settings.all_intents[settings.intent]
    sized = intent.sized_gpus
    smaller = Gpus(A100_40, sized.count) if sized and intent.allow_a100_40 else None
    general = general_gpus(settings.intent, settings.all_intents, settings.translations)
    choices = settings.with_overrides(sized, smaller, general)
    # A `gpuType` such as 4090 is no name of Vast.ai's, but names a card.
    return tuple(Gpus(known_card(it.card.name.replace("_", " ")), it.count) for it in choices)


def wanted_gpus(settings: Policy) -> list[Gpus]:
    """For an intent, the best comes first."""
    if not settings.gpu:
        return list(gpus_of_intent(settings))
    found = (
        Gpus(card, choice.count)
        for choice in settings.gpu_choices
        for card in SOLD
        if choice.count
        and (
            card in choice.cards if choice.cards else card.has_bf16 and (card.memory_gb or 0) >= choice.least_memory_gb
        )
    )
    return list(dict.fromkeys(found))


def searches_for(settings: Policy) -> list[Search]:
    counts = dict.fromkeys(gpus.count for gpus in wanted_gpus(settings))
    bids = [Search(count, True) for count in counts if settings.allows_spot(count)]
    return [*bids, *(Search(count, False) for count in counts)]


def query_for(search: Search, settings: Policy, only: str = "") -> dict[str, Any]:
    """Vast.ai applies every requirement that it can, so that offers which miss one do not use up the rows.

    `only` is the name of one of the cards."""
    vast = VastSettings.of(settings)
    cards = [
        gpus.card for gpus in wanted_gpus(settings) if gpus.count == search.gpu_count and only in ("", gpus.card.name)
    ]
    cards = [card for card in cards if _is_enough(card, settings)] or cards
    equal = {"num_gpus": search.gpu_count, "rentable": True, "rented": False, "external": False, "cpu_arch": "amd64"}
    equal |= {"verified": True} if vast.vast_verified_only else {}
    equal |= {"datacenter": True} if vast.vast_data_centers_only else {}
    least = {
        "gpu_ram": min(card.memory_gb or 0 for card in cards) * LEAST_MB_PER_GB,
        "reliability": vast.vast_min_reliability,
        "cuda_max_good": vast.vast_min_cuda,
        "inet_down": vast.vast_min_download_mbps,
        "inet_up": vast.vast_min_upload_mbps,
        "direct_port_count": 1,
        "disk_space": vast.vast_disk_gb,
        "duration": round(settings.ceiling_days * DAY),
        "cpu_cores_effective": settings.cpus,
        "cpu_ram": (settings.memory_gb or 0) * 1000,
    }
    among = {"gpu_name": sorted({name for card in cards for name in names_of(card)})}
    among["geolocation"] = list(vast.vast_countries)
    return {
        **{field: {"eq": value} for field, value in equal.items()},
        **{field: {"gte": value} for field, value in least.items() if value},
        **{field: {"in": values} for field, values in among.items() if values},
        "type": "bid" if search.is_bid else "on-demand",
        "order": [["dph_total", "asc"]],
        "limit": MOST_ROWS,
        "allocated_storage": vast.vast_disk_gb,
    }


def filters_text(settings: Policy) -> str:
    vast = VastSettings.of(settings)
    parts = [
        "verified" * vast.vast_verified_only,
        "in a data centre" * vast.vast_data_centers_only,
        f"in {' or '.join(vast.vast_countries)}" * bool(vast.vast_countries),
        f"reliability {vast.vast_min_reliability:g}",
        f"CUDA {vast.vast_min_cuda:.1f}",
        f"{vast.vast_min_download_mbps:g}/{vast.vast_min_upload_mbps:g} Mb/s",
        f"{vast.vast_disk_gb} GB of disk",
        f"on offer for {settings.ceiling_days:g} days",
    ]
    return ", ".join(filter(None, parts))


def _is_enough(card: Card, settings: Policy) -> bool:
    is_new_enough = (card.capability or 0) >= (settings.min_compute_capability or 0)
    return is_new_enough and has_enough_memory(card.memory_gb, settings.min_gpu_memory_gb)
