"""`providers.gce.compute` of the first release."""

from gpuladder.lanes.gcp import compute
from gpuladder.lanes.gcp.compute import OPERATION_SECONDS
from ladder._forwarding import forward

__all__ = ["OPERATION_SECONDS", "Compute"]


class Compute(compute.Compute):
    __init__ = forward(compute.Compute.__init__)
