"""The Cloud Billing catalogue of Compute Engine. Prices are fixtures, and descriptions follow Google's patterns."""

from collections.abc import Iterator
from functools import cache

from aiohttp import web

from sandbox.calls import Call, Refusal, Reply, bearer
from sandbox.credentials import GOOGLE_TOKEN
from sandbox.faults import Gateway
from sandbox.gce import errors
from sandbox.gce.errors import Json
from sandbox.gce.section import Gcp
from sandbox.site import Site

SERVICE = "services/6F81-5844-456A"
# Each with its name in a description, and its prices against us-central1's.
_REGIONS = {
    "us-central1": ("Americas", 1.0),
    "us-east1": ("South Carolina", 1.0),
    "us-west1": ("Oregon", 1.0),
    "us-east5": ("Columbus", 1.0),
    "us-east4": ("Virginia", 1.126),
    "europe-west4": ("Netherlands", 1.1),
    "europe-west2": ("London", 1.288),
    "asia-southeast1": ("Singapore", 1.234),
}
_SPOT_SHARE = 0.6
# A core and a GiB an hour.
_FAMILIES = {
    "G2": (0.024988212, 0.002927448),
    "A2": (0.031611, 0.004237),
    "A3": (0.025498, 0.00222),
    "A3Ultra": (0.025498, 0.00222),
    "G4": (0.04891, 0.00587),
    "E2": (0.02181159, 0.00292353),
    "N2": (0.031611, 0.004237),
}
_GPUS = {
    "Nvidia L4 GPU": 0.560040239,
    "Nvidia Tesla A100 GPU": 2.933908,
    "Nvidia Tesla A100 80GB GPU": 3.92808,
    "Nvidia H100 80GB GPU": 9.796550569,
    "Nvidia H100 80GB Mega GPU": 10.344,
    "H200 141GB GPU": 8.9034,
    "RTX 6000 96GB": 1.09565,
}


class BillingApi:
    def __init__(self, site: Site, gateway: Gateway) -> None:
        self._site, self._gateway = site, gateway

    def routes(self) -> list[web.RouteDef]:
        return [web.get(f"/cloudbilling/v1/{SERVICE}/skus", self._serve)]

    async def _serve(self, request: web.Request) -> web.Response:
        call = Call.of(request, "gcp", "skus.list")

        async def perform() -> Reply:
            if bearer(request) != GOOGLE_TOKEN:
                raise Refusal(errors.recorded("bad_token"))
            scenario, skus = self._site.section(Gcp), all_skus()
            if not scenario.billing_api_enabled:
                raise errors.refusal(403, "accessNotConfigured", "Cloud Billing API has not been used in this project.")
            size, start = call.query.get("pageSize", "5000"), call.query.get("pageToken") or "0"
            if not (size.isdecimal() and start.isdecimal()):
                raise errors.refusal(400, "badRequest", "Invalid pageSize or pageToken.")
            end = int(start) + min(int(size), scenario.sku_page_size)
            return Reply(200, {"skus": skus[int(start) : end], "nextPageToken": str(end) if end < len(skus) else ""})

        return await self._gateway.serve(request, call, perform, errors.recorded)


@cache
def all_skus() -> list[Json]:
    rows = [(region, factor, *row) for region, (place, factor) in _REGIONS.items() for row in _skus_in(place)]
    return [
        _sku(number, region, description, usage, unit, price * factor)
        for number, (region, factor, description, usage, unit, price) in enumerate(rows)
    ]


def _skus_in(place: str) -> Iterator[tuple[str, str, str, float]]:
    """A description, a type of usage, a unit and a price. A client has to pass over commitments and special types."""
    for family, prices in _FAMILIES.items():
        for part, unit, price in zip(("Core", "Ram"), ("h", "GiBy.h"), prices, strict=True):
            name = f"{family} Instance {part} running in {place}"
            yield name, "OnDemand", unit, price
            yield f"Spot Preemptible {name}", "Preemptible", unit, price * _SPOT_SHARE
            yield name.replace("Instance", "Custom Instance"), "OnDemand", unit, price * 1.05
            yield name.replace("Instance", "Sole Tenancy Instance"), "OnDemand", unit, price * 1.1
            yield f"Commitment v1: {family} {part} in {place} for 1 Year", "Commit1Yr", unit, price * 0.63
    for gpu, price in _GPUS.items():
        yield f"{gpu} running in {place}", "OnDemand", "h", price
        yield f"{gpu} attached to Spot Preemptible VMs running in {place}", "Preemptible", "h", price * _SPOT_SHARE
        yield f"Reserved {gpu} in {place} in Calendar Mode", "OnDemand", "h", price * 0.5
    yield f"Spot Preemptible A4 Nvidia B200 (1 gpu slice) running in {place}", "Preemptible", "h", 6.7665
    yield f"DWS Calendar Mode A4 Nvidia B200 (1 gpu slice) running in {place}", "OnDemand", "h", 11.2775
    where = "" if place == "Americas" else f" in {place}"
    yield f"SSD backed Local Storage{where}", "OnDemand", "GiBy.mo", 0.08
    yield f"SSD backed Local Storage attached to Spot Preemptible VMs{where}", "Preemptible", "GiBy.mo", 0.048
    yield f"Balanced PD Capacity{where}", "OnDemand", "GiBy.mo", 0.1
    yield f"Regional Balanced PD Capacity{where}", "OnDemand", "GiBy.mo", 0.2
    yield f"Hyperdisk Balanced Capacity in {place}", "OnDemand", "GiBy.mo", 0.08


def _sku(number: int, region: str, description: str, usage: str, unit: str, price: float) -> Json:
    units, nanos = divmod(round(price * 1e9), 10**9)
    rate = {"startUsageAmount": 0, "unitPrice": {"currencyCode": "USD", "units": str(units), "nanos": nanos}}
    family = "Storage" if unit == "GiBy.mo" else "Compute"
    return {
        "name": f"{SERVICE}/skus/0000-0000-{number:04X}",
        "skuId": f"0000-0000-{number:04X}",
        "description": description,
        "category": {"serviceDisplayName": "Compute Engine", "resourceFamily": family, "usageType": usage},
        "serviceRegions": [region],
        "pricingInfo": [{"pricingExpression": {"usageUnit": unit, "tieredRates": [rate]}}],
        "serviceProviderName": "Google",
    }
