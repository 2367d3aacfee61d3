"""`providers.slurm.login_node` of the first release."""

from gpuladder.lanes.slurm.login_node import LoginNode

__all__ = ["LoginNode"]
