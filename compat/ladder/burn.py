"""`ladder.burn` of the first release."""

from gpuladder.core.burn import Burn, Cap, ahead_of, cap_of, cost

__all__ = ["Burn", "Cap", "ahead_of", "cap_of", "cost"]
