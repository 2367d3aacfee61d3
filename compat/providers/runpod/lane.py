"""`providers.runpod.lane` of the first release."""

from gpuladder.lanes.runpod import lane
from gpuladder.lanes.runpod.lane import USER
from ladder._forwarding import add_lane_names, forward

__all__ = ["USER", "RunPodLane"]

add_lane_names(lane.RunPodLane)


class RunPodLane(lane.RunPodLane):
    __init__ = forward(lane.RunPodLane.__init__)
