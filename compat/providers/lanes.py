"""`providers.lanes` of the first release."""

from gpuladder.lanes.opened import Lanes

__all__ = ["Lanes"]
