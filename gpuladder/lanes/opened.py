"""The table of lanes. Each is imported only when a run needs it."""

from importlib import import_module

from gpuladder.core.lane import Clock, Lane
from gpuladder.core.records import LaneName, Site

_LANES: dict[LaneName, tuple[str, str]] = {
    "gcp": ("gpuladder.lanes.gcp.lane", "GceLane"),
    "slurm": ("gpuladder.lanes.slurm.lane", "SlurmLane"),
    "runpod": ("gpuladder.lanes.runpod.lane", "RunPodLane"),
}


class Lanes:
    """Opens each site once, so that its connection is reused."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._open: dict[str, Lane] = {}

    def __call__(self, site: Site) -> Lane:
        key = repr((site.key, sorted(site.access.items()), sorted(site.identity.items())))
        if key not in self._open:
            module, name = _LANES[site.lane]
            self._open[key] = getattr(import_module(module), name)(site, self.clock)
        return self._open[key]
