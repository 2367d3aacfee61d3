"""`ladder.rungs` of the first release."""

import ladder.gpus  # noqa: F401
from gpuladder.lanes.gcp.rungs import FLEX_MAX_DAYS, MODELS, SHORT_GPU_HOURS
from gpuladder.lanes.ladder import plan, sites_of
from gpuladder.lanes.ladder import wanted_gpus as wanted
from gpuladder.lanes.registry import all_specs
from gpuladder.lanes.runpod.settings import RunPodSettings
from gpuladder.lanes.settings import Settings
from gpuladder.lanes.slurm.spec import cluster_site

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

LANES = tuple(all_specs())


def translated_intent(settings: Settings) -> str | None:
    return RunPodSettings.of(settings).translated_intent
