"""`providers.lanes` of the first release."""

import providers.gce.lane
import providers.runpod.lane
import providers.slurm.lane  # noqa: F401
from gpuladder.lanes import opened
from ladder._forwarding import forward

__all__ = ["Lanes"]


class Lanes(opened.Lanes):
    __init__ = forward(opened.Lanes.__init__)
