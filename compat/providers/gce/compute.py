"""`providers.gce.compute` of the first release."""

from gpuladder.lanes.gcp.compute import OPERATION_SECONDS, Compute

__all__ = ["OPERATION_SECONDS", "Compute"]
