"""`ladder.ownership` of the first release."""

from gpuladder.core.ownership import DELETE_SECONDS, LONGEST_CREATE_SECONDS, look, release, settled_by, sweep

__all__ = ["DELETE_SECONDS", "LONGEST_CREATE_SECONDS", "look", "release", "settled_by", "sweep"]
