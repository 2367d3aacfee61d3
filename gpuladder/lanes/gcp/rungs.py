"""The GCP rungs: spot, flex-start and on-demand, for each machine type that the intent accepts or `gpu` may choose."""

import re
from collections.abc import Iterator

from gpuladder.core.gpus import Gpus
from gpuladder.core.policy import DAY, Policy
from gpuladder.core.records import Rung
from gpuladder.lanes.gcp.prices import BUILT_IN, GcpCatalog
from gpuladder.lanes.gcp.settings import GCP_MAX_DAYS, GcpSettings, shape_of_intent
from gpuladder.lanes.gcp.shapes import (
    ACCELERATORS,
    ALL_SHAPES,
    DEFAULT_REGION,
    DEFAULT_ZONES,
    SHAPES,
    Shape,
    region_of,
    shape_for,
)
from gpuladder.lanes.spec import LaneSpec

MODELS = {"spot": "SPOT", "flexstart": "FLEX_START", "ondemand": "STANDARD"}
FLEX_MAX_DAYS = 7
FLEX_MIN_SECONDS = 600
# The newest CUDA that each branch of NVIDIA's driver runs.
_CUDA_OF_DRIVER = {580: "13.0", 575: "12.9", 570: "12.8", 550: "12.4", 0: "12.2"}


def rungs_for(spec: LaneSpec, settings: Policy, catalog: GcpCatalog = BUILT_IN) -> Iterator[Rung]:
    if settings.gpu:
        for shape in ALL_SHAPES.values():
            if (shape.count == 0) == settings.wants_no_gpu:
                sold = {
                    "spot": settings.allows_spot(shape.count),
                    "flexstart": shape.count,
                    "ondemand": shape.on_demand,
                }
                for model in filter(sold.get, MODELS):
                    yield from _rungs(spec, settings, catalog, model, shape)
        return
    choices = spec.gpus(settings)
    usual = shape_of_intent(settings)
    if not choices:
        yield spec.skipped(f"intent {settings.intent} has no GCP machine")
        return
    shapes = [
        usual if usual and Gpus(usual.card, usual.count) == gpus else shape_for(gpus.card, gpus.count)
        for gpus in choices
    ]
    if (first := shapes[0]) is None:
        yield spec.skipped(f"GCP sells no machine with {choices[0]}")
        return
    spot = settings.allows_spot(first.count)
    for model, candidates in (("spot", shapes if spot else []), ("flexstart", [first]), ("ondemand", shapes)):
        for shape in filter(None, candidates):
            if model != "ondemand" or shape.on_demand:
                for size in _sizes(shape, settings):
                    yield from _rungs(spec, settings, catalog, model, size)


def price_in(rung: Rung, zone: str) -> float | None:
    """A rung over several regions has the highest of their prices, and keeps the others among its options."""
    price = rung.options.get(f"priceIn {region_of(zone)}")
    return rung.price if price is None else float(price)


def _sizes(shape: Shape, settings: Policy) -> list[Shape]:
    """The shape, and where `cpus` or `memoryGb` may need them, the larger ones with the same GPUs."""
    if not (settings.cpus or settings.memory_gb):
        return [shape]
    return [it for it in SHAPES.values() if (it.card, it.count) == (shape.card, shape.count) and it.cpus >= shape.cpus]


def _rungs(spec: LaneSpec, settings: Policy, catalog: GcpCatalog, model: str, shape: Shape) -> Iterator[Rung]:
    """One for all zones. Where the price decides, one for each region."""
    gcp = GcpSettings.of(settings)
    name, (zones, unsold) = f"{model}_{shape.card.rung}", _zones(settings, catalog, shape)
    regions = list(dict.fromkeys(map(region_of, zones)))
    apart = settings.chooses_by_price and len(regions) > 1
    for group in [[region] for region in regions] if apart else [regions]:
        listed = {region: catalog.price(shape, MODELS[model], region) for region in group}
        prices = {region: _rounded(price or shape.price(MODELS[model])) for region, price in listed.items()}
        here = tuple(zone for zone in zones if region_of(zone) in group)
        has_gap = catalog.parts and not all(listed.values())
        yield spec.rung(
            f"{name}_{group[0]}" if apart else name,
            f"gcp:{gcp.gcp_project}",
            Gpus(shape.card, shape.count),
            zones=here,
            cpus=shape.cpus,
            memory_gb=shape.memory_gb,
            cuda=_cuda_of(gcp.gcp_image),
            price=max(prices.values()),
            disk_price=round(max(catalog.disk_price(shape, gcp.gcp_disk_gb, region) for region in group), 4),
            priced_at=(BUILT_IN if has_gap else catalog).priced_at,
            detail=f"{shape.machine_type} in {', '.join(here)}" + (", at its built-in price" if has_gap else ""),
            metered=True,
            skip=unsold or _unfit_run_time(model, settings.ceiling_days),
            options={"machineType": shape.machine_type, "model": MODELS[model]}
            | {f"priceIn {region}": str(price) for region, price in prices.items() if price != max(prices.values())},
        )


def _zones(settings: Policy, catalog: GcpCatalog, shape: Shape) -> tuple[tuple[str, ...], str | None]:
    """The zones to try, and a reason if the list of accelerators has the card in none of them."""
    given = tuple(dict.fromkeys(GcpSettings.of(settings).gcp_zones or ()))
    usual = given or DEFAULT_ZONES[shape.card]
    # For an intent, zones that a user names are tried as given.
    if catalog.zones is None or not shape.count or (given and not settings.gpu):
        return usual, None
    sold = catalog.zones.get(ACCELERATORS[shape.card], ())
    here = [zone for zone in sold if region_of(zone) == DEFAULT_REGION and not re.search(r"-ai\d", zone)]
    if zones := tuple([zone for zone in given if zone in sold] if given else here):
        return zones, None
    elsewhere = f"; `gcpZones` could name {', '.join(sold[:4])}" if sold else ""
    return usual, f"GCP lists no {shape.card.name} in {'gcpZones' if given else DEFAULT_REGION}{elsewhere}"


def _rounded(price: float) -> float:
    """To the cent, unless that would be a large part of it."""
    return round(price, 2 if price >= 0.25 else 4)


def _cuda_of(image: str) -> str | None:
    driver = re.search(r"nvidia-([0-9]{3})\b", image)
    return next(cuda for least, cuda in _CUDA_OF_DRIVER.items() if int(driver[1]) >= least) if driver else None


def _unfit_run_time(model: str, days: float) -> str | None:
    limit = FLEX_MAX_DAYS if model == "flexstart" else GCP_MAX_DAYS
    if days > limit:
        return f"runs at most {limit} days, and maxTtlDays is {days:g}"
    if model == "flexstart" and round(days * DAY) < FLEX_MIN_SECONDS:
        return f"runs at least {FLEX_MIN_SECONDS} s, and maxTtlDays is {days * DAY:.0f} s"
    return None
