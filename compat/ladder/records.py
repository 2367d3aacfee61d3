"""`ladder.records` of the first release."""

from typing import Literal

from gpuladder.core.records import (
    FORMAT,
    Address,
    Attempt,
    Claim,
    LeaseRecord,
    Machine,
    Marker,
    Presence,
    Record,
    Rung,
    Selection,
    Site,
    Status,
    Terms,
)

__all__ = [
    "FORMAT",
    "Address",
    "Attempt",
    "Claim",
    "LaneName",
    "LeaseRecord",
    "Machine",
    "Marker",
    "Presence",
    "Record",
    "Rung",
    "Selection",
    "Site",
    "Status",
    "Terms",
]

LaneName = Literal["gcp", "slurm", "runpod"]
