"""`ladder.ownership` of the first release."""

from gpuladder.core import ownership
from gpuladder.core.ownership import DELETE_SECONDS, LONGEST_CREATE_SECONDS
from gpuladder.core.ownership import listing_deadline as settled_by
from ladder._forwarding import forward

__all__ = ["DELETE_SECONDS", "LONGEST_CREATE_SECONDS", "look", "release", "settled_by", "sweep"]

look = forward(ownership.find_when_listed)
release = forward(ownership.release)
sweep = forward(ownership.delete_on_all_sites)
