"""What one region sells, at which prices, and how much of it the account may have."""

from datetime import UTC, datetime

from gpuladder.lanes.aws.shapes import Shape
from gpuladder.lanes.catalogs import Catalog

# For as long as an instance runs with one.
PUBLIC_ADDRESS_PRICE = 0.005
_HOURS_A_MONTH = 730


class AwsCatalog(Catalog):
    # By instance type. None where the region has not been asked.
    zones: dict[str, tuple[str, ...]] | None = None
    on_demand: dict[str, float] = {}
    # By instance type and zone.
    spot: dict[str, dict[str, float]] = {}
    # Dollars a month for a GB of gp3.
    disk_gb_month: float = 0.08
    # vCPUs by quota code. One that could not be read is left out.
    quotas: dict[str, float] = {}
    # Why the Price List could not be read, where the rest could.
    price_list_error: str | None = None

    def price(self, shape: Shape, zone: str, spot: bool) -> float:
        """A spot price that is not known counts as the on-demand one, which is its ceiling."""
        on_demand = self.on_demand.get(shape.instance_type, shape.built_in_price)
        return self.spot.get(shape.instance_type, {}).get(zone, on_demand) if spot else on_demand

    def disk_price(self, size_gb: int) -> float:
        return size_gb * self.disk_gb_month / _HOURS_A_MONTH


BUILT_IN = AwsCatalog(priced_at=int(datetime(2026, 1, 1, tzinfo=UTC).timestamp()))
