"""Regions, and the instance types that each zone sells. The data are moto's, which come from AWS."""

import re
from functools import cache

from moto.ec2.models.instance_types import INSTANCE_TYPE_OFFERINGS, INSTANCE_TYPES, InstanceType

from sandbox.aws.section import Aws
from sandbox.aws.wire import AwsError, Json, Request
from sandbox.machines.machine import NO_DRIVER, Gpus

OPEN_REGIONS = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1"),
    *("eu-west-1", "eu-west-2", "eu-west-3", "eu-central-1", "eu-north-1"),
    *("ap-south-1", "ap-northeast-1", "ap-northeast-2", "ap-northeast-3", "ap-southeast-1", "ap-southeast-2"),
)
REGIONS = sorted(name for name in INSTANCE_TYPE_OFFERINGS["region"] if not re.match("cn-|us-gov-", name))

# The names that nvidia-smi gives, where they are not "NVIDIA" and EC2's name.
_DRIVER_NAMES = {
    "g4dn": "Tesla T4",
    "g7e": "NVIDIA RTX PRO 6000 Blackwell Server Edition",
    "p3dn": "Tesla V100-SXM2-32GB",
    "p4d": "NVIDIA A100-SXM4-40GB",
    "p4de": "NVIDIA A100-SXM4-80GB",
    "p5": "NVIDIA H100 80GB HBM3",
}


def is_enabled(region: str, scenario: Aws) -> bool:
    return region in OPEN_REGIONS or (region in REGIONS and region in scenario.opted_in)


@cache
def zones_by_type(region: str) -> dict[str, list[str]]:
    zones: dict[str, list[str]] = {}
    for offering in INSTANCE_TYPE_OFFERINGS["availability-zone"].get(region, []):
        if offering["InstanceType"] in INSTANCE_TYPES:
            zones.setdefault(offering["InstanceType"], []).append(offering["Location"])
    return {name: sorted(zones[name]) for name in sorted(zones)}


def specification(type_name: str) -> Json:
    found: Json | None = INSTANCE_TYPES.get(type_name)
    if not found:
        raise AwsError("InvalidParameterValue", f"Invalid value '{type_name}' for InstanceType.")
    return found


def vcpus(type_name: str) -> int:
    return int(specification(type_name)["VCpuInfo"]["DefaultVCpus"])


def gpus(type_name: str) -> Gpus:
    for card in specification(type_name).get("GpuInfo", {}).get("Gpus", []):
        if card["Manufacturer"] == "NVIDIA":
            name = _DRIVER_NAMES.get(type_name.partition(".")[0], f"NVIDIA {card['Name']}")
            # A fraction of a card has a count of 0.
            return Gpus(card.get("Count") or 1, name, card["MemoryInfo"]["SizeInMiB"])
    return NO_DRIVER


def describe_regions(request: Request, scenario: Aws) -> Json:
    def status(name: str) -> str:
        if name in OPEN_REGIONS:
            return "opt-in-not-required"
        return "opted-in" if name in scenario.opted_in else "not-opted-in"

    names = [name for name in REGIONS if request.params.get("AllRegions") or is_enabled(name, scenario)]
    regions = [
        {"RegionName": name, "Endpoint": f"ec2.{name}.amazonaws.com", "OptInStatus": status(name)}
        for name in names
        if name in request.params.get("RegionNames", names)
    ]
    fields = {"region-name": "RegionName", "endpoint": "Endpoint", "opt-in-status": "OptInStatus"}
    return {"Regions": request.filtered(regions, lambda region, name: region[fields[name]])}


def describe_types(request: Request, scenario: Aws) -> Json:
    sold = zones_by_type(request.region)
    names = request.params.get("InstanceTypes", list(sold))
    if len(request.params.get("InstanceTypes", [])) > 100:
        raise AwsError("InvalidParameterValue", "The list of instance types may have at most 100 members.")
    if unknown := [name for name in names if name not in sold]:
        message = f"The following supplied instance types do not exist: [{', '.join(unknown)}]"
        raise AwsError("InvalidInstanceType", message)

    def values_of(type_name: str, filter_name: str) -> object:
        value = INSTANCE_TYPES[type_name]
        for key in InstanceType._filter_attributes[filter_name]:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    found = [INSTANCE_TYPES[name] for name in request.filtered(names, values_of)]
    return request.page("InstanceTypes", found, 100, scenario.page_size)


def describe_offerings(request: Request, scenario: Aws) -> Json:
    by_region = INSTANCE_TYPE_OFFERINGS.get(request.params.get("LocationType", "region"))
    if by_region is None:
        raise AwsError("InvalidParameterValue", "The location type is invalid.")
    fields = {"instance-type": "InstanceType", "location": "Location"}
    found = request.filtered(by_region.get(request.region, []), lambda offering, name: offering[fields[name]])
    return request.page("InstanceTypeOfferings", found, 1000, scenario.page_size)
