"""The Price List Query API and spot prices. The figures are near AWS's, and are no source of real prices."""

import json
import time
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache

from sandbox.aws import catalog
from sandbox.aws.section import Aws
from sandbox.aws.wire import AwsError, Json, Request

PRICING_REGIONS = ("us-east-1", "eu-central-1", "ap-south-1")

# Dollars an hour in us-east-1: for each GPU, and for each vCPU beside it.
_GPU_FAMILIES = {
    **{"g4dn": (0.3, 0.0565), "g4ad": (0.216, 0.0406), "g5": (0.8, 0.0515), "g5g": (0.284, 0.034)},
    **{"g6": (0.632, 0.0432), "gr6": (0.632, 0.0567), "g6f": (0.1, 0.0344), "gr6f": (0.316, 0.0469)},
    **{"g6e": (1.48, 0.0953), "g7": (1.9, 0.07), "g7e": (2.728, 0.0794), "p3dn": (3.9015, 0), "p4d": (2.7447, 0)},
    **{"p4de": (3.4309, 0), "p5": (6.88, 0), "p5en": (7.912, 0), "p6-b200": (14.2416, 0), "p6-b300": (17.802, 0)},
}
_PER_VCPU, _PER_GIB = 0.0365, 0.00345
_CHEAPEST_REGIONS = ("us-east-1", "us-east-2", "us-west-2")
_DISKS = {"gp3": 0.08, "gp2": 0.10}
# What the list has for each type, beside the one product that a Linux instance is billed as, and at what multiple.
_VARIANTS: tuple[tuple[dict[str, str], float], ...] = (
    ({"operatingSystem": "Windows", "operation": "RunInstances:0002"}, 1.4),
    ({"tenancy": "Dedicated"}, 1.1),
    ({"tenancy": "Host"}, 0),
    ({"capacitystatus": "AllocatedCapacityReservation"}, 0),
    ({"preInstalledSw": "SQL Std", "operation": "RunInstances:0004"}, 1.9),
)
_CAPACITY_BLOCK = {"marketoption": "CapacityBlock", "operation": "RunInstances:CB"}, 0
_PLATFORMS = {"Linux/UNIX": 1, "Windows": 1.5, "SUSE Linux": 1.1}
_SPOT_CHANGES_EVERY = 6 * 3600


def on_demand(region: str, type_name: str, scenario: Aws) -> float | None:
    """None for what is not sold by the hour."""
    price = scenario.prices.get(type_name) or _list_price(type_name)
    return price and round(price * _regional_factor(region), 5)


@cache
def _list_price(type_name: str) -> float | None:
    vcpus, specification = catalog.vcpus(type_name), catalog.specification(type_name)
    if rates := _GPU_FAMILIES.get(type_name.partition(".")[0]):
        return rates[0] * (specification["GpuInfo"]["Gpus"][0].get("Count") or 1) + rates[1] * vcpus
    if "GpuInfo" in specification:
        return None
    return float(_PER_VCPU * vcpus + _PER_GIB * specification["MemoryInfo"]["SizeInMiB"] / 1024)


def spot(zone: str, type_name: str, scenario: Aws) -> float | None:
    price = on_demand(zone[:-1], type_name, scenario)
    return price and round(price * (0.3 + _stable_fraction(zone + type_name) * 0.3), 6)


def _regional_factor(region: str) -> float:
    return 1 if region in _CHEAPEST_REGIONS else round(1.05 + _stable_fraction(region) * 0.35, 2)


def _stable_fraction(text: str) -> float:
    return zlib.crc32(text.encode()) % 100 / 100


def changes_since(start: datetime | None) -> list[tuple[float, float]]:
    """When spot prices changed, newest first, and to what part of today's. The last was in force at `start`."""
    now, since = time.time(), start.replace(tzinfo=start.tzinfo or UTC).timestamp() if start else 0
    latest = now - now % _SPOT_CHANGES_EVERY
    return [(latest, 1.0), *([(latest - _SPOT_CHANGES_EVERY, 0.9)] if since < latest else [])]


def describe_spot_prices(request: Request, scenario: Aws) -> Json:
    params, sold = request.params, catalog.zones_by_type(request.region)
    platforms = {name.removesuffix(" (Amazon VPC)") for name in params.get("ProductDescriptions", _PLATFORMS)}
    history = [
        {
            "AvailabilityZone": zone,
            "InstanceType": name,
            "ProductDescription": platform,
            "SpotPrice": f"{price * then * dearer:.6f}",
            "Timestamp": datetime.fromtimestamp(moment, UTC),
        }
        for moment, then in changes_since(params.get("StartTime"))
        for name in params.get("InstanceTypes", sold)
        for zone in sold.get(name, [])
        if params.get("AvailabilityZone", zone) == zone and (price := spot(zone, name, scenario))
        for platform, dearer in _PLATFORMS.items()
        if platform in platforms
    ]
    fields = {"availability-zone": "AvailabilityZone", "instance-type": "InstanceType"}
    fields["product-description"] = "ProductDescription"
    found = request.filtered(history, lambda entry, name: entry[fields[name]])
    return request.page("SpotPriceHistory", found, 1000, scenario.page_size)


def get_products(request: Request, scenario: Aws) -> Json:
    if request.region not in PRICING_REGIONS:
        raise AwsError("UnknownOperationException", f"The Price List API has no endpoint in {request.region}.", 404)
    if request.require("ServiceCode") != "AmazonEC2":
        raise AwsError("NotFoundException", "The service code is not known.")
    filters = request.params.get("Filters", [])
    found = list(_products(filters, scenario))
    page = request.page("PriceList", found, 100, scenario.page_size)
    return page | {"FormatVersion": "aws_v1", "PriceList": [_document(*product) for product in page["PriceList"]]}


def _products(filters: list[Json], scenario: Aws) -> Iterator[tuple[dict[str, str], float]]:
    def passing(field: str, values: list[str]) -> list[str]:
        own = [each for each in filters if each["Field"].lower() == field.lower()]
        return [value for value in values if all(_passes(value, each) for each in own)]

    def passes(attributes: dict[str, str]) -> bool:
        known = {name.lower(): value for name, value in attributes.items()}
        return all(_passes(known.get(each["Field"].lower()), each) for each in filters)

    for region in passing("regionCode", catalog.REGIONS):
        common = {
            "servicecode": "AmazonEC2",
            "regionCode": region,
            "locationType": "AWS Region",
            "termType": "OnDemand",
        }
        for name, price in _DISKS.items():
            disk = common | {"productFamily": "Storage", "volumeApiName": name, "volumeType": "General Purpose"}
            if passes(disk):
                yield disk, price * _regional_factor(region)
        for name in passing("instanceType", list(catalog.zones_by_type(region))):
            if hourly := on_demand(region, name, scenario):
                plain = common | _attributes(name)
                for changes, multiple in (*_VARIANTS, *([_CAPACITY_BLOCK] if name[0] == "p" else []), ({}, 1)):
                    if passes(variant := plain | changes):
                        yield variant, hourly * multiple


def _passes(value: str | None, wanted: Json) -> bool:
    if value is None:
        return False
    value, text = value.lower(), wanted["Value"].lower()
    if wanted["Type"] in ("ANY_OF", "NONE_OF"):
        return (value in text.split(",")) is (wanted["Type"] == "ANY_OF")
    return bool(text in value if wanted["Type"] == "CONTAINS" else text == value)


@cache
def _attributes(type_name: str) -> dict[str, str]:
    specification = catalog.specification(type_name)
    families = {"c": "Compute optimized", "r": "Memory optimized", "i": "Storage optimized"}
    has_gpus = "GpuInfo" in specification
    return {
        "productFamily": "Compute Instance (bare metal)" if specification["BareMetal"] else "Compute Instance",
        "instanceType": type_name,
        "instanceFamily": "GPU instance" if has_gpus else families.get(type_name[0], "General purpose"),
        "currentGeneration": "Yes" if specification["CurrentGeneration"] else "No",
        "vcpu": str(catalog.vcpus(type_name)),
        "memory": f"{specification['MemoryInfo']['SizeInMiB'] / 1024:g} GiB",
        **({"gpu": str(catalog.gpus(type_name).count)} if has_gpus else {}),
        "operatingSystem": "Linux",
        "tenancy": "Shared",
        "capacitystatus": "Used",
        "preInstalledSw": "NA",
        "licenseModel": "No License required",
        "marketoption": "OnDemand",
        "operation": "RunInstances",
    }


def _document(attributes: dict[str, str], price: float) -> str:
    sku, family = f"{zlib.crc32(json.dumps(attributes).encode()):016X}", attributes["productFamily"]
    shown = {name: value for name, value in attributes.items() if name not in ("productFamily", "termType")}
    rate = {
        "rateCode": f"{sku}.JRTCKXETXF.6YS6EN2CT7",
        "unit": "GB-Mo" if family == "Storage" else "Hrs",
        "beginRange": "0",
        "endRange": "Inf",
        "pricePerUnit": {"USD": f"{price:.10f}"},
    }
    term = {"sku": sku, "offerTermCode": "JRTCKXETXF", "priceDimensions": {rate["rateCode"]: rate}}
    return json.dumps(
        {
            "product": {"productFamily": family, "attributes": shown, "sku": sku},
            "serviceCode": "AmazonEC2",
            "terms": {"OnDemand": {f"{sku}.JRTCKXETXF": term}},
        }
    )
