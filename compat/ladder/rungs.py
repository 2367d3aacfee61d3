"""`ladder.rungs` of the first release."""

from gpuladder.lanes.ladder import (
    FLEX_MAX_DAYS,
    LANES,
    MODELS,
    SHORT_GPU_HOURS,
    cluster_site,
    plan,
    sites_of,
    translated_intent,
    wanted,
)

__all__ = [
    "FLEX_MAX_DAYS",
    "LANES",
    "MODELS",
    "SHORT_GPU_HOURS",
    "cluster_site",
    "plan",
    "sites_of",
    "translated_intent",
    "wanted",
]
