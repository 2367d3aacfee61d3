"""The account's running instances that gpuladder has not made, priced for `burnScope: all`."""

from gpuladder.core.records import Machine
from gpuladder.lanes.aws.account import Account
from gpuladder.lanes.aws.catalog import FRESH_SECONDS, on_demand_prices
from gpuladder.lanes.aws.instances import TOKEN_TAG, instances_in
from gpuladder.lanes.aws.prices import BUILT_IN, AwsCatalog
from gpuladder.lanes.aws.shapes import SHAPES
from gpuladder.lanes.catalogs import fetch_catalog


def other_instances(account: Account, region: str) -> list[Machine]:
    """EC2 tells no price, so each has that of its type on demand with Linux."""
    running = instances_in(account, region, {"instance-state-name": ["pending", "running"]})
    others = [it for it in running if all(tag.key != TOKEN_TAG for tag in it.tags)]
    types = sorted({it.instance_type for it in others})
    prices = _prices(account, region, types) if types else {}
    if unpriced := ", ".join(name for name in types if name not in prices):
        warning = f"The burn cap leaves out the instances of {unpriced} in {region}, since their price is not known."
        account.once(warning, lambda: account.caller.reporter.warn(warning))
    return [it.as_machine().model_copy(update={"cost_per_hour": prices.get(it.instance_type)}) for it in others]


def _prices(account: Account, region: str, types: list[str]) -> dict[str, float]:
    """Where the Price List cannot be read, only the types that gpuladder rents have a price."""
    now = account.caller.clock.now()

    def ask() -> AwsCatalog:
        return AwsCatalog(priced_at=int(now), on_demand=on_demand_prices(account, region, types))

    listed = fetch_catalog("AWS", (account.profile, region, types), ask, BUILT_IN, now, FRESH_SECONDS).catalog.on_demand
    return {name: SHAPES[name].built_in_price for name in types if name in SHAPES} | listed
