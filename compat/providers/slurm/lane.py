"""`providers.slurm.lane` of the first release."""

from gpuladder.lanes.slurm import lane
from gpuladder.lanes.slurm.lane import CANNOT_STOP
from gpuladder.lanes.slurm.login_node import T
from ladder._forwarding import add_lane_names, forward

__all__ = ["CANNOT_STOP", "SlurmLane", "T"]

add_lane_names(lane.SlurmLane)


class SlurmLane(lane.SlurmLane):
    __init__ = forward(lane.SlurmLane.__init__)
