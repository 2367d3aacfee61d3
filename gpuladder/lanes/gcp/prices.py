"""GCP's prices. No SKU names a machine type, so a VM's price is the sum of its parts."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

from gpuladder.core.gpus import A100, A100_40, B200, H100, H200, L4, RTX_PRO_6000
from gpuladder.core.records import Record
from gpuladder.lanes.catalogs import Catalog
from gpuladder.lanes.gcp.shapes import ACCELERATORS, ALL_SHAPES, DISK_DOLLARS_PER_GB_HOUR, Shape

_HOURS_A_MONTH = 730
_FAMILIES = "|".join(sorted({shape.family for shape in ALL_SHAPES.values()}))
# A description is a model's prefix, the part, and then where and to what it is attached.
_FOR_FLEX_START = "dws defined duration"
_PREFIX = rf"(?:spot preemptible |{_FOR_FLEX_START} )?"
_SUFFIX = rf"(?: attached to (?:spot preemptible|{_FOR_FLEX_START}) vms)?(?: (?:running )?in .+)?"
_PARTS = {
    re.compile(_PREFIX + words + _SUFFIX): part
    for words, part in {
        rf"({_FAMILIES}) (?:instance )?(core|ram)": r"\1 \2",
        "nvidia l4 gpu": ACCELERATORS[L4],
        "nvidia tesla a100 gpu": ACCELERATORS[A100_40],
        "nvidia tesla a100 80gb gpu": ACCELERATORS[A100],
        "nvidia h100 80gb gpu": ACCELERATORS[H100],
        "(?:nvidia )?h200 141gb gpu": ACCELERATORS[H200],
        r"a4 nvidia b200 \(1 gpu slice\)": ACCELERATORS[B200],
        "(?:nvidia )?rtx 6000 96gb(?: gpu)?": ACCELERATORS[RTX_PRO_6000],
        "ssd backed local storage": "ssd",
        "balanced pd capacity": "pd-balanced",
        "hyperdisk balanced capacity": "hyperdisk-balanced",
    }.items()
}
_MONTHLY = ("ssd", "pd-balanced", "hyperdisk-balanced")


class _Money(Record):
    units: int = 0
    nanos: int = 0


class _Rate(Record):
    unit_price: _Money


class _Expression(Record):
    tiered_rates: list[_Rate] = []


class _Pricing(Record):
    pricing_expression: _Expression


class _Category(Record):
    usage_type: str = ""


class Sku(Record):
    description: str
    category: _Category
    service_regions: list[str] = []
    pricing_info: list[_Pricing] = []


class GcpCatalog(Catalog):
    # Dollars an hour for one of a part, by "REGION MODEL PART".
    parts: dict[str, float] = {}
    # By accelerator. None where the list could not be read.
    zones: dict[str, tuple[str, ...]] | None = None

    def price(self, shape: Shape, model: str, region: str) -> float | None:
        """Where flex-start has no SKUs of its own, the price on demand bounds it. None if a part has no price."""
        amounts: dict[str, float] = {ACCELERATORS[shape.card]: shape.count} if shape.count else {}
        # A B200 is priced whole.
        if shape.card != B200:
            amounts |= {f"{shape.family} core": shape.cpus, f"{shape.family} ram": shape.memory_gb, "ssd": shape.ssd_gb}
        total = 0.0
        for part, amount in amounts.items():
            each = self.parts.get(f"{region} {model} {part}")
            if each is None and model == "FLEX_START":
                each = self.parts.get(f"{region} STANDARD {part}")
            if each is None and amount:
                return None
            total += amount * (each or 0)
        return total

    def disk_price(self, shape: Shape, size_gb: int, region: str) -> float:
        return size_gb * self.parts.get(f"{region} STANDARD {shape.disk_type}", DISK_DOLLARS_PER_GB_HOUR)


# It has no parts, so every shape takes its own built-in price.
BUILT_IN = GcpCatalog(priced_at=int(datetime(2026, 10, 1, tzinfo=UTC).timestamp()))


def part_prices(skus: Iterable[Sku]) -> dict[str, float]:
    """For `GcpCatalog.parts`. Commitments, reservations, custom types and sole tenancy are worded otherwise."""
    prices: dict[str, float] = {}
    for sku in skus:
        text, model = (
            sku.description.lower(),
            {"OnDemand": "STANDARD", "Preemptible": "SPOT"}.get(sku.category.usage_type),
        )
        part = next((found.expand(name) for words, name in _PARTS.items() if (found := words.fullmatch(text))), None)
        # A first tier may be a free allowance.
        rates = [rate.unit_price for info in sku.pricing_info[:1] for rate in info.pricing_expression.tiered_rates]
        if not (model and part and rates):
            continue
        price = max(rate.units + rate.nanos / 1e9 for rate in rates) / (_HOURS_A_MONTH if part in _MONTHLY else 1)
        for region in sku.service_regions:
            key = f"{region} {'FLEX_START' if _FOR_FLEX_START in text else model} {part}"
            prices[key] = max(price, prices.get(key, 0))
    return prices
