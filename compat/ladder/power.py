"""`ladder.power` of the first release."""

from gpuladder.core.power import POWER_SECONDS, describe_ours, describe_running, resume, stop

__all__ = ["POWER_SECONDS", "describe_ours", "describe_running", "resume", "stop"]
