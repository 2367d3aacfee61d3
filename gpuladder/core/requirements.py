"""Compares one offer with what the settings require."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuladder.core.budget import LEAST_SECONDS, seconds_bought
from gpuladder.core.gpu_choice import GpuChoice
from gpuladder.core.gpus import Card, has_enough_memory, known_card
from gpuladder.core.policy import Policy
from gpuladder.core.records import Rung
from gpuladder.core.tables import dollars


@dataclass(frozen=True)
class Miss:
    """A requirement that an offer does not meet."""

    # The setting's key.
    setting: str
    reason: str
    # How far off the offer is, from 0 to 1.
    distance: float = 1


def misses(rung: Rung, settings: Policy) -> list[Miss]:
    extras = "its disk and checkpoint traffic" if rung.traffic_price else "its disk"
    too_expensive = price_miss(rung.full_price, settings, extras) or _unbounded_traffic(rung, settings)
    return [*hardware_misses(rung, settings), *filter(None, [too_expensive, _budget_miss(rung, settings)])]


def hardware_misses(rung: Rung, settings: Policy) -> Iterator[Miss]:
    """An unknown amount, such as an offer's number of CPUs, counts as too little."""
    card = known_card(rung.gpu_type)
    by_choice = [_gpu_miss(choice, card, rung) for choice in settings.gpu_choices]
    if by_choice and all(by_choice):
        yield min(filter(None, by_choice), key=lambda miss: miss.distance)
    if rung.gpu_count:
        if not has_enough_memory(rung.gpu_memory_gb, needed := settings.min_gpu_memory_gb):
            reason = f"{rung.gpu_type} cannot hold minGpuMemoryGb ({needed:g})"
            yield Miss("minGpuMemoryGb", reason, _relative_gap(rung.gpu_memory_gb, needed))
        yield from _below("minComputeCapability", settings.min_compute_capability, card.capability, "capability {}")
    yield from _below("cpus", settings.cpus, rung.cpus, "{} CPUs")
    yield from _below("memoryGb", settings.memory_gb, rung.memory_gb, "{} GB of memory")


def price_miss(price: float | None, settings: Policy, extras: str = "its disk") -> Miss | None:
    """`price` is for an hour, with the extras."""
    most = settings.max_price
    if most is None or (price is not None and round(price, 4) <= most):
        return None
    if price is None:
        return Miss("maxPrice", "its price is unknown, so it cannot be held to maxPrice")
    # To the cent, the two could read alike.
    shown = dollars(price) if dollars(price) != dollars(most) else f"${price:.4f}"
    return Miss(
        "maxPrice", f"{shown} an hour with {extras} is above maxPrice ({dollars(most)})", _relative_gap(price, most)
    )


def _budget_miss(rung: Rung, settings: Policy) -> Miss | None:
    if settings.max_cost is None:
        return None
    if (left := settings.max_cost - (rung.input_cost or 0)) <= 0:
        return Miss("maxCost", f"fetching the inputs would cost {dollars(rung.input_cost)}, which is all of maxCost")
    if rung.full_price == 0:
        return None
    if rung.full_price is None or rung.traffic_price_per_gib:
        what = "price" if rung.full_price is None else "traffic, with `checkpointMinutes` set,"
        return Miss("maxCost", f"its {what} is unknown, so it cannot be held to maxCost")
    if (seconds := seconds_bought(left, rung.full_price)) < LEAST_SECONDS:
        return Miss("maxCost", f"maxCost pays for only {seconds:.0f} s of it", _relative_gap(seconds, LEAST_SECONDS))
    return None


def _unbounded_traffic(rung: Rung, settings: Policy) -> Miss | None:
    if settings.max_price is None or not rung.traffic_price_per_gib:
        return None
    return Miss(
        "maxPrice",
        "with `checkpointMinutes` set, its traffic grows with the checkpoint and cannot be held to maxPrice; unset one "
        "of the two, or save to a bucket in the same cloud",
    )


def _gpu_miss(choice: GpuChoice, card: Card, rung: Rung) -> Miss | None:
    memory_gb, size = rung.gpu_memory_gb or card.memory_gb or 0, choice.least_memory_gb
    if choice.cards and card not in choice.cards:
        gap = min(_relative_gap(memory_gb, wanted.memory_gb) for wanted in choice.cards)
        return Miss(
            "gpu", f"{rung.gpu_type} is another card", (2 + gap + _relative_gap(rung.gpu_count, choice.count)) / 4
        )
    if memory_gb < size:
        gap = _relative_gap(memory_gb, size) + _relative_gap(rung.gpu_count, choice.count)
        return Miss("gpu", f"{rung.gpu_type} has less than {size:g} GB", gap / 2)
    if not choice.cards and (reason := _why_not_by_size(card, rung)):
        return Miss("gpu", f"{rung.gpu_type} {reason}, so it is taken only by name")
    if rung.gpu_count != choice.count:
        return Miss(
            "gpu", f"it has {rung.gpu_count} GPUs, not {choice.count}", _relative_gap(rung.gpu_count, choice.count) / 2
        )
    return None


def _why_not_by_size(card: Card, rung: Rung) -> str | None:
    if not card.has_bf16:
        return "has no bf16" if card.capability else "is not known to have bf16"
    if card.has_arm_host:
        return "has an Arm host"
    if rung.cuda and tuple(map(int, rung.cuda.split("."))) < card.least_cuda:
        return f"needs a newer CUDA than the image's {rung.cuda}"
    return None


def _below(setting: str, needed: float | None, has: float | None, amount: str) -> Iterator[Miss]:
    if needed is not None and has is None:
        yield Miss(setting, f"it is not known to have {amount.format(f'{needed:g}')} ({setting})")
    elif needed is not None and has is not None and has < needed:
        yield Miss(
            setting, f"it has {amount.format(f'{has:g}')}, less than {setting} ({needed:g})", _relative_gap(has, needed)
        )


def _relative_gap(one: float | None, other: float | None) -> float:
    one, other = one or 0, other or 0
    return abs(one - other) / max(one, other) if one != other else 0
