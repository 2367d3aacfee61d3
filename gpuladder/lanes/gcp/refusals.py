"""What each of Compute's errors means for the walk."""

import re
from typing import Any

from gpuladder.core.errors import CloudError, CredentialsError, GpuladderError, OutcomeUnknownError, TryElsewhereError
from gpuladder.core.gpus import known_card
from gpuladder.core.records import Record, Rung
from gpuladder.lanes.gcp.shapes import DISK_METRIC, quota_metric, region_of
from gpuladder.local.google_login import FIX
from gpuladder.local.http import ThrottledError

TOO_FEW = "VM_MIN_COUNT_NOT_REACHED"
_STOCKOUT = (
    TOO_FEW,
    "ZONE_RESOURCE_POOL_EXHAUSTED",
    "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS",
    "POOL_CAPACITY_INSUFFICIENT",
    "insufficientCapacity",
    "zoneResourcePoolExhausted",
)


class Fault(Record):
    """One error, whether it came as an HTTP reply (`reason`) or inside a finished operation (`code`)."""

    code: str = ""
    reason: str = ""
    message: str = ""
    error_details: list[dict[str, Any]] = []


class NotFoundError(CloudError):
    pass


class NameTakenError(CloudError):
    pass


class TokenRefusedError(CredentialsError):
    """Worth one more try, with a fresh token."""


class OperationRateLimitError(CloudError):
    """The operation hit a rate limit, so it may be tried again under a new request id."""


def refusal(fault: Fault, status: int, rung: Rung | None = None, zone: str = "") -> GpuladderError:
    kind, text = fault.code or fault.reason, " ".join(fault.message.split())
    if rung and (elsewhere := _elsewhere(fault, text, rung, zone)):
        return elsewhere
    # This one's text speaks of quota, so only the reason tells it apart.
    if kind in ("rateLimitExceeded", "userRateLimitExceeded"):
        return ThrottledError(f"GCP is limiting our rate: {text}")
    if kind == "RESOURCE_OPERATION_RATE_EXCEEDED":
        return OperationRateLimitError(f"GCP: {text}")
    if kind in ("RESOURCE_ALREADY_EXISTS", "alreadyExists"):
        return NameTakenError(f"GCP: {text}")
    if status == 404:
        return NotFoundError(f"GCP: {text}")
    if status == 401:
        return TokenRefusedError(f"GCP does not accept the credentials: {text} {FIX}")
    if status == 403 or kind == "SERVICE_ACCOUNT_ACCESS_DENIED":
        return CredentialsError(f"GCP refused ({kind}): {text} Grant that, or leave gcp out of `lanes`.")
    if status >= 500 and not fault.code:
        return OutcomeUnknownError(f"GCP answered HTTP {status}: {text}")
    return CloudError(f"GCP refused ({kind or status}): {text}")


def _elsewhere(fault: Fault, text: str, rung: Rung, zone: str) -> TryElsewhereError | None:
    kind, region = fault.code or fault.reason, region_of(zone)

    def same_card_here(other: Rung, where: str) -> bool:
        return (other.gpu_type, where) == (rung.gpu_type, zone)

    def same_rung_in_region(other: Rung, where: str) -> bool:
        return (other.name, region_of(where)) == (rung.name, region)

    if kind in _STOCKOUT and "configuration_availability" in str(fault.error_details):
        return TryElsewhereError(
            "not-offered",
            "this zone can never run this configuration",
            rules_out=lambda other, where: (other.name, where) == (rung.name, zone),
            lasting=True,
        )
    if kind in _STOCKOUT:
        # A flex-start request that runs out reads the same, and may leave its VM behind.
        return TryElsewhereError("no-capacity", "zone out of stock", leftovers=rung.options["model"] == "FLEX_START")
    if kind.startswith("REGION_RESOURCE_POOL_EXHAUSTED"):
        return TryElsewhereError("no-capacity", "region out of stock", rules_out=same_rung_in_region)
    if kind == "UNSUPPORTED_OPERATION" and "preempt" in text.lower():
        return TryElsewhereError("preempted", text, leftovers=True)
    if kind in ("QUOTA_EXCEEDED", "quotaExceeded"):
        metric = match[1] if (match := re.search(r"Quota '(\w+)'", text)) else ""

        def over_quota(other: Rung, where: str) -> bool:
            if other.lane == "gcp" and (metric, region_of(where)) == (DISK_METRIC, region):
                return True
            if other.lane != "gcp" or other.gpu_count < rung.gpu_count:
                return False
            drawn = quota_metric(known_card(other.gpu_type), other.options["model"])
            same_metric = (drawn, other.gpu_type, region_of(where)) == (metric, rung.gpu_type, region)
            return metric == "GPUS_ALL_REGIONS" or same_metric or same_rung_in_region(other, where)

        return TryElsewhereError("quota", text, rules_out=over_quota)
    if kind == "invalid" and "does not exist in zone" in text:
        return TryElsewhereError("not-offered", f"check gcpZones: {text}", rules_out=same_card_here, lasting=True)
    if kind == "forbidden" and text.startswith("Location "):
        return TryElsewhereError(
            "not-offered", f"check gcpZones: {text}", rules_out=lambda _, where: where == zone, lasting=True
        )
    return None
