"""`ladder.power` of the first release."""

from gpuladder.core import power
from gpuladder.core.power import POWER_SECONDS, describe_ours, describe_running
from ladder._forwarding import forward

__all__ = ["POWER_SECONDS", "describe_ours", "describe_running", "resume", "stop"]

stop = forward(power.stop)
resume = forward(power.resume)
