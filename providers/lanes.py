"""The table of lanes. Each is imported only when a run needs it."""

from importlib import import_module

from ladder.lane import Clock, Lane
from ladder.records import LaneName, Site

_LANES: dict[LaneName, tuple[str, str]] = {
    "gcp": ("providers.gce.lane", "GceLane"),
    "slurm": ("providers.slurm.lane", "SlurmLane"),
    "runpod": ("providers.runpod.lane", "RunPodLane"),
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
