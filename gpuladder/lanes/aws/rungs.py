"""The AWS rungs: in each region, spot and on-demand, for each type that the intent accepts or `gpu` may choose."""

from collections.abc import Iterator

from gpuladder.core.gpus import A100_40, Gpus, known_card
from gpuladder.core.intents import general_gpus
from gpuladder.core.policy import Policy
from gpuladder.core.records import Rung
from gpuladder.lanes.aws.prices import BUILT_IN, PUBLIC_ADDRESS_PRICE, AwsCatalog
from gpuladder.lanes.aws.settings import AwsSettings, site_key
from gpuladder.lanes.aws.shapes import SHAPES, Shape, shapes_with
from gpuladder.lanes.spec import LaneSpec

# The Deep Learning Base AMI's driver runs this CUDA, if not a newer one.
_CUDA = "12.8"


def gpus_for(settings: Policy) -> tuple[Gpus, ...]:
    """The first of the intent's choices that AWS sells. It has the A100 only in eights, so one becomes an H100."""
    intent = settings.all_intents[settings.intent]
    sized, general = intent.sized_gpus, general_gpus(settings.intent, settings.all_intents, settings.translations)
    smaller = Gpus(A100_40, sized.count) if sized and intent.allow_a100_40 else None
    choices = [Gpus(known_card(it.card.name), it.count) for it in settings.with_overrides(sized, smaller, general)]
    sold = {shape.gpus for shape in SHAPES.values()}
    return tuple(choices if settings.gpu else ([it for it in choices if it in sold] or choices)[:1])


def shapes_for(settings: Policy) -> list[Shape]:
    """Every size with the right GPUs. The ranking keeps the cheapest that meets the requirements."""
    if settings.gpu:
        return shapes_with(gpus=not settings.wants_no_gpu)
    wanted = gpus_for(settings)
    return [shape for shape in SHAPES.values() if shape.gpus in wanted]


def built_in_rungs(spec: LaneSpec, settings: Policy) -> Iterator[Rung]:
    if shapes_for(settings):
        for region in AwsSettings.of(settings).regions:
            yield from rungs_in(spec, region, settings, BUILT_IN)
    elif wanted := gpus_for(settings):
        yield spec.skipped(f"AWS sells no machine with {wanted[0]}")
    else:
        yield spec.skipped(f"intent {settings.intent} has no AWS machine")


def rungs_in(spec: LaneSpec, region: str, settings: Policy, catalog: AwsCatalog) -> Iterator[Rung]:
    for spot in (True, False):
        for shape in shapes_for(settings):
            if not spot or settings.allows_spot(shape.gpus.count):
                yield _rung(spec, region, shape, spot, AwsSettings.of(settings), catalog, settings.nodes)


def shape_of(rung: Rung) -> Shape:
    return SHAPES[rung.options["instanceType"]]


def is_spot(rung: Rung) -> bool:
    return rung.options["market"] == "spot"


def price_in(rung: Rung, zone: str) -> float:
    """A spot rung has the highest of its zones' prices, and keeps the others among its options."""
    return float(rung.options.get(f"priceIn {zone}", rung.price or 0))


def quota_shortfall(region: str, shape: Shape, spot: bool, quotas: dict[str, float], nodes: int) -> str | None:
    quota, cpus = shape.quota(spot), shape.cpus * nodes
    if (most := quotas.get(quota.code, cpus)) >= cpus:
        return None
    asked = f"{shape.instance_type} has" if nodes == 1 else f"{nodes} x {shape.instance_type} have"
    return f"{quota} is {most:g} vCPUs in {region}, and {asked} {cpus}"


def _rung(
    spec: LaneSpec, region: str, shape: Shape, spot: bool, aws: AwsSettings, catalog: AwsCatalog, nodes: int
) -> Rung:
    market, zones = "spot" if spot else "ondemand", _zones(region, shape, aws, catalog)
    prices = {zone: round(catalog.price(shape, zone, spot), 4) for zone in zones or ("",)}
    highest, cheapest_first = max(prices.values()), tuple(sorted(prices, key=prices.__getitem__))
    is_listed = shape.instance_type in (catalog.spot if spot else catalog.on_demand)
    unsold = f"AWS sells no {shape.instance_type} in {'`awsZones` of ' if aws.aws_zones else ''}{region}"
    note = "" if is_listed else ", at no more than its on-demand price" if spot else ", at its built-in price"
    return spec.rung(
        f"aws_{market}_{shape.gpus.card.rung}_{region}",
        site_key(region),
        shape.gpus,
        zones=cheapest_first,
        cpus=shape.cpus,
        memory_gb=shape.memory_gb,
        cuda=_CUDA if shape.gpus.count and not aws.aws_image else None,
        price=highest,
        disk_price=round(catalog.disk_price(aws.aws_disk_gb) + PUBLIC_ADDRESS_PRICE, 4),
        priced_at=(catalog if is_listed else BUILT_IN).priced_at,
        detail=f"{shape.instance_type} in {', '.join(cheapest_first) or region}{note}",
        skip=quota_shortfall(region, shape, spot, catalog.quotas, nodes) if zones else unsold,
        options={"instanceType": shape.instance_type, "market": market, "region": region}
        | {f"priceIn {zone}": str(price) for zone, price in prices.items() if price != highest},
    )


def _zones(region: str, shape: Shape, aws: AwsSettings, catalog: AwsCatalog) -> list[str]:
    named = [zone for zone in dict.fromkeys(aws.aws_zones or ()) if zone[:-1] == region]
    if catalog.zones is None:
        return named or [region + letter for letter in "abc"]
    sold = catalog.zones.get(shape.instance_type, ())
    return [zone for zone in named or sold if zone in sold]
