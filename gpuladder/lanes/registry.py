"""The lanes, in the order in which the ladder tries them. To add one, add its package here."""

from functools import cache
from importlib import import_module

from gpuladder.core.errors import SettingsError
from gpuladder.core.sky_cloud import SkyCloud
from gpuladder.lanes.spec import LaneSpec

PACKAGES = [
    "gpuladder.lanes.hosts",
    "gpuladder.lanes.gcp",
    "gpuladder.lanes.aws",
    "gpuladder.lanes.slurm",
    "gpuladder.lanes.vast",
    "gpuladder.lanes.runpod",
]


@cache
def all_specs() -> dict[str, LaneSpec]:
    specs = (import_module(f"{package}.spec").SPEC for package in PACKAGES)
    return {spec.name: spec for spec in sorted(specs, key=lambda spec: spec.is_last_resort)}


def spec_of(lane: str) -> LaneSpec:
    if lane not in all_specs():
        raise SettingsError(f"This gpuladder has no lane {lane!r}. If a newer one made the stack, upgrade.")
    return all_specs()[lane]


def sky_clouds() -> dict[str, SkyCloud]:
    return {name: spec.skypilot for name, spec in all_specs().items() if spec.skypilot}
