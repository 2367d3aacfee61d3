"""`providers.gce.quota` of the first release."""

from gpuladder.lanes.gcp.quota import shortfalls

__all__ = ["shortfalls"]
