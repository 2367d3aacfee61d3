"""`providers.runpod.client` of the first release."""

from gpuladder.lanes.runpod.client import Client, access_from_environment

__all__ = ["Client", "access_from_environment"]
