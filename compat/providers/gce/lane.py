"""`providers.gce.lane` of the first release."""

from gpuladder.lanes.gcp import lane
from gpuladder.lanes.gcp.compute import P
from gpuladder.lanes.gcp.lane import HOST_KEY_SECONDS
from ladder._forwarding import add_lane_names, forward

__all__ = ["HOST_KEY_SECONDS", "GceLane", "P"]

add_lane_names(lane.GceLane)


class GceLane(lane.GceLane):
    __init__ = forward(lane.GceLane.__init__)
