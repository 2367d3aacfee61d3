"""`providers.runpod.api` of the first release."""

from gpuladder.lanes.runpod.api import (
    FIX_KEY,
    MARKER_PREFIX,
    STOPPED_DOLLARS_PER_GB_HOUR,
    Access,
    NoSuchPodError,
    PodSpec,
    RetiredError,
    Transport,
    as_machine,
    check_status,
    refusal_in,
)
from gpuladder.lanes.runpod.types import GpuType

__all__ = [
    "FIX_KEY",
    "MARKER_PREFIX",
    "STOPPED_DOLLARS_PER_GB_HOUR",
    "Access",
    "GpuType",
    "NoSuchPodError",
    "PodSpec",
    "RetiredError",
    "Transport",
    "as_machine",
    "check_status",
    "refusal_in",
]
