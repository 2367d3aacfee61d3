"""From every lane's offers to the rungs of the ladder, in the order in which they are tried."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from gpuladder.core.gpus import gpus_text
from gpuladder.core.policy import Policy
from gpuladder.core.records import Rung
from gpuladder.core.requirements import Miss, misses
from gpuladder.core.tables import dollars

_OfferWithMisses = tuple[Rung, list[Miss]]


@dataclass(frozen=True)
class Ranking:
    # One that is not to be tried has the reason in `skip`.
    rungs: tuple[Rung, ...]
    # Set where the requirements leave nothing to try.
    why_empty: str | None = None


def rank(offers: Sequence[Rung], settings: Policy) -> Ranking:
    """`offers` come lane by lane, in the order of the lanes. That order also settles every tie.

    Offers with the same name are sizes of one rung. The cheapest size that meets the requirements is kept."""
    judged = [(offer, misses(offer, settings) if offer.gpu_type else []) for offer in offers]
    lanes = list(dict.fromkeys(offer.lane for offer in offers))
    rungs = [rung for lane in lanes for rung in _rungs_of([it for it in judged if it[0].lane == lane], settings)]

    def sort_key(rung: Rung) -> tuple[float, ...]:
        lane, sold_out = lanes.index(rung.lane), rung.stock == "none"
        if settings.order == "cheapest":
            return bool(rung.skip), sold_out, _price(rung), lane
        return (lane, bool(rung.skip), sold_out, _price(rung)) if settings.gpu else (lane, sold_out)

    is_empty = all(rung.skip for rung in rungs)
    return Ranking(tuple(sorted(rungs, key=sort_key)), _why_empty(judged, settings) if is_empty else None)


def _rungs_of(judged: list[_OfferWithMisses], settings: Policy) -> list[Rung]:
    """The rungs of one lane. Cards that `gpu` does not ask for are left out, since a lane may sell dozens."""
    sizes: dict[str, list[_OfferWithMisses]] = {}
    for offer, missed in judged:
        if not any(miss.setting == "gpu" for miss in missed):
            sizes.setdefault(offer.name, []).append((offer, missed))
    if not sizes:
        lane = judged[0][0].lane
        return [Rung(name=lane, lane=lane, skip=f"it has nothing for gpu: {settings.gpu}")]
    best = (min(same_name, key=_distance_from_requirements) for same_name in sizes.values())
    return [it.model_copy(update={"skip": it.skip or missed[0].reason}) if missed else it for it, missed in best]


def _why_empty(judged: list[_OfferWithMisses], settings: Policy) -> str | None:
    excluded = [(offer, missed) for offer, missed in judged if missed and not offer.skip]
    if not excluded:
        return None
    # `gpu` always excludes most of a catalog, so it is named as the cause only if no offer has the right card.
    suspects = [it for it in excluded if all(miss.setting != "gpu" for miss in it[1])] or excluded
    setting, count = Counter(miss.setting for _, missed in suspects for miss in missed).most_common(1)[0]
    value = settings.value_of(setting)
    value = f"{value:g}" if isinstance(value, float) else value
    offer, missed = min(suspects, key=_distance_from_requirements)
    return (
        f"No offer meets the requirements. `{setting}: {value}` excluded the most, {count} of {len(suspects)}. The "
        f"nearest is {offer.name}, {gpus_text(offer.gpu_count, offer.gpu_type)} at {dollars(offer.full_price)} "
        f"an hour: {'; '.join(miss.reason for miss in missed)}."
    )


def _distance_from_requirements(judged: _OfferWithMisses) -> tuple[float, ...]:
    offer, missed = judged
    return bool(offer.skip), len(missed), sum(miss.distance for miss in missed), _price(offer)


def _price(rung: Rung) -> float:
    return math.inf if rung.ranking_price is None else rung.ranking_price
