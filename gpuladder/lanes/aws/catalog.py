"""Reads one region's catalog: the zones, spot prices, quotas and the Price List, all at once."""

import os
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime

from gpuladder.core.errors import CloudError, CredentialsError
from gpuladder.core.expiry import utc
from gpuladder.core.records import Record
from gpuladder.lanes.aws.account import Account, Reply, filters
from gpuladder.lanes.aws.prices import BUILT_IN, AwsCatalog
from gpuladder.lanes.aws.settings import ENVIRONMENT
from gpuladder.lanes.aws.shapes import shapes_with
from gpuladder.lanes.catalogs import Fetched, fetch_catalog
from gpuladder.local.files import locked

# Spot prices move a few times a day, but somebody whose quota was raised should not have to wait long.
FRESH_SECONDS = 1800
_PRICE_LIST_REGION = "us-east-1"
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "operation": "RunInstances",
}


class _Offering(Reply):
    instance_type: str
    location: str


class _SpotPrice(Reply):
    instance_type: str
    availability_zone: str
    spot_price: float
    timestamp: datetime


class _Quota(Reply):
    value: float


class _Dimension(Record):
    price_per_unit: dict[str, float]


class _Term(Record):
    price_dimensions: dict[str, _Dimension] = {}


class _Product(Record):
    attributes: dict[str, str]


class _Listing(Record):
    product: _Product
    terms: dict[str, dict[str, _Term]] = {}

    @property
    def price(self) -> float:
        parts = (part for term in self.terms.get("OnDemand", {}).values() for part in term.price_dimensions.values())
        return max((part.price_per_unit.get("USD", 0) for part in parts), default=0)


def read_catalog(
    account: Account, region: str, all_regions: tuple[str, ...], *, gpus: bool, refresh: bool
) -> Fetched[AwsCatalog]:
    # Zones' names and quotas are the account's own, which these choose.
    variables = ("AWS_CONFIG_FILE", *(("AWS_PROFILE", "AWS_ACCESS_KEY_ID") if account.profile == ENVIRONMENT else ()))
    key = account.profile, [os.environ.get(name) for name in variables], region, gpus
    with ExitStack() as held:
        # Of many commands that start together, one asks and the rest read its answer.
        with suppress(OSError):
            held.enter_context(locked(f"aws-catalog-{region}", f"another command's look at {region}", account.caller))
        fetched = fetch_catalog(
            "AWS",
            key,
            lambda: _ask(account, region, all_regions, gpus),
            BUILT_IN,
            account.caller.clock.now(),
            0 if refresh else FRESH_SECONDS,
        )
    if (error := fetched.catalog.price_list_error) and not fetched.is_fallback:
        note = f"AWS's on-demand prices are from the built-in table, since its Price List could not be read: {error}"
        return replace(fetched, note=note, is_fallback=True)
    return fetched


def read_quota(account: Account, region: str, code: str) -> float:
    reply = account.call(region, "GetServiceQuota", "service-quotas", ServiceCode="ec2", QuotaCode=code)
    return account.parse(_Quota, reply.get("Quota")).value


def _ask(account: Account, region: str, all_regions: tuple[str, ...], gpus: bool) -> AwsCatalog:
    shapes = shapes_with(gpus=gpus)
    types = [shape.instance_type for shape in shapes]
    codes = {shape.quota(spot).code for shape in shapes for spot in (False, True)}
    with ThreadPoolExecutor(4 + len(codes)) as pool:
        zones, spot = pool.submit(_zones, account, region, types), pool.submit(_spot_prices, account, region, types)
        on_demand = pool.submit(on_demand_prices, account, region, types)
        disks = pool.submit(account.once, ("disks", all_regions), lambda: _disk_prices(account, all_regions))
        asked = {code: pool.submit(read_quota, account, region, code) for code in codes}
    quotas = {}
    for code, quota in asked.items():
        # The launch itself tells of a quota that could not be read.
        with suppress(CloudError, CredentialsError):
            quotas[code] = quota.result()
    now = int(account.caller.clock.now())
    catalog = AwsCatalog(priced_at=now, zones=zones.result(), spot=spot.result(), quotas=quotas)
    try:
        disk_gb_month = disks.result().get(region, catalog.disk_gb_month)
        return catalog.model_copy(update={"on_demand": on_demand.result(), "disk_gb_month": disk_gb_month})
    except (CloudError, CredentialsError) as error:
        return catalog.model_copy(update={"price_list_error": str(error)})


def _zones(account: Account, region: str, types: list[str]) -> dict[str, tuple[str, ...]]:
    listed = account.listed(
        region,
        "DescribeInstanceTypeOfferings",
        "InstanceTypeOfferings",
        LocationType="availability-zone",
        Filters=filters({"instance-type": types}),
        MaxResults=1000,
    )
    zones: dict[str, tuple[str, ...]] = {}
    for offering in sorted((account.parse(_Offering, it) for it in listed), key=lambda it: it.location):
        # A Local Zone has a longer name, other prices, and no default subnet.
        if offering.location[:-1] == region:
            zones[offering.instance_type] = (*zones.get(offering.instance_type, ()), offering.location)
    return zones


def _spot_prices(account: Account, region: str, types: list[str]) -> dict[str, dict[str, float]]:
    """From the present on, the history has just the price that holds in each zone."""
    listed = account.listed(
        region,
        "DescribeSpotPriceHistory",
        "SpotPriceHistory",
        Filters=filters({"instance-type": types}),
        ProductDescriptions=["Linux/UNIX"],
        StartTime=utc(time.time()),
    )
    prices: dict[str, dict[str, float]] = {}
    for price in sorted((account.parse(_SpotPrice, it) for it in listed), key=lambda it: it.timestamp):
        prices.setdefault(price.instance_type, {})[price.availability_zone] = price.spot_price
    return prices


def on_demand_prices(account: Account, region: str, types: list[str]) -> dict[str, float]:
    listings = _listings(account, _PLAIN_LINUX | {"regionCode": region}, "instanceType", types)
    # A type that is also sold in Capacity Blocks is listed again, at a price of 0.
    return {it.product.attributes.get("instanceType", ""): it.price for it in listings if it.price}


def _disk_prices(account: Account, regions: tuple[str, ...]) -> dict[str, float]:
    listings = _listings(account, {"productFamily": "Storage", "volumeApiName": "gp3"}, "regionCode", regions)
    return {it.product.attributes.get("regionCode", ""): it.price for it in listings if it.price}


def _listings(account: Account, exactly: dict[str, str], field: str, any_of: Collection[str]) -> list[_Listing]:
    wanted = [{"Type": "TERM_MATCH", "Field": name, "Value": value} for name, value in exactly.items()]
    wanted.append({"Type": "ANY_OF", "Field": field, "Value": ",".join(any_of)})
    texts = account.listed(
        _PRICE_LIST_REGION, "GetProducts", "PriceList", "pricing", ServiceCode="AmazonEC2", Filters=wanted
    )
    return [account.parse(_Listing, text.encode()) for text in texts]
