"""`providers.gce.lane` of the first release."""

from gpuladder.lanes.gcp.lane import HOST_KEY_SECONDS, GceLane

__all__ = ["HOST_KEY_SECONDS", "GceLane"]
