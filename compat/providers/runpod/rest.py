"""`providers.runpod.rest` of the first release."""

from gpuladder.lanes.runpod.rest import ForbiddenError, Rest

__all__ = ["ForbiddenError", "Rest"]
