"""`providers.slurm.lane` of the first release."""

from gpuladder.lanes.slurm.lane import CANNOT_STOP, SlurmLane

__all__ = ["CANNOT_STOP", "SlurmLane"]
